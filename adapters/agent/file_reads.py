"""Answer requests to read a container's output or files. Each read runs on its own thread."""

import errno
import logging
import os
import stat
import threading
import time
from collections.abc import Set
from itertools import islice

from clew.adapters.agent.backoff import backoff
from clew.adapters.agent.container_handle import send_to_supervisor
from clew.adapters.agent.event_loop import EventLoop
from clew.adapters.agent.link import LeaderLink
from clew.adapters.agent.reconciler import ContainerKey
from clew.adapters.agent.retained_files import removal_note
from clew.adapters.agent.supervision.messages import ContainerPaths, WatchOutput
from clew.adapters.agent.supervision.safe_paths import open_directory_inside, path_parts
from clew.adapters.agent.work_dir import WorkDir
from clew.core.errors import ClewError, InvalidRequestError, NotFoundError, UnavailableError
from clew.core.nodes.protocol import Chunk, ReadOrder, ReadResult, Stream
from clew.core.values.units import format_duration

log = logging.getLogger(__name__)

MAX_CHUNK_BYTES = 16 * 2**20
MAX_WAITING_READS = 256
_FILE_POLL_SECONDS = 0.2
_MAX_ANSWER_TRIES = 5


class ReadHandler:
    def __init__(self, link: LeaderLink, work_dir: WorkDir, loop: EventLoop, keep_output_ms: int) -> None:
        self._link = link
        self._work_dir = work_dir
        self._loop = loop
        self._keep_output_ms = keep_output_ms
        self._unfinished: Set[ContainerKey] = frozenset()
        self._active: dict[str, tuple[ContainerKey, threading.Event]] = {}
        self._closed = threading.Event()

    def begin(self, cluster_id: str, read: ReadOrder) -> None:
        if read.read_id in self._active:
            return
        key, changed = ContainerKey(cluster_id, read.container_id), threading.Event()
        self._active[read.read_id] = (key, changed)
        # Beyond the limit a read returns at once with whatever there is, and its client asks again.
        wait_ms = read.wait_ms if len(self._active) <= MAX_WAITING_READS else 0
        self._loop.in_background("read", lambda: self._answer(key, read, time.monotonic() + wait_ms / 1000, changed))

    def update(self, unfinished: Set[ContainerKey], changed: Set[ContainerKey]) -> None:
        """Wake the waiting reads of containers that have changed or finished."""
        self._unfinished = unfinished
        for key, event in list(self._active.values()):
            if key in changed or key not in unfinished:
                event.set()

    def send_answer(self, read_id: str, result: ReadResult) -> None:
        """Send a result, with a few retries. Blocks. If they all fail, the client will repeat its request."""
        for pause in islice(backoff(), _MAX_ANSWER_TRIES):
            try:
                self._link.answer(read_id, result)
            except ClewError as error:
                log.debug("Could not answer read %s: %s", read_id, error)
                if isinstance(error, UnavailableError) and not self._closed.wait(pause):
                    continue
            break

    def close(self) -> None:
        self._closed.set()
        for _, event in list(self._active.values()):
            event.set()

    def _answer(self, key: ContainerKey, read: ReadOrder, deadline: float, changed: threading.Event) -> None:
        try:
            result = ReadResult(self._await_chunk(self._work_dir.stored_key(key), read, deadline, changed))
        except ClewError as error:
            result = ReadResult(error=str(error))
        except (OSError, OverflowError) as error:
            result = ReadResult(error=f"Could not read from {key.container_id}: {error}.")
        self.send_answer(read.read_id, result)
        del self._active[read.read_id]

    def _await_chunk(self, key: ContainerKey, read: ReadOrder, deadline: float, changed: threading.Event) -> Chunk:
        if read.offset < 0 or read.limit < 1:
            raise InvalidRequestError("A read needs an offset of 0 or more, and a limit of 1 or more.")
        paths = self._work_dir.paths(key)
        while True:
            changed.clear()
            # Check this before reading, so that the end is never reported ahead of the last bytes.
            ended = key not in self._unfinished
            chunk = _read(paths, read, ended)
            remaining = 0 if self._closed.is_set() else deadline - time.monotonic()
            if ended or remaining <= 0 or (chunk and chunk.data):
                return chunk or self._missing_file(key, read, ended)
            if read.stream is Stream.FILE:
                remaining = min(remaining, _FILE_POLL_SECONDS)
            else:
                send_to_supervisor(paths, WatchOutput(read.stream.value, read.offset))
            changed.wait(min(remaining, threading.TIMEOUT_MAX))

    def _missing_file(self, key: ContainerKey, read: ReadOrder, ended: bool) -> Chunk:
        paths = self._work_dir.paths(key)
        if ended and not os.path.isdir(paths.root):
            raise NotFoundError(
                f"The node has nothing of {key.container_id}. It removes output and files "
                f"{format_duration(self._keep_output_ms)} after a container ends (the agent's --keep-output), "
                "or sooner if its disk is nearly full, and does not serve those from before `clew import`."
            )
        if note := removal_note(paths):
            raise NotFoundError(f"The node no longer has this from {key.container_id}. {note}")
        if read.stream is Stream.FILE:
            raise NotFoundError(f'{key.container_id} has no file "{read.path}" in its working directory.')
        return Chunk(at_end=ended)


def _read(paths: ContainerPaths, read: ReadOrder, ended: bool) -> Chunk | None:
    """None if there is no such file."""
    try:
        if read.stream is Stream.FILE:
            file = _open_work_file(paths.work, read.path)
        else:
            file = os.open(paths.output(read.stream), os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        size = os.fstat(file).st_size
        waiting = max(0, size - read.offset)
        data = os.pread(file, min(waiting, read.limit, MAX_CHUNK_BYTES), read.offset)
        return Chunk(data, at_end=ended and len(data) == waiting, size=size)
    finally:
        os.close(file)


def _open_work_file(work: str, path: str) -> int:
    """Open a regular file in a working directory. The agent may be root, so links are refused."""
    refusal = InvalidRequestError(
        f'"{path}" is not a regular file of the container. Give a path inside its working directory, without links.'
    )
    try:
        *parents, name = path_parts(path)
        with open_directory_inside(work, parents) as directory:
            file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=directory)
    except ValueError:
        raise refusal from None
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENOTDIR, errno.ENXIO):
            raise refusal from None
        raise
    found = os.fstat(file)
    # A hard link to another user's file is detected by its owner.
    if not stat.S_ISREG(found.st_mode) or os.stat(work).st_uid not in (0, found.st_uid):
        os.close(file)
        raise refusal
    return file
