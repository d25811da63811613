"""Prints one container's output, and the files in its log folder."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain

from typer import Exit

from clew.adapters.api_contract.results import LOG_FOLDER
from clew.adapters.cli.follow_output import Copier
from clew.adapters.cli.output import safe, show_message
from clew.adapters.client.client import Client
from clew.adapters.file_names import from_text, to_text
from clew.core.applications.asks import Purpose
from clew.core.containers.file_listing import FileKind, is_pattern
from clew.core.containers.lifecycle import ContainerState
from clew.core.containers.reports import ContainerReport
from clew.core.errors import ClewError, ConflictError, InvalidRequestError, NotFoundError, ResultsUnavailableError

_STREAMS = ("stdout", "stderr")
_MAX_LOG_FILES = 10
"""How many log files are printed or named without being asked for."""


def require_one_source(stream: str | None, follow: bool, log_file: str | None) -> None:
    if log_file is not None and (stream or follow):
        raise InvalidRequestError("--log-file cannot be given with --stream or --follow.")


def print_output(client: Client, container: ContainerReport, stream: str | None, log_file: str | None) -> None:
    """What it has written so far. Both its streams go to standard output, since they are the result.

    YARN's frameworks write to the log folder instead. Its files are printed if there is no output, and else named.
    """
    container_id = container.container_id
    if log_file is not None:
        _print_log_files(client, container_id, log_file)
        return
    size = sum(_print(client.read_output(container_id, each)) for each in ([stream] if stream else _STREAMS))
    if stream or (size and container.purpose is Purpose.TASK):
        return
    paths = []
    with suppress(ClewError):  # Most containers have no log folder.
        paths = _log_files(client, container_id, "**")
    if not size and len(paths) <= _MAX_LOG_FILES:
        for path in paths:
            _print_file(client, container_id, path, only_text=True)
    elif paths:
        names = ", ".join(_name(path) for path in paths[:_MAX_LOG_FILES]) + ", ..." * (len(paths) > _MAX_LOG_FILES)
        show_message(f"{container_id} also has log files: {names}. Print one with --log-file NAME.")


def follow_container(client: Client, container: ContainerReport, stream: str | None) -> None:
    check_readable(client, container, may_wait=container.state is not ContainerState.COMPLETE)
    if stream:
        _print(client.read_output(container.container_id, stream, follow=True))
        return
    copier = Copier(client, whole_lines=False)
    copier.add(container.container_id)
    copier.finish()
    if copier.troubles:
        raise Exit(1)


def check_readable(client: Client, container: ContainerReport, *, may_wait: bool) -> None:
    """A follower waits in silence for an agent that is down. So say that it is, or fail if nothing more will come."""
    try:
        with suppress(NotFoundError, ConflictError):  # The follower reports these itself.
            next(client.read_output(container.container_id, "stderr"), None)
    except ResultsUnavailableError as error:
        if not may_wait:
            raise
        show_message(f"Waiting: {error}")


def _print_log_files(client: Client, container_id: str, name: str) -> None:
    if not is_pattern(name):
        _print(client.read_file(container_id, f"{LOG_FOLDER}/{to_text(name)}"))
        return
    if not (paths := _log_files(client, container_id, to_text(name))):
        raise NotFoundError(f'{container_id} has no log file that matches "{name}".')
    for path in paths:
        _print_file(client, container_id, path, only_text=False)


def _log_files(client: Client, container_id: str, pattern: str) -> list[str]:
    entries = client.list_files(container_id, f"{LOG_FOLDER}/{pattern}").entries
    return [each.path for each in entries if each.kind is FileKind.FILE and each.size and "/" in each.path]


def _print_file(client: Client, container_id: str, path: str, *, only_text: bool) -> None:
    pieces = client.read_file(container_id, path)
    first = next(pieces, b"")
    if only_text and b"\0" in first:
        show_message(f"==> {_name(path)} is not text. Copy it with `clew app fetch`. <==")
    else:
        show_message(f"==> {_name(path)} <==")
        _print(chain([first], pieces))


def _name(path: str) -> str:
    return safe(from_text(path.removeprefix(f"{LOG_FOLDER}/")))


def _print(pieces: Iterable[bytes]) -> int:
    size = 0
    for piece in pieces:
        size += sys.stdout.buffer.write(piece)
        sys.stdout.buffer.flush()
    return size
