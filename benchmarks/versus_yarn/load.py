"""The load on a server. It comes from a process of its own, which takes one order a line and answers with a number.

Each side is driven through its own fastest interface: YARN by Hadoop RPC from Java, and Clew by its HTTP API.
"""

import math
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

CLEW_LOAD = [sys.executable, "-m", "benchmarks.versus_yarn.clew_load"]
CALLERS = 32
BATCH = 100
MASTERS = 4
MAX_PER_MASTER = 25_000
"""Clew limits how many containers one application may ask for."""
WINDOW = 500


class LoadError(Exception):
    """The load's process has ended."""


class Load:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def launch(self, command: str) -> int:
        """Submit a shell command, and return the time just before, in epoch nanoseconds."""
        return self._order("launch", command)

    def submit(self, count: int) -> None:
        """Submit applications of one container each."""
        self._order("submit", count, CALLERS)

    def submit_in_batches(self, count: int) -> None:
        """The same, `BATCH` to a request. Only Clew takes batches."""
        self._order("submit_batch", count // BATCH, MASTERS)

    def kill(self, count: int) -> None:
        """Kill the oldest of the applications from `submit`."""
        self._order("kill", count, CALLERS)

    def add_nodes(self, count: int) -> None:
        """Add simulated nodes of 16 GiB and 16 vcores, which then poll and report as real ones do."""
        self._order("add_nodes", count, CALLERS)

    def churn(self) -> None:
        """Start masters that each keep asking for `WINDOW` containers, and release all that they get, unlaunched."""
        self._order("churn", WINDOW, MASTERS)

    def hold(self, count: int) -> None:
        """Start applications that keep this many containers in all. On Clew the nodes start them, and report on them.

        YARN's masters start containers without its server, so there they are left unlaunched.
        """
        masters = max(MASTERS, math.ceil(count / MAX_PER_MASTER))
        # They take equal parts, so round up.
        self._order("hold", masters * math.ceil(count / masters), masters)

    def counted(self) -> int:
        """The containers released so far by `churn`, or held for `hold`."""
        return self._order("count", 0, 0)

    def calls(self) -> int:
        """The requests answered so far. Only Clew's load counts them."""
        return self._order("calls", 0, 0)

    def _order(self, *words: object) -> int:
        assert self._process.stdin and self._process.stdout
        print(*words, sep="\t", file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            raise LoadError(f"The load ended during `{words[0]}`. Its own message is above")
        return int(answer)


@contextmanager
def load_from(command: Sequence[str], env: Mapping[str, str] | None = None) -> Iterator[Load]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env) as process:
        try:
            load = Load(process)
            load.counted()
            yield load
        finally:
            process.kill()
