"""Runs a server's history queries in child processes.

A thread would share the GIL with the deciding thread, and so slow every submission while it replayed. A process starts
with its first query, runs at a lower CPU priority than the server, and exits after a period of idleness. Each class of
query usually needs one process. More are started, up to the class's concurrency, when a query would otherwise wait
behind another user's.
"""

import logging
import math
import os
import pickle
import select
import selectors
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from clew.adapters.api_contract.errors import Refusal
from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.child_process import command_line
from clew.adapters.history.caches import Caches
from clew.adapters.history.reader import AbandonedError, InProcessReader, QueryClass, Reply
from clew.adapters.log.urls import open_log
from clew.core.access.caller import Caller
from clew.core.errors import ClewError, UnavailableError
from clew.core.values.request import Request

R = TypeVar("R")
log = logging.getLogger(__name__)

IDLE_SECONDS = 600.0
ABANDONED_GRACE = 1.0
"""Seconds for which an abandoned query may keep running. Killing its process loses the states cached in it."""
_WAIT_FOR_RUNNING_WORKER = 0.25
_POLL_EVERY = 0.1
_NICENESS = 5


class SubprocessReader:
    """A `HistoryReader` that passes each query to an `InProcessReader` in a child process."""

    def __init__(self, log_url: str, caches: Path) -> None:
        self._pools = {
            query_class: _Pool([_Worker(log_url, caches) for _ in range(query_class.concurrency)])
            for query_class in QueryClass
        }

    def ask(
        self,
        request: Request[R],
        caller: Caller,
        at: AsOf | None = None,
        now: int = 0,
        abandoned: threading.Event | None = None,
    ) -> Reply[R]:
        with self._pools[QueryClass.of(request, at)].borrow() as worker:
            answer = worker.exchange(pickle.dumps((request, caller, at, now)), abandoned or threading.Event())
        if isinstance(answer, Refusal):
            raise answer.as_error()
        return Reply(*answer)

    def close(self) -> None:
        for pool in self._pools.values():
            for worker in pool.workers:
                worker.close()


class _Pool:
    def __init__(self, workers: list["_Worker"]) -> None:
        self.workers = workers
        self._free = list(workers)
        """The most recently used worker is last and is reused first, so the others become idle and exit."""
        self._returned = threading.Condition()

    @contextmanager
    def borrow(self) -> Iterator["_Worker"]:
        with self._returned:
            if len(self._free) < len(self.workers):
                self._returned.wait_for(lambda: self._free and self._free[-1].is_running, _WAIT_FOR_RUNNING_WORKER)
            self._returned.wait_for(lambda: self._free)
            worker = self._free.pop()
        try:
            yield worker
        finally:
            with self._returned:
                self._free.insert(len(self._free) if worker.is_running else 0, worker)
                self._returned.notify_all()


class _Worker:
    def __init__(self, log_url: str, caches: Path) -> None:
        self._command = command_line(serve, log_url, str(caches))
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._closed = False

    @property
    def is_running(self) -> bool:
        process = self._process
        return process is not None and process.poll() is None

    def exchange(self, query: bytes, abandoned: threading.Event) -> Any:
        """Send a query and return its answer. It is retried once, since an idle process may just have exited."""
        with self._lock:
            for _ in range(2):
                if self._closed:
                    break
                process = self._process = self._process or subprocess.Popen(
                    self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
                )
                assert process.stdin and process.stdout
                try:
                    process.stdin.write(query)
                    process.stdin.flush()
                    self._await_answer(process.stdout, abandoned)
                    return pickle.load(process.stdout)
                except (OSError, EOFError, pickle.UnpicklingError):
                    self._end()
        raise UnavailableError("The server's history process ended before it answered. Try again.")

    def _await_answer(self, output: IO[bytes], abandoned: threading.Event) -> None:
        give_up_at = math.inf
        with selectors.DefaultSelector() as selector:
            selector.register(output, selectors.EVENT_READ)
            while not selector.select(_POLL_EVERY):
                if abandoned.is_set():
                    give_up_at = min(give_up_at, time.monotonic() + ABANDONED_GRACE)
                if time.monotonic() >= give_up_at:
                    self._end()
                    raise AbandonedError

    def close(self) -> None:
        self._closed = True
        if process := self._process:
            process.kill()
        with self._lock:
            self._end()

    def _end(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(BrokenPipeError), process:
                process.kill()


def serve(log_url: str, caches: str) -> None:
    """The child process: answer the queries on standard input, until it is closed or stays idle."""
    os.nice(_NICENESS)
    server = os.getppid()
    reader: InProcessReader | None = None

    def exit_if_orphaned(position: int) -> None:
        if os.getppid() != server:
            os._exit(0)

    with suppress(EOFError, BrokenPipeError):
        while select.select([sys.stdin], [], [], IDLE_SECONDS)[0]:
            query = pickle.load(sys.stdin.buffer)
            answer: object
            try:
                if reader is None:
                    source = open_log(log_url)
                    reader = InProcessReader(source, Caches(Path(caches), source), exit_if_orphaned)
                answer = tuple(reader.ask(*query))
            except ClewError as error:
                answer = Refusal.of(error)
            except Exception:
                log.exception("A history query failed.")
                answer = Refusal.of(ClewError("Internal server error. The server's log has the details."))
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.buffer.flush()
    # Exit at once, or a Kafka client's threads could keep the process alive. The caches are safe at any point.
    os._exit(0)
