"""What each job of a pipeline costs the deciding thread, and the longest that the thread is held at once.

The target: a chain or a fan-in of 10,000 jobs costs no more for each job than one of 1,000. Every job is submitted, run
and ended, or else killed because the first one failed. Times are CPU time, and each is the least of three runs.
"""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product

from clew.adapters.avro.event_codec import CHAIN_START
from clew.adapters.avro.journal import AvroJournal
from clew.adapters.bootstrap import gc_tuning
from clew.adapters.server.leader import EVENTS_PER_PASS
from clew.core.access.caller import CLEW, Caller
from clew.core.applications.commands import SubmitApplication
from clew.core.applications.spec import ApplicationSpec, Launch
from clew.core.commands.engine import Engine
from clew.core.ids import ApplicationId, IdIssuer
from clew.core.nodes.commands import RegisterNode, ReportNode
from clew.core.nodes.protocol import ContainerStatus, NodeDescription, NodeStatus
from clew.core.resources import Resource
from clew.core.state.cluster import Cluster
from clew.core.values.units import DAY

SIZES = 1_000, 10_000
RUNS = 3
NOW = 20_000 * DAY


class Trial:
    def __init__(self) -> None:
        self.ids, self.cluster = IdIssuer(1_700_000_000_000), Cluster()
        self.journal = AvroJournal(self.cluster, CHAIN_START)
        self.engine = Engine(self.cluster, self.journal)
        node = NodeDescription(name="node", instance="", host="node", capacity=Resource(16 * 1024, 16))
        self.engine.execute(RegisterNode(node), CLEW, NOW)
        self.seconds = self.longest = 0.0

    @contextmanager
    def timed(self) -> Iterator[None]:
        began = time.process_time()
        yield
        took = time.process_time() - began
        self.seconds, self.longest = self.seconds + took, max(self.longest, took)
        self.journal.take()

    def submit(self, *after: str) -> str:
        command = SubmitApplication(
            self.ids.issue(ApplicationId), ApplicationSpec(launch=Launch(("work",)), after=after)
        )
        with self.timed():
            self.engine.execute(command, Caller("user"), NOW)
        self.advance()
        return command.application_id

    def advance(self) -> None:
        while self.engine.due <= NOW:
            with self.timed():
                self.engine.advance(NOW, EVENTS_PER_PASS)

    def run_all(self, exit_status: int) -> None:
        while self.cluster.applications:
            container_id = next(iter(self.cluster.containers))
            ended = ContainerStatus(container_id=container_id, started=True, exit_status=exit_status)
            with self.timed():
                self.engine.execute(ReportNode("node", "", NodeStatus(containers=(ended,))), CLEW, NOW)
            self.advance()


def chain(trial: Trial, jobs: int) -> None:
    last = trial.submit()
    for _ in range(jobs):
        last = trial.submit(last)


def fan_in(trial: Trial, jobs: int) -> None:
    trial.submit(*(trial.submit() for _ in range(jobs)))


def fan_out(trial: Trial, jobs: int) -> None:
    first = trial.submit()
    for _ in range(jobs):
        trial.submit(first)


SHAPES: dict[str, tuple[Callable[[Trial, int], None], int]] = {
    "chain": (chain, 0),
    "fan_in": (fan_in, 0),
    "fan_out": (fan_out, 0),
    "killed_chain": (chain, 1),
    "killed_fan_out": (fan_out, 1),
}
"""Each with the exit status of its jobs."""


def measure() -> dict[str, float]:
    gc.set_threshold(*gc_tuning.THRESHOLDS)
    figures = {}
    for name, (submit, exit_status) in SHAPES.items():
        costs: dict[int, list[tuple[float, float]]] = {jobs: [] for jobs in SIZES}
        for _, jobs in product(range(RUNS), SIZES):
            gc.collect()
            submit(trial := Trial(), jobs)
            trial.run_all(exit_status)
            costs[jobs].append((trial.seconds / jobs, trial.longest))
        small, large = (min(each for each, _ in costs[jobs]) for jobs in SIZES)
        figures[f"{name}_us_per_job"] = large * 1e6
        figures[f"{name}_cost_over_a_tenth"] = large / small
        figures[f"{name}_longest_ms"] = min(longest for _, longest in costs[SIZES[-1]]) * 1e3
    return figures


if __name__ == "__main__":
    for name, value in measure().items():
        print(f"{name:36}{value:12,.2f}")
