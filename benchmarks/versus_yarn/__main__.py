"""`python -m benchmarks.versus_yarn`: each trial on each side in turn, and then the figures beside their targets."""

import argparse
import os
import resource
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import httpx
import psutil

from benchmarks.table import Results, render
from benchmarks.versus_yarn import sides, trials
from benchmarks.versus_yarn.load import LoadError
from benchmarks.versus_yarn.rows import rows
from tools import hadoop
from tools.broker import broker
from tools.real_yarn import YarnError

TRIALS = {
    each.__name__: each
    for each in (trials.one_node, trials.submissions, trials.restart, trials.churn, trials.large_cluster)
}
SIDES = {
    "clew": list(TRIALS),
    "kafka": ["submissions", "restart"],
    "yarn": list(TRIALS),
    "tuned": list(TRIALS),
}
"""The trials that each takes part in."""


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.versus_yarn", description="Clew beside real YARN.")
    parser.add_argument(
        "--scale", type=float, default=1, help="multiplies every size: 10 for ten times, 0.1 for a quick look"
    )
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=list(TRIALS))
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument(
        "--minutes", type=float, help="the limit for each trial of each side (default: 10 times the scale)"
    )
    options = parser.parse_args()
    if not 0.05 <= options.scale <= 10:
        parser.error("--scale must be from 0.05 to 10")
    if not hadoop.can_run() and set(options.sides) - {"clew"}:
        parser.error("YARN and Kafka need Java 17 and Maven. Install them, or give --sides clew.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Each simulated node has a connection of its own to Clew.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    memory, load = psutil.virtual_memory().total / 2**30, os.getloadavg()[0]
    print(f"{os.cpu_count()} cores, {memory:.0f} GiB, load {load:.1f} before the run. Hadoop {hadoop.HADOOP_VERSION}.")
    results = {}
    for name in options.sides:
        if chosen := [each for each in options.trials if each in SIDES[name]]:
            with broker() if name == "kafka" else nullcontext() as kafka:
                clew = partial(sides.clew, kafka)
                side = {"yarn": sides.yarn_defaults, "tuned": sides.yarn_tuned}.get(name, clew)()
                results[name] = measure(side, chosen, options.scale, options.minutes or 10 * max(options.scale, 1))
    print(render(rows(options.scale), results))
    return 0


@contextmanager
def time_limit(minutes: float) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise trials.TooSlowError(f"its {minutes:g} minutes ran out, and --minutes gives more")

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 60 * minutes)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def measure(side: sides.Side, chosen: list[str], scale: float, minutes: float) -> Results:
    results = Results(side.name, side.durability, {}, [])
    for name in chosen:
        began = time.monotonic()
        try:
            with time_limit(minutes):
                # What a trial has measured before it fails is kept.
                results.figures.update(TRIALS[name](side, scale))
        except (trials.TooSlowError, LoadError, YarnError, httpx.HTTPError) as error:
            results.gaps.append(f"{name} was cut short: {error}")
        print(f"{side.name}: {name} took {time.monotonic() - began:.0f} s.", file=sys.stderr, flush=True)
    return results


if __name__ == "__main__":
    sys.exit(main())
