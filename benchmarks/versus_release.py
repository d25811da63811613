"""Single submissions, the core's allocations, and the building of the caches, beside those of release 0.1.0.

A busy host must slow the two alike. So two servers take turns at short bursts of submissions. The other figures are
CPU time, with both releases running at once on one core. Each runs its own `scheduling` benchmark, and both build
caches for the same log, which 0.1.0 wrote.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import product
from pathlib import Path

from benchmarks.history import EVENTS_PER_APPLICATION
from benchmarks.table import Ratio, Results, Row, render
from benchmarks.versus_yarn import sides
from tests.released import COMMITS, ROOT, released_python

_BURST = 500
_BUILD = """
import sys, time, clew
with clew.Replay(sys.argv[1], None) as replay:
    began = time.process_time()
    replay.build_caches()
    print(replay.position / (time.process_time() - began))
"""


def rows(events: int) -> list[Row]:
    return [
        Row("submissions", "Durable submissions/s, one to a request", True, [Ratio("released", 2)]),
        Row("fill_per_second", "Allocations/s in the core, while the cluster fills", True, [Ratio("released", 2.5)]),
        Row("steady_per_second", "The same, when it is full", True, [Ratio("released", 2.5)]),
        Row("build", f"Building the caches for {events:,} events: events/s", True, [Ratio("released", 2)]),
        Row("room", "Their size (MiB)", False, [Ratio("released", 0.5)]),
    ]


def released_source(path: str) -> str:
    return subprocess.check_output(["git", "show", f"{COMMITS['0.1.0']}:{path}"], cwd=ROOT, text=True)


def submit(count: int) -> list[dict[str, float]]:
    seconds = [0.0, 0.0]
    with ExitStack() as stack:
        clusters = [stack.enter_context(sides.clew(released=each).start(False)) for each in (False, True)]
        loads = [stack.enter_context(each.load()) for each in clusters]
        for load in loads:
            load.submit(_BURST)
        for _, (number, load) in product(range(count // _BURST), enumerate(loads)):
            began = time.monotonic()
            load.submit(_BURST)
            seconds[number] += time.monotonic() - began
    return [{"submissions": count // _BURST * _BURST / each} for each in seconds]


def allocate(python: list[str], scheduling: str) -> dict[str, float]:
    lines = subprocess.check_output([*python, "-c", scheduling], text=True).splitlines()
    return {name: float(number.replace(",", "")) for name, number in map(str.split, lines)}


def build(python: list[str], url: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as home:
        rate = subprocess.check_output([*python, "-c", _BUILD, url], env=os.environ | {"CLEW_HOME": home})
        size = sum(path.stat().st_size for path in Path(home).rglob("*") if path.is_file())
    return {"build": float(rate), "room": size / 2**20}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the submissions, and the log's events")
    scale = parser.parse_args().scale
    events = round(100_000 * scale)
    our_rate, their_rate = submit(round(10_000 * scale))
    pythons = [[sys.executable], released_python()]
    benchmarks = [(ROOT / "benchmarks/scheduling.py").read_text(), released_source("benchmarks/scheduling.py")]
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as threads:
        url, applications = f"sqlite:///{folder}/events.db", events // EVENTS_PER_APPLICATION
        write = f"{released_source('tools/long_log.py')}\nwrite_long_log({url!r}, applications={applications})"
        subprocess.run([*released_python(), "-c", write], check=True)
        ours, theirs = threads.map(allocate, pythons, benchmarks)
        our_caches, their_caches = threads.map(build, pythons, [url, url])
    results = {
        "clew": Results("Clew", "", our_rate | ours | our_caches, []),
        "released": Results("Clew 0.1.0", "", their_rate | theirs | their_caches, []),
    }
    print(render(rows(events), results))


if __name__ == "__main__":
    main()
