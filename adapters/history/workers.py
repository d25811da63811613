"""A server's questions about the past, answered in other processes.

A thread would share Python's lock with the decision thread, and so slow every submission while it replayed. A process
starts with its first question, yields the CPU to the server, and ends when it has been idle. Each lane usually needs
one. It starts more, up to its width, when a question would otherwise wait behind another user's.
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
from clew.adapters.history.caches import Caches
from clew.adapters.history.reader import AbandonedError, InProcessReader, Lane, Reply
from clew.adapters.log.urls import open_log
from clew.core.access.caller import Caller
from clew.core.errors import ClewError, UnavailableError
from clew.core.values.request import Request

R = TypeVar("R")
log = logging.getLogger(__name__)

IDLE_SECONDS = 600.0
ABANDONED_GRACE = 1.0
"""Seconds for which an abandoned question may go on. Killing its process loses the states that it keeps in memory."""
_WAIT_FOR_A_WARM_ONE = 0.25
_LOOK_EVERY = 0.1
_NICENESS = 5


class SubprocessReader:
    def __init__(self, log_url: str, caches: Path) -> None:
        self._pools = {lane: _Pool([_Worker(log_url, caches) for _ in range(lane.width)]) for lane in Lane}

    def ask(
        self,
        request: Request[R],
        caller: Caller,
        at: AsOf | None = None,
        now: int = 0,
        abandoned: threading.Event | None = None,
    ) -> Reply[R]:
        with self._pools[Lane.of(request, at)].borrow() as worker:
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
        """The last to have been used is at the end, so those that are not needed fall idle and end."""
        self._returned = threading.Condition()

    @contextmanager
    def borrow(self) -> Iterator["_Worker"]:
        with self._returned:
            if len(self._free) < len(self.workers):
                self._returned.wait_for(lambda: self._free and self._free[-1].is_running, _WAIT_FOR_A_WARM_ONE)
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
        # The server's own path finds the same Clew, and nothing that merely lies in its working directory.
        start = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import serve; serve(*sys.argv[1:])"
        self._command = [sys.executable, "-P", "-c", start, log_url, str(caches)]
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._closed = False

    @property
    def is_running(self) -> bool:
        process = self._process
        return process is not None and process.poll() is None

    def exchange(self, question: bytes, abandoned: threading.Event) -> Any:
        """Asks twice, since the process may have ended out of idleness."""
        with self._lock:
            for _ in range(2):
                if self._closed:
                    break
                process = self._process = self._process or subprocess.Popen(
                    self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
                )
                assert process.stdin and process.stdout
                try:
                    process.stdin.write(question)
                    process.stdin.flush()
                    self._await_answer(process.stdout, abandoned)
                    return pickle.load(process.stdout)
                except (OSError, EOFError, pickle.UnpicklingError):
                    self._end()
        raise UnavailableError("The server's process for history ended before it answered. Try again.")

    def _await_answer(self, output: IO[bytes], abandoned: threading.Event) -> None:
        give_up_at = math.inf
        with selectors.DefaultSelector() as selector:
            selector.register(output, selectors.EVENT_READ)
            while not selector.select(_LOOK_EVERY):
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
    """Answer the questions on standard input, until it closes or falls silent."""
    os.nice(_NICENESS)
    server = os.getppid()
    timeline: InProcessReader | None = None

    def end_with_server(position: int) -> None:
        if os.getppid() != server:
            os._exit(0)

    with suppress(EOFError, BrokenPipeError):
        while select.select([sys.stdin], [], [], IDLE_SECONDS)[0]:
            question = pickle.load(sys.stdin.buffer)
            answer: object
            try:
                if timeline is None:
                    source = open_log(log_url)
                    timeline = InProcessReader(source, Caches(Path(caches), source), end_with_server)
                answer = tuple(timeline.ask(*question))
            except ClewError as error:
                answer = Refusal.of(error)
            except Exception:
                log.exception("A question about history met a fault.")
                answer = Refusal.of(ClewError("The server met a fault of its own. Its log has the details."))
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.buffer.flush()
    # A Kafka client's threads must not keep it alive when it no longer answers. The caches survive any end.
    os._exit(0)
