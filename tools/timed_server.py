"""Runs a `clew` command that serves, and records each pause of its deciding thread in the file named by PAUSES_FILE.

A timer on the server's event loop asks to run every millisecond. A pause is the time between two of its runs.
SIGUSR1 asks for a full garbage collection.
"""

import asyncio
import gc
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TextIO

from clew.adapters.bootstrap.server_runner import ServerRunner
from clew.adapters.cli.main import main

_TICK = 0.001
_WORTH_RECORDING = 0.003


class Pause(NamedTuple):
    end: float
    """When it ended, by `time.monotonic`."""
    elapsed: float
    cpu: float
    """The deciding thread's CPU time. Unlike `elapsed`, it does not grow on a busy machine."""


def pauses_in(path: Path) -> list[Pause]:
    return [Pause(*map(float, line.split())) for line in path.read_text().split("\n")[:-1]]


def _tick(record: TextIO, last: float, last_cpu: float) -> None:
    now, cpu = time.monotonic(), time.thread_time()
    if now - last > _WORTH_RECORDING:
        print(*Pause(now, now - last, cpu - last_cpu), file=record, flush=True)
    asyncio.get_running_loop().call_later(_TICK, _tick, record, now, cpu)


def _timed(run: Callable[[ServerRunner, Callable[[], None]], None]) -> Callable[..., None]:
    def run_with_timer(server: ServerRunner, on_ready: Callable[[], None] = lambda: None) -> None:
        def start_timer() -> None:
            _tick(record, time.monotonic(), time.thread_time())
            on_ready()

        with open(os.environ["PAUSES_FILE"], "w") as record:
            run(server, start_timer)

    return run_with_timer


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, lambda *_: gc.collect())
    ServerRunner.run = _timed(ServerRunner.run)
    raise SystemExit(main())
