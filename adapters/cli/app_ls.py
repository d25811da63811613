"""`clew app ls`."""

from typing import Annotated

from typer import Argument, Option

from clew.adapters.cli.container_choice import ContainerOption, one_container
from clew.adapters.cli.options import App, Json, Server, Task
from clew.adapters.cli.output import local_time, safe, show_json, show_message
from clew.adapters.client.client import Client
from clew.adapters.file_names import from_text
from clew.core.containers.file_listing import FileEntry, FileKind
from clew.core.errors import NotFoundError

_MARKS = {FileKind.FILE: "", FileKind.FOLDER: "/", FileKind.LINK: "  (a link)", FileKind.OTHER: "  (cannot be read)"}


def ls(
    app: App,
    path: Annotated[str, Argument(help="A file, a folder or a quoted pattern.", show_default=False)] = "",
    task: Task = None,
    container: ContainerOption = None,
    recursive: Annotated[bool, Option("--recursive", "-R", help="Also list everything beneath each folder.")] = False,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """List the files in a container's working directory: by default the first task's or the master's."""
    with Client(server) as client:
        chosen = one_container(client, client.resolve_application(app), task, container).container_id
        listing = client.list_files(chosen, path, recursive=recursive)
    if listing.note:
        show_message(listing.note)
    if not (listing.exists or listing.entries):
        raise NotFoundError(f'{chosen} has no file that matches "{path}".')
    if as_json:
        show_json(listing.entries)
    elif listing.entries:
        _show(listing.entries)
    else:
        show_message(f'{chosen} has no files in "{path or "."}". `clew app logs` prints its output.')


def _show(entries: list[FileEntry]) -> None:
    """Other tables shorten long cells. A path is given whole, so that it can be copied."""
    width = max(len("BYTES"), len(f"{max(each.size for each in entries):,}"))
    print(f"{'BYTES':>{width}}  {'MODIFIED':19}  PATH")
    for entry in entries:
        size = f"{entry.size:,}" if entry.kind is FileKind.FILE else "-"
        name = safe(from_text(entry.path)) + _MARKS[entry.kind]
        print(f"{size:>{width}}  {local_time(entry.modified_time) or '-':19}  {name}")
