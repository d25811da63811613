"""What an allocation costs: deciding it, applying its events, and encoding them.

The targets, with 10,000 nodes, 200 queues and 2,000 applications: 10,000 a second, at most twice the cost in a cluster
a tenth the size, and no slower behind 10,000 applications that cannot be placed. Times are CPU time. The clusters take
turns in short slices, so that a busy host slows them alike.
"""

import gc
import random
import time
from typing import Any

from clew.adapters.avro.event_codec import CHAIN_START
from clew.adapters.avro.journal import AvroJournal
from clew.adapters.bootstrap import gc_tuning
from clew.core.access.caller import CLEW, Caller
from clew.core.applications.commands import SubmitApplication
from clew.core.applications.spec import ApplicationSpec, Launch
from clew.core.commands.engine import Engine
from clew.core.ids import ApplicationId, IdIssuer
from clew.core.nodes.commands import RegisterNode, ReportNode
from clew.core.nodes.protocol import ContainerStatus, NodeDescription, NodeStatus
from clew.core.queues.commands import ConfigureQueues
from clew.core.queues.config import Bound, QueueConfig, QueueSettings, SharingConfig
from clew.core.resources import Resource
from clew.core.state.cluster import Cluster
from clew.core.values.units import DAY, FOREVER

NODES, LEAVES, APPLICATIONS, UNPLACEABLE = 10_000, 200, 2_000, 10_000
PARENTS = 10
SLICES = 50
RELEASES = 10_000
RELEASES_PER_PASS = 20
MACHINES = [Resource(64 * 1024, 16), Resource(128 * 1024, 32), Resource(32 * 1024, 8), Resource(64 * 1024, 16, gpus=4)]
SIZES = [Resource(1024, 1), Resource(2048, 1), Resource(4096, 2), Resource(8192, 2), Resource(16 * 1024, 4)]
GPU_SIZE = Resource(8192, 2, gpus=1)


def sharing(leaves: int) -> SharingConfig:
    """Every leaf has a minimum, a maximum, a limit for each user and a limit on running applications."""

    def times_even(times: float, among: int) -> Bound:
        return Bound(percents={"*": min(100 * times / among, 100)})

    queues = [QueueConfig("root", True), QueueConfig("root.default", settings=QueueSettings(max_running_apps=0))]
    for parent in range(PARENTS):
        queues.append(QueueConfig(f"root.p{parent}", True, QueueSettings(max=times_even(2, PARENTS))))
    for leaf in range(leaves):
        settings = QueueSettings(
            weight=1 + leaf % 3,
            min=times_even(0.25, leaves),
            max=times_even(1.4, leaves),
            user_max=times_even(0.5, leaves),
            max_running_apps=9,
        )
        queues.append(QueueConfig(leaf_path(leaf), settings=settings))
    return SharingConfig(queues=tuple(queues))


def leaf_path(leaf: int) -> str:
    return f"root.p{leaf % PARENTS}.q{leaf}"


class Trial:
    """One cluster, with more work than it has room for."""

    def __init__(self, scale: float, unplaceable: int = 0) -> None:
        self.rng, self.now, self.ids = random.Random(1), 20_000 * DAY, IdIssuer(1)
        self.cluster = Cluster()
        self.journal = AvroJournal(self.cluster, CHAIN_START)
        self.engine = Engine(self.cluster, self.journal)
        self.leaves = int(LEAVES * scale)
        self.seconds = self.allocations = 0.0
        self.running: list[str] = []
        self.engine.execute(ConfigureQueues(sharing(self.leaves)), CLEW, self.now)
        for number in range(int(NODES * scale)):
            name, capacity = f"node{number}", MACHINES[number % len(MACHINES)]
            offer = NodeDescription(name=name, instance="", host=name, capacity=capacity, rack=f"/r{number // 40}")
            self.engine.execute(RegisterNode(offer), CLEW, self.now)
        for number in range(unplaceable):
            # Each is too large, wants a label that no node has, or is in a queue that may run nothing.
            faults = {"resource": Resource(2**18 + number, 1)}, {"labels": (f"l{number}",)}, {"queue": "default"}
            self.submit(number, **faults[number % len(faults)])
        self.engine.advance(self.now)
        for number in range(int(APPLICATIONS * scale)):
            self.submit(number, resource=GPU_SIZE if number % 23 == 0 else self.rng.choice(SIZES), tasks=500)
        self.journal.take()

    def submit(self, number: int, **spec: Any) -> None:
        spec = {"queue": leaf_path(number % self.leaves), "launch": Launch(("work",))} | spec
        command = SubmitApplication(self.ids.issue(ApplicationId), ApplicationSpec(**spec))
        self.engine.execute(command, Caller(f"user{number // self.leaves % 4}"), self.now)

    def allocate(self, max_events: int = FOREVER) -> None:
        before, began = len(self.cluster.containers), time.process_time()
        self.engine.advance(self.now, max_events)
        self.seconds += time.process_time() - began
        self.allocations += len(self.cluster.containers) - before
        self.running += dict.fromkeys(each.key for each in self.journal.take() if each.key in self.cluster.containers)

    def fill(self) -> bool:
        """One slice of the way from empty to full. False once it is there."""
        self.allocate(len(self.cluster.nodes) * 20 // SLICES)
        return self.engine.due <= self.now

    def turn_over(self, releases: int) -> None:
        """Containers end at random on the full cluster, and each pass hands their room out again."""
        for _ in range(releases // RELEASES_PER_PASS):
            self.now += 2
            for _ in range(RELEASES_PER_PASS):
                container = self.cluster.containers[self.running.pop(self.rng.randrange(len(self.running)))]
                ended = ContainerStatus(container_id=container.id, started=True, exit_status=0)
                self.engine.execute(
                    ReportNode(container.node or "", "", NodeStatus(containers=(ended,))), CLEW, self.now
                )
            self.allocate()


def figures(phase: str, trials: dict[str, Trial]) -> dict[str, float]:
    cost = {name: trial.seconds / trial.allocations for name, trial in trials.items()}
    cluster, allocations = trials["whole"].cluster, trials["whole"].allocations
    for trial in trials.values():
        trial.seconds = trial.allocations = 0
    return {
        f"{phase}_allocations": allocations,
        f"{phase}_per_second": 1 / cost["whole"],
        f"{phase}_cost_over_a_tenth": cost["whole"] / cost["tenth"],
        f"{phase}_cost_behind_unplaceable": cost["behind"] / cost["whole"],
        f"{phase}_share_in_use": cluster.queues.root.used.share_of(cluster.capacity),
    }


def measure() -> dict[str, float]:
    gc.set_threshold(*gc_tuning.THRESHOLDS)
    trials = {"whole": Trial(1), "tenth": Trial(0.1), "behind": Trial(1, UNPLACEABLE)}
    filling = list(trials.values())
    while filling:
        # Otherwise one cluster would pay for collections that walk the other two.
        gc.freeze()
        filling = [trial for trial in filling if trial.fill()]
    filled = figures("fill", trials)
    for _ in range(SLICES):
        gc.freeze()
        for trial in trials.values():
            trial.turn_over(RELEASES // SLICES)
    gc.unfreeze()
    return filled | figures("steady", trials)


if __name__ == "__main__":
    for name, value in measure().items():
        print(f"{name:32}{value:12,.2f}")
