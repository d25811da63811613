"""What one iteration of a job with 4 workers costs, against a bare `multiprocessing.connection` round in the same run.

With a tiny result the target is at most 8 times, checkpoints on. The job runs on a real cluster of two nodes.
"""

import multiprocessing
import statistics
import time
from itertools import pairwise
from multiprocessing.connection import Client, Listener
from typing import Any

from clew.iterative import Job, MasterComputable, MasterContext, WorkerComputable, WorkerContext, run

WORKERS = 4
TARGET = 8
TRIALS = 3
CASES = (("a tiny result", 0, 5_000), ("a 10 MB array", 10_000_000, 10))
"""Each has a name, the size in bytes of what goes both ways, and a number of iterations."""


def payload(size: int) -> Any:
    if not size:
        return 1
    import numpy as np

    return np.ones(size // 8)


class Echo(WorkerComputable[Any, Any]):
    def compute(self, context: WorkerContext[Any]) -> Any:
        return context.last_master_result


class Stopwatch(MasterComputable[Any, Any]):
    def __init__(self) -> None:
        self.times: list[float] = []

    def compute(self, context: MasterContext[Any, Any]) -> Any:
        self.times.append(time.perf_counter())
        if context.current_iteration == context.total_iterations:
            return mean_gap(self.times)
        return payload(int(context.props["size"])) if context.is_first_iteration else context.worker_results[0]


def mean_gap(times: list[float]) -> float:
    """The mean, and not the median, so that the iterations beside a checkpoint count."""
    return statistics.fmean(later - earlier for earlier, later in pairwise(times[1:]))


def bare_worker(address: Any) -> None:
    with Client(address) as link:
        while (value := link.recv()) is not None:
            link.send(value)


def bare_round(size: int, rounds: int) -> float:
    with Listener(("127.0.0.1", 0), backlog=WORKERS) as listener:
        spawn = multiprocessing.get_context("spawn")
        workers = [spawn.Process(target=bare_worker, args=[listener.address]) for _ in range(WORKERS)]
        for worker in workers:
            worker.start()
        links = [listener.accept() for _ in workers]
    value, times = payload(size), []
    for _ in range(rounds):
        for link in links:
            link.send(value)
        value, *_ = [link.recv() for link in links]
        times.append(time.perf_counter())
    for link in links:
        link.send(None)
    for worker in workers:
        worker.join()
    return mean_gap(times)


def main() -> None:
    # Imported here, because the job's workers and the bare ones import this module too.
    from clew import LocalCluster

    with LocalCluster(2) as cluster:
        client = cluster.client()
        for name, size, rounds in CASES:
            job = Job(worker=Echo, master=Stopwatch, workers=WORKERS, iterations=rounds, props={"size": str(size)})
            trials = [(run(job, client).result, bare_round(size, rounds)) for _ in range(TRIALS)]
            ours, bare = sorted(trials, key=lambda trial: trial[0] / trial[1])[TRIALS // 2]
            verdict = "" if size else f" (target: {TARGET} or less, {'met' if ours <= TARGET * bare else 'MISSED'})"
            print(
                f"{name}: {ours * 1e3:.2f} ms an iteration, {bare * 1e3:.2f} ms bare, {ours / bare:.1f} times{verdict}"
            )


if __name__ == "__main__":
    main()
