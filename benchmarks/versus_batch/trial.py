"""Measures one side, and prints its figures as JSON."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from benchmarks.versus_batch.sides import SIDES, Side

WARM_UP_TASKS = 100
STARTS = 40
COMMANDS = 15


def figures(side: Side, folder: Path, tasks: int) -> Iterator[tuple[str, float]]:
    os.sync()
    side.run_tasks(min(WARM_UP_TASKS, tasks // 10))
    began, busy = time.monotonic(), _busy_seconds()
    side.run_tasks(tasks)
    yield "tasks", tasks / (time.monotonic() - began)
    yield "task_cpu", 1000 * (_busy_seconds() - busy) / tasks
    # The kernel is still cleaning up after the tasks.
    os.sync()
    time.sleep(2)
    yield "launch", statistics.median(_start_ms(side, folder / f"marks/{number}") for number in range(STARTS))
    for key, command in side.commands.items():
        compared = [command, [*side.python, "-c", "pass"]] if side.python else [command]
        turns = [[_ms(each, side.env) for each in compared] for _ in range(COMMANDS)]
        whole, *bare = map(statistics.median, zip(*turns, strict=True))
        yield key, whole
        yield from ((f"{key}_ratio", whole / each) for each in bare)


def _start_ms(side: Side, mark: Path) -> float:
    """From just before the submission until the job itself reads the clock."""
    time.sleep(random.uniform(0.02, 0.1))
    submitted = time.time_ns()
    side.run(["bash", "-c", f"date +%s%N > {mark}"])
    return (int(mark.read_text()) - submitted) / 1e6


def _ms(command: Sequence[str], env: Mapping[str, str] | None) -> float:
    began = time.monotonic()
    subprocess.run(command, env=env, capture_output=True, check=True)
    return 1000 * (time.monotonic() - began)


def _busy_seconds() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system + times.irq + times.softirq


if __name__ == "__main__":
    scratch = Path(tempfile.mkdtemp(dir=sys.argv[3]))
    os.chdir(scratch)
    # Some sides run their tasks as another account.
    scratch.chmod(0o711)
    os.mkdir("marks")
    os.chmod("marks", 0o777)
    with SIDES[sys.argv[1]](scratch) as running:
        print(json.dumps(dict(figures(running, scratch, int(sys.argv[2])))))
