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

from benchmarks.versus_yarn import sides, trials
from benchmarks.versus_yarn.load import LoadError
from benchmarks.versus_yarn.table import Results, render
from tools import hadoop
from tools.broker import broker
from tools.real_yarn import YarnError

TRIALS = {
    each.__name__: each for each in (trials.one_node, trials.many_applications, trials.churn, trials.large_cluster)
}
SIDES = ("clew", "kafka", "yarn", "tuned")
ON_KAFKA = "many_applications"
RESERVED_PER_TRIAL = 25
"""Seconds that a slow trial must leave for each later one."""


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.versus_yarn", description="Clew beside real YARN.")
    parser.add_argument(
        "--scale", type=float, default=1, help="multiplies every size: 10 for ten times, 0.1 for a quick look"
    )
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=list(TRIALS))
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument(
        "--minutes", type=float, help="trials are cut short to end by then (default: 12 times the scale)"
    )
    options = parser.parse_args()
    if not 0.05 <= options.scale <= 10:
        parser.error("--scale must be from 0.05 to 10")
    if not hadoop.can_run() and set(options.sides) != {"clew"}:
        parser.error("YARN and Kafka need Java 17 and Maven. Install them, or give --sides clew.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Each simulated node has a connection of its own to Clew.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    memory, load = psutil.virtual_memory().total / 2**30, os.getloadavg()[0]
    print(f"{os.cpu_count()} cores, {memory:.0f} GiB, load {load:.1f} before the run. Hadoop {hadoop.HADOOP_VERSION}.")
    plan = {name: [each for each in options.trials if name != "kafka" or each == ON_KAFKA] for name in options.sides}
    budget = TimeBudget(60 * (options.minutes or 12 * max(options.scale, 1)), sum(map(len, plan.values())))
    results = {}
    for name in filter(plan.get, plan):
        with broker() if name == "kafka" else nullcontext() as kafka:
            side = {"yarn": sides.yarn_defaults, "tuned": sides.yarn_tuned}.get(name, partial(sides.clew, kafka))()
            results[name] = measure(side, plan[name], options.scale, budget)
    print(render(results, options.scale))
    return 0


class TimeBudget:
    def __init__(self, seconds: float, trials: int) -> None:
        self._end, self._left = time.monotonic() + seconds, trials

    @contextmanager
    def one_trial(self) -> Iterator[None]:
        self._left -= 1
        allowed = max(self._end - time.monotonic() - RESERVED_PER_TRIAL * self._left, 1)

        def interrupt(*_: object) -> None:
            raise trials.TooSlowError(f"its {allowed:.0f} s ran out, and --minutes gives more")

        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, allowed)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


def measure(side: sides.Side, chosen: list[str], scale: float, budget: TimeBudget) -> Results:
    results = Results(side.name, side.durability, {}, [])
    for name in chosen:
        began = time.monotonic()
        try:
            with budget.one_trial():
                # What a trial has measured before it fails is kept.
                results.figures.update(TRIALS[name](side, scale))
        except (trials.TooSlowError, LoadError, YarnError, httpx.HTTPError) as error:
            results.gaps.append(f"{name} was cut short: {error}")
        print(f"{side.name}: {name} took {time.monotonic() - began:.0f} s.", file=sys.stderr, flush=True)
    return results


if __name__ == "__main__":
    sys.exit(main())
