"""`clew app fetch`."""

import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Annotated

from typer import Argument, Option

from clew.adapters.cli.app_logs import started_containers
from clew.adapters.cli.options import App, Server, Task
from clew.adapters.cli.output import show_message
from clew.adapters.client.client import Client
from clew.core.errors import NotFoundError


def fetch(
    app: App,
    path: Annotated[str, Argument(help="Relative to the container's working directory.", show_default=False)],
    destination: Annotated[str | None, Argument(help="A file, a folder, or - to print it.")] = None,
    task: Task = None,
    output: Annotated[str | None, Option("--output", "-o", help="The same as DESTINATION.")] = None,
    server: Server = None,
) -> None:
    """Copy a file from a container's working directory: by default task 0's or the master's, to this folder."""
    destination = output or destination
    with Client(server) as client:
        app = client.resolve_application(app)
        started = started_containers(client, app, task)
        chosen = [each for each in started if each.task == (task or 0) or each.key == "master"]
        if not chosen:
            raise NotFoundError(f"Task {task or 0} of {app} has not run, so it has left no files.")
        pieces = client.read_file(chosen[-1].container_id, path)
        # Read the first piece now, so that a missing file is reported before the destination is touched.
        contents = chain([next(pieces, b"")], pieces)
        if destination == "-":
            sys.stdout.buffer.writelines(contents)
            return
        target = Path(destination or ".")
        if target.is_dir() or (destination or "").endswith("/"):
            target /= PurePosixPath(path).name
        _save(target, contents)
    show_message(f"Wrote {target}.")


def _save(target: Path, contents: Iterable[bytes]) -> None:
    """A regular file is replaced only after the download completes. A link, pipe or device is written directly."""
    if target.is_symlink() or (target.exists() and not target.is_file()):
        with target.open("wb") as file:
            file.writelines(contents)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.part")
    try:
        with partial.open("wb") as file:
            file.writelines(contents)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
