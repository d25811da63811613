"""Answer requests to read a container's output, and to read or list its files. Each runs on its own thread."""

import logging
import os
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
from clew.adapters.agent.work_dir import WorkDir
from clew.adapters.agent.work_files import WorkFiles
from clew.core.containers.file_listing import FilePage, list_page
from clew.core.errors import ClewError, InvalidRequestError, NotFoundError, UnavailableError
from clew.core.nodes.protocol import Chunk, ListOrder, ReadOrder, ReadResult, Stream
from clew.core.values.units import format_duration

log = logging.getLogger(__name__)

MAX_CHUNK_BYTES = 16 * 2**20
MAX_WAITING_READS = 256
_FILE_POLL_SECONDS = 0.2
_MAX_ANSWER_TRIES = 5
_LISTINGS_AT_ONCE = 2


class _FilesGoneError(NotFoundError):
    """The node has removed the container's files, or never had them."""


class ReadHandler:
    def __init__(self, link: LeaderLink, work_dir: WorkDir, loop: EventLoop, keep_output_ms: int) -> None:
        self._link = link
        self._work_dir = work_dir
        self._loop = loop
        self._keep_output_ms = keep_output_ms
        self._unfinished: Set[ContainerKey] = frozenset()
        self._active: dict[str, tuple[ContainerKey, threading.Event]] = {}
        self._closed = threading.Event()
        self._listing = threading.Semaphore(_LISTINGS_AT_ONCE)

    def begin(self, cluster_id: str, read: ReadOrder | ListOrder) -> None:
        if read.read_id in self._active:
            return
        key, changed = ContainerKey(cluster_id, read.container_id), threading.Event()
        self._active[read.read_id] = (key, changed)
        # Beyond the limit a read returns at once with whatever there is, and its client asks again.
        wait_ms = read.wait_ms if isinstance(read, ReadOrder) and len(self._active) <= MAX_WAITING_READS else 0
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

    def _answer(
        self, key: ContainerKey, read: ReadOrder | ListOrder, deadline: float, changed: threading.Event
    ) -> None:
        try:
            key = self._work_dir.stored_key(key)
            if isinstance(read, ListOrder):
                result = ReadResult(page=self._list(key, read))
            else:
                result = ReadResult(self._await_chunk(key, read, deadline, changed))
        except ClewError as error:
            result = ReadResult(error=str(error), gone=isinstance(error, _FilesGoneError))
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

    def _list(self, key: ContainerKey, order: ListOrder) -> FilePage:
        self._require_retained(key, ended=key not in self._unfinished)
        # Listing takes the processor, so many at once would delay the agent's heartbeat.
        with self._listing:
            return list_page(WorkFiles(self._work_dir.paths(key).work), order.selection)

    def _missing_file(self, key: ContainerKey, read: ReadOrder, ended: bool) -> Chunk:
        self._require_retained(key, ended)
        if read.stream is Stream.FILE:
            raise NotFoundError(f'{key.container_id} has no file "{read.path}" in its working directory.')
        return Chunk(at_end=ended)

    def _require_retained(self, key: ContainerKey, ended: bool) -> None:
        paths = self._work_dir.paths(key)
        if ended and not os.path.isdir(paths.root):
            raise _FilesGoneError(
                f"The node has nothing of {key.container_id}. It removes output and files "
                f"{format_duration(self._keep_output_ms)} after a container ends (the agent's --keep-output), "
                "or sooner if its disk is nearly full, and does not serve those from before `clew import`."
            )
        if note := removal_note(paths):
            raise _FilesGoneError(f"The node no longer has this from {key.container_id}. {note}")


def _read(paths: ContainerPaths, read: ReadOrder, ended: bool) -> Chunk | None:
    """None if there is no such file."""
    try:
        if read.stream is Stream.FILE:
            file = WorkFiles(paths.work).open(read.path)
        else:
            file = os.open(paths.output(read.stream), os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        found = os.fstat(file)
        waiting = max(0, found.st_size - read.offset)
        data = os.pread(file, min(waiting, read.limit, MAX_CHUNK_BYTES), read.offset)
        return Chunk(
            data,
            at_end=ended and len(data) == waiting,
            size=found.st_size,
            version=str(found.st_ino) if read.stream is Stream.FILE and not ended else "",
        )
    finally:
        os.close(file)
