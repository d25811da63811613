"""Short real tasks, the time to a start, and whole commands: on Clew, its release 0.1.0, HyperQueue, Slurm and xargs.

Each side runs in a network namespace that has only loopback, since HyperQueue and Slurm listen on every address. That
needs root, or user namespaces. The sides take turns for several rounds, and each figure is the median of its rounds.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from itertools import product

from benchmarks.table import Ratio, Results, Row, render
from benchmarks.versus_batch.sides import SIDES, SLOTS

_LOOPBACK = 'ip link set lo up && ip address add 127.0.0.2/8 dev lo && exec "$@"'
"""Without the second address, Slurm's name lookups fail."""


def rows(tasks: int) -> list[Row]:
    return [
        Row("tasks", f"{tasks:,} real `/bin/true` tasks on {SLOTS} slots, a second", True, [Ratio("hyperqueue", 1)]),
        Row("task_cpu", "The whole machine's CPU time for each (ms)"),
        Row("launch", "Submit to process start, median (ms)", False, [Ratio("hyperqueue", 1.5)]),
        Row("list", "Listing jobs, as a whole process (ms)"),
        Row("list_ratio", "The same, in bare starts of Python", bounds={"clew": 7}),
        Row("run", "Running `true`, as a whole process (ms)"),
        Row("run_ratio", "The same, in bare starts of Python", bounds={"clew": 10}),
    ]


def measure(side: str, tasks: int, folder: str) -> dict[str, float]:
    namespace = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"]), "sh", "-c", _LOOPBACK, "sh"]
    trial = [sys.executable, "-m", "benchmarks.versus_batch.trial", side, str(tasks), folder]
    return dict(json.loads(subprocess.check_output([*namespace, *trial], timeout=1800).splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.versus_batch", description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of tasks")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    tasks, results = round(1_000 * options.scale), {}
    for name in options.sides:
        missing = SIDES[name].prepare()
        results[name] = Results(SIDES[name].title, SIDES[name].durability, {}, [missing] if missing else [])
    measured: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    # Nothing is removed until the end. ext4 without a journal creates files slowly for minutes after many were removed.
    with tempfile.TemporaryDirectory(prefix="clew-versus-") as folder:
        os.chmod(folder, 0o711)
        for number, name in product(range(options.rounds), options.sides):
            if not results[name].gaps and not (number and SIDES[name].most_tasks):
                for key, figure in measure(name, min(tasks, SIDES[name].most_tasks or tasks), folder).items():
                    measured[name, key].append(figure)
    for (name, key), figures in measured.items():
        results[name].figures[key] = statistics.median(figures)
    print(render(rows(tasks), results))


if __name__ == "__main__":
    main()
