"""`clew app fetch`."""

import os
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from clew.adapters.cli.container_choice import ContainerOption, last_of_each_task, one_container
from clew.adapters.cli.options import App, Server, Task
from clew.adapters.cli.output import safe, show_message
from clew.adapters.cli.progress_bar import progress_bar
from clew.adapters.client.client import Client
from clew.adapters.client.fetching import Fetch, SelectedFile
from clew.adapters.client.target_folder import replace_file
from clew.adapters.file_names import from_text, to_text
from clew.core.containers.file_listing import FileKind, Parts
from clew.core.errors import ClewError, InvalidRequestError, NotFoundError
from clew.core.values.units import format_bytes, plural

_MAX_MESSAGES = 10


def fetch(
    app: App,
    path: Annotated[
        str,
        Argument(help="A file, a folder or a quoted pattern, in the working directory.", show_default=False),
    ],
    destination: Annotated[
        str | None, Argument(help="The folder to put it in, a new name for one file, or - to print it.")
    ] = None,
    task: Task = None,
    all_tasks: Annotated[bool, Option("--all-tasks", help="From every task, each into a folder task-N.")] = False,
    container: ContainerOption = None,
    skip_existing: Annotated[
        bool, Option("--skip-existing", help="Keep files that are already there. By default they are replaced.")
    ] = False,
    output: Annotated[str | None, Option("--output", "-o", help="The same as DESTINATION.")] = None,
    server: Server = None,
) -> None:
    """Copy files from a container's working directory: by default the first task's or the master's, to this folder."""
    destination = output or destination or "."
    if all_tasks and (task is not None or container is not None):
        raise InvalidRequestError("Give only one of --all-tasks, --task and --container.")
    with Client(server) as client, progress_bar(shown=destination != "-") as progress:
        folders = _folders(client, client.resolve_application(app), all_tasks, task, container)
        job = Fetch(client, progress, skip_existing=skip_existing)
        files = job.select(folders, to_text(path))
        if destination == "-":
            _print(job, [each for each in files if each.entry.kind is not FileKind.FOLDER])
        elif not all_tasks and files and files[0].is_named and _names_a_file(destination):
            _save_as(job, files[0], Path(destination))
        else:
            job.save(files, Path(destination))
    _report(job, destination)


def _folders(client: Client, app: str, all_tasks: bool, task: int | None, container: str | None) -> dict[str, Parts]:
    if not all_tasks:
        return {one_container(client, app, task, container).container_id: ()}
    if not (containers := last_of_each_task(client, app)):
        raise NotFoundError(f"No task of {app} has run, so there are no files.")
    return {container_id: (name,) for name, container_id in containers.items()}


def _names_a_file(destination: str) -> bool:
    return not (destination.endswith(("/", os.sep)) or os.path.isdir(destination))


def _print(job: Fetch, files: list[SelectedFile]) -> None:
    for file in files:
        if len(files) > 1:
            show_message(f"==> {safe(from_text('/'.join(file.names)))} <==")
        try:
            sys.stdout.buffer.writelines(job.read(file))
        except ClewError as error:
            job.failures.append(error)
        sys.stdout.buffer.flush()


def _save_as(job: Fetch, file: SelectedFile, target: Path) -> None:
    """The user named the target, so if it is a link, a pipe or a device, it is written directly."""
    if job.skips(file, target):
        return
    contents = job.read(file)
    if target.is_symlink() or (target.exists() and not target.is_file()):
        with target.open("wb") as opened:
            opened.writelines(contents)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        replace_file(target, contents, file.entry.executable)
    job.written.append(target)


def _report(job: Fetch, destination: str) -> None:
    _show_some(sorted(job.notes), "note")
    _show_some(
        [f'Left out "{safe(from_text(each.entry.path))}", which is not a regular file.' for each in job.left_out],
        "such file",
    )
    failures = Counter(map(str, job.failures))
    _show_some(
        [safe(from_text(text)) + (f" ({count:,} times)" if count > 1 else "") for text, count in failures.items()],
        "error",
    )
    if job.skipped:
        show_message(f"Skipped {plural(len(job.skipped), 'existing file')}.")
    if len(job.written) == 1:
        show_message(f"Wrote {safe(job.written[0])}.")
    elif job.written or not (failures or job.skipped or destination == "-"):
        show_message(f"Wrote {plural(len(job.written), 'file')}, {format_bytes(job.bytes_read)}, to {destination}.")
    if failures:
        raise Exit(1)


def _show_some(messages: list[str], noun: str) -> None:
    for message in messages[:_MAX_MESSAGES]:
        show_message(message)
    if len(messages) > _MAX_MESSAGES:
        show_message(f"And {plural(len(messages) - _MAX_MESSAGES, f'more {noun}')}.")
