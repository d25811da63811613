"""Answer reads of containers' output and files, each on its own thread."""

import errno
import logging
import os
import stat
import threading
import time
from collections.abc import Set
from itertools import islice

from clew.adapters.agent.container import send
from clew.adapters.agent.kept_files import removal_note
from clew.adapters.agent.link import Link
from clew.adapters.agent.loop import Loop
from clew.adapters.agent.reconciler import ContainerKey
from clew.adapters.agent.supervision.beneath import directory_beneath, steps
from clew.adapters.agent.supervision.messages import Layout, Watch
from clew.adapters.agent.uplink import backoff
from clew.adapters.agent.work_dir import WorkDir
from clew.core.errors import ClewError, InvalidRequestError, NotFoundError, UnavailableError
from clew.core.nodes.protocol import Chunk, ReadOrder, ReadResult, Stream
from clew.core.values.units import format_duration

log = logging.getLogger(__name__)

MAX_CHUNK_BYTES = 16 * 2**20
MAX_WAITING_READS = 256
_FILE_POLL_SECONDS = 0.2
_ANSWER_TRIES = 5


class Reads:
    def __init__(self, link: Link, work_dir: WorkDir, loop: Loop, keep_output_ms: int) -> None:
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
        key, stirred = ContainerKey(cluster_id, read.container_id), threading.Event()
        self._active[read.read_id] = (key, stirred)
        # Past the limit a read gives what there is, and its reader asks again.
        wait_ms = read.wait_ms if len(self._active) <= MAX_WAITING_READS else 0
        self._loop.in_background("read", lambda: self._answer(key, read, time.monotonic() + wait_ms / 1000, stirred))

    def update(self, unfinished: Set[ContainerKey], stirred: Set[ContainerKey]) -> None:
        """Wake the reads of the containers that have stirred or finished."""
        self._unfinished = unfinished
        for key, event in list(self._active.values()):
            if key in stirred or key not in unfinished:
                event.set()

    def send_answer(self, read_id: str, result: ReadResult) -> None:
        """Blocks. If the leader cannot be reached, whoever asked will ask again."""
        for pause in islice(backoff(), _ANSWER_TRIES):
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

    def _answer(self, key: ContainerKey, read: ReadOrder, deadline: float, stirred: threading.Event) -> None:
        try:
            result = ReadResult(self._await_chunk(self._work_dir.stored_key(key), read, deadline, stirred))
        except ClewError as error:
            result = ReadResult(error=str(error))
        except (OSError, OverflowError) as error:
            result = ReadResult(error=f"Could not read from {key.container_id}: {error}.")
        self.send_answer(read.read_id, result)
        del self._active[read.read_id]

    def _await_chunk(self, key: ContainerKey, read: ReadOrder, deadline: float, stirred: threading.Event) -> Chunk:
        if read.offset < 0 or read.limit < 1:
            raise InvalidRequestError("A read needs an offset of 0 or more, and a limit of 1 or more.")
        layout = self._work_dir.layout(key)
        while True:
            stirred.clear()
            # Asked before reading, so that the end is never announced ahead of the last bytes.
            ended = key not in self._unfinished
            chunk = _read(layout, read, ended)
            remaining = 0 if self._closed.is_set() else deadline - time.monotonic()
            if ended or remaining <= 0 or (chunk and chunk.data):
                return chunk or self._absent(key, read, ended)
            if read.stream is Stream.FILE:
                remaining = min(remaining, _FILE_POLL_SECONDS)
            else:
                send(layout, Watch(read.stream.value, read.offset))
            stirred.wait(min(remaining, threading.TIMEOUT_MAX))

    def _absent(self, key: ContainerKey, read: ReadOrder, ended: bool) -> Chunk:
        layout = self._work_dir.layout(key)
        if ended and not os.path.isdir(layout.root):
            raise NotFoundError(
                f"The node has nothing of {key.container_id}. It removes output and files "
                f"{format_duration(self._keep_output_ms)} after a container ends (the agent's --keep-output), "
                "or sooner if its disk is nearly full, and does not serve those from before `clew import`."
            )
        if note := removal_note(layout):
            raise NotFoundError(f"The node no longer has this from {key.container_id}. {note}")
        if read.stream is Stream.FILE:
            raise NotFoundError(f'{key.container_id} has no file "{read.path}" in its working directory.')
        return Chunk(at_end=ended)


def _read(layout: Layout, read: ReadOrder, ended: bool) -> Chunk | None:
    """None if there is no such file."""
    try:
        if read.stream is Stream.FILE:
            file = _open_left_file(layout.work, read.path)
        else:
            file = os.open(layout.output(read.stream), os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        size = os.fstat(file).st_size
        waiting = max(0, size - read.offset)
        data = os.pread(file, min(waiting, read.limit, MAX_CHUNK_BYTES), read.offset)
        return Chunk(data, at_end=ended and len(data) == waiting, size=size)
    finally:
        os.close(file)


def _open_left_file(work: str, path: str) -> int:
    """The agent may be root, so it opens only what the container could not have pointed elsewhere."""
    refusal = InvalidRequestError(
        f'"{path}" is not a regular file of the container. Give a path inside its working directory, without links.'
    )
    try:
        *parents, name = steps(path)
        with directory_beneath(work, parents) as directory:
            file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=directory)
    except ValueError:
        raise refusal from None
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENOTDIR, errno.ENXIO):
            raise refusal from None
        raise
    found = os.fstat(file)
    # A hard link to someone else's file gives itself away by its owner.
    if not stat.S_ISREG(found.st_mode) or os.stat(work).st_uid not in (0, found.st_uid):
        os.close(file)
        raise refusal
    return file
