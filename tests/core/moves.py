"""Everything that can be done to a cluster, as moves with random arguments. Many of them are refused."""

from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from clew.core.access import commands as tokens
from clew.core.access.tokens import Grant
from clew.core.applications import commands as applications
from clew.core.applications import reports as application_reports
from clew.core.applications.asks import Demand, Purpose
from clew.core.applications.dependency_reports import GetDependencies
from clew.core.applications.spec import Kind
from clew.core.applications.task_commands import KillTask
from clew.core.applications.warning_signal import WarningSignal
from clew.core.containers.commands import ResizeContainer
from clew.core.containers.lifecycle import GRANTED
from clew.core.containers.reports import ListContainers
from clew.core.containers.state import Container
from clew.core.decisions.refusals import RefusalBudget
from clew.core.decisions.timers import heartbeat_expired
from clew.core.errors import ClewError
from clew.core.masters import commands as masters
from clew.core.masters.reports import GetChanges
from clew.core.nodes import commands as nodes
from clew.core.nodes.reports import ListNodes
from clew.core.queries.status import GetClusterMetrics
from clew.core.queues.config import Bound, IfMissing, Order, PlacementRule, PlanSettings
from clew.core.queues.fairness_reports import GetFairness, GetPoolMetadata
from clew.core.queues.reports import ListQueues
from clew.core.reservations import commands as reservations
from clew.core.reservations.plan_reports import ListPlans
from clew.core.reservations.reports import ListReservations
from clew.core.resources import Resource
from clew.core.results.commands import ReportResults
from clew.core.results.decisions import remove_results
from clew.core.results.outcomes import STORED_STATES, Results, ResultsState
from clew.core.schedules.commands import PauseSchedule, RemoveSchedule
from clew.core.schedules.definition import Overlap
from clew.core.schedules.reports import ExplainSchedule, ListSchedules
from clew.core.scheduling.why import Explain
from clew.core.values.units import HOUR, MINUTE, SECOND
from tests.core.schedules.leader import Schedules
from tests.core.task_checks import indexes_of
from tests.core.world import ADMIN, ALICE, BOB, MIDNIGHT, NO_ACCOUNT, NO_DESCRIPTORS, NO_PROGRAM, WORK, Job, bound, size

LEAVES = ["prod", "default", "lab.x", "lab.y"]
NODES = ["n1", "n2", "n3", "n4", "n5"]
WEIGHTS = {}
"""How often the plain random driver makes each move."""


class NothingToChooseError(ClewError):
    pass


def move(weight):
    def register(method):
        WEIGHTS[method.__name__] = weight
        return method

    return register


class Moves:
    def __init__(self, world, chance):
        self.world, self.chance = world, chance
        self.submissions = []
        self.budget = RefusalBudget()
        self.configure()

    def make(self, name):
        """Now and then the next move comes before the engine has followed this one up, as it does under load."""
        world = self.world
        try:
            getattr(self, name)()
        except NothingToChooseError:
            pass
        except ClewError as error:
            world.engine.record(filter(None, [self.budget.event("", name, error, "alice", world.now)]), world.now)
        if self.sometimes(0.1):
            world.engine.advance(world.now, max_events=self.one(1, 3))
        elif not self.sometimes(0.15):
            world.settle()

    def one(self, *choices):
        if not choices:
            raise NothingToChooseError
        return self.chance.choice(choices)

    def sometimes(self, odds):
        return self.chance.random() > 1 - odds

    def some(self, odds, **options):
        return {name: self.one(*choices) for name, choices in options.items() if self.sometimes(odds)}

    def person(self):
        return self.one(ALICE, BOB)

    def app(self):
        return self.one(*self.world.cluster.applications)

    def container(self):
        return self.one(*self.world.cluster.containers.values())

    def agent(self):
        return self.one(*self.world.agents.values())

    def master(self):
        apps = self.world.cluster.applications.values()
        job = Job(self.world, self.one(*(app.id for app in apps if app.spec.kind is not Kind.TASKS)))
        if self.world.cluster.applications[job.id].attempt.state == "LAUNCHED" and not self.sometimes(0.1):
            self.world.send(masters.RegisterMaster("host", 1, "url"), job.master)
        return job

    def settings(self):
        return self.some(
            0.15,
            weight=[0, 3],
            min=[bound("4G", vcores=4), Bound(percents={"*": 30}), bound(gpus=1)],
            max=[bound("12G"), Bound(percents={"*": 50}), bound(vcores=6)],
            user_max=[bound("6G"), bound(vcores=4), Bound(percents={"*": 40})],
            order=[Order.FAIR, Order.FIFO],
            max_running_apps=[1, 3],
            max_master_share=[0.1, 1],
        ) | self.some(
            0.04,
            max_apps=[3],
            stopped=[True],
            preemptable=[False],
            labels=[()],
            max_container=[bound("4G")],
            max_lifetime_ms=[5 * MINUTE],
            default_time_limit_ms=[30 * SECOND],
            max_time_limit_ms=[MINUTE, 10 * MINUTE],
            max_priority=[0, 1],
            max_kill_grace_ms=[20 * SECOND],
        )

    @move(2)
    def configure(self):
        tree = {name: self.settings() for name in ["root", "lab", *LEAVES]}
        tree["root"] = {key: value for key, value in tree["root"].items() if key not in ("stopped", "max_apps")}
        tree["root"] |= self.some(0.6, preempt_for_min_after_ms=[0, 5000], preempt_for_share_after_ms=[0, 20_000])
        tree["prod"]["plan"] = PlanSettings(window_ms=10 * MINUTE)
        tree["prod"].setdefault("weight", 2)
        if self.sometimes(0.1):
            del tree[self.one(*LEAVES)]
        rest = self.some(0.2, user_max_running_apps=[{"*": 2}, {"bob": 1}], round_up_to=[Resource(2048, 1)])
        rest |= self.some(0.3, preemption_grace_ms=[0, SECOND])
        rules = PlacementRule("{requested}"), PlacementRule("lab.{user}", IfMissing.CREATE)
        with suppress(ClewError):
            self.world.configure(tree, placement=rules, **rest)

    @move(4)
    def add_node(self):
        old = self.world.agents.get(name := self.one(*NODES))
        if old and self.sometimes(0.6):
            self.world.send(nodes.RegisterNode(old.offer), old.caller)
            return
        rest = self.some(0.25, gpus=[1, 2], labels=[("ssd",)], rack=["/r2"], instance=["second"], version=["0.1.0"])
        rest |= self.some(0.6, features=[("store",)]) if "version" not in rest else {}
        agent = self.world.add_node(self.one("8G", "4G", "16G"), self.one(8, 4), name=name, **rest)
        agent.ignores_term = self.sometimes(0.4)

    @move(2)
    def disrupt_node(self):
        world, agent = self.world, self.agent()
        match self.one("drain", "ill", "slow", "leave", "lose", "remove"):
            case "drain":
                world.send(nodes.DrainNode(agent.name, self.one(None, 0, 20 * SECOND, HOUR), self.one("", "new disk")))
            case "remove":
                world.send(nodes.RemoveNode(agent.name))
                del world.agents[agent.name]
            case "ill":
                agent.problem = "Its disk is full."
            case "slow":
                agent.responsive = False
            case "leave":
                world.send(nodes.LeaveCluster(agent.name, agent.offer.instance), agent.caller)
            case "lose":
                world.engine.record(heartbeat_expired(world.cluster, agent.node.timer, MINUTE, world.now), world.now)

    @move(3)
    def break_starts(self):
        failure, users = self.one(NO_ACCOUNT, NO_DESCRIPTORS, NO_PROGRAM), self.one(["alice"], ["alice", "bob"])
        self.agent().start_failure = lambda launch: failure if launch.user in users else None

    @move(5)
    def repair_node(self):
        agent = self.agent()
        agent.responsive, agent.problem, agent.start_failure = True, None, lambda launch: None
        self.world.send(nodes.RegisterNode(agent.offer), agent.caller)
        self.world.send(nodes.ResumeNode(agent.name))

    def dependencies(self):
        """On recent submissions, some of which have ended or were refused."""
        recent = [command.application_id for command, _ in self.submissions[-6:]]
        chosen = {}
        for other in dict.fromkeys(self.one(*recent) for _ in range(self.one(1, 1, 3))):
            kind = self.one("after", "after_failure", "after_any")
            chosen[kind] = (*chosen.get(kind, ()), other)
        return chosen

    def submit(self, caller=None, **spec):
        spec = {"queue": self.one(*LEAVES, "elsewhere")} | spec
        spec |= self.some(0.3, time_limit=["10s", "1m", "10m"], attempts=[1, 3], request_key=["a", "b", None, None])
        spec |= self.some(0.1, priority=[1, -1, 9], lifetime_ms=[MINUTE], labels=[("ssd",)], gpus=[1])
        signals = WarningSignal("USR1", 5 * SECOND), WarningSignal("TERM", 2 * MINUTE, command_only=True)
        spec |= self.some(0.25, signal=signals, kill_grace_ms=[0, 20 * SECOND, 2 * MINUTE])
        if spec.get("kind") is not Kind.UNMANAGED:
            spec |= self.some(0.1, launch=[replace(WORK, keep=("out",)), replace(WORK, disk_mb=100)])
            spec |= self.dependencies() if self.submissions and self.sometimes(0.2) else {}
        spec |= self.some(0.1, nodes=[("n1",), ("n2", "n3")], avoid_nodes=[("n1",), ("n4", "n5")])
        spec |= {} if "kind" in spec else self.some(0.3, tasks_per_node=[1, 2, 3, 25])
        sizes = self.one("1G", "1G", "2G", "3G", "6G"), self.one(1, 1, 2, 4, 0)
        self.submissions.append((self.world.submission(*sizes, **spec), caller or self.person()))
        self.world.send(*self.submissions[-1])

    @move(14)
    def submit_tasks(self):
        self.submit(tasks=self.one(1, 1, 3, 10))

    @move(6)
    def submit_sweep(self):
        arrays = ({"array": each} for each in ("7", "0-2", "20,0-9:3", "1-12"))
        tasks = self.one(*arrays, {"tasks": 4, "keep_going": True}, {"tasks": 5})
        self.submit(**tasks, **self.some(0.6, max_parallel=[1, 2, 3]))

    @move(5)
    def kill_task(self):
        app = self.one(*(app for app in self.world.cluster.applications.values() if app.spec.independent))
        self.world.send(KillTask(app.id, self.one(*indexes_of(app.spec), 99)), self.one(ADMIN, ADMIN, BOB))

    @move(3)
    def rerun(self):
        cluster = self.world.cluster
        app = self.one(*cluster.finished_store.recent_applications()[-8:], *list(cluster.applications.values())[:2])
        self.world.send(self.world.rerunning(app.id, failed=self.sometimes(0.7)), BOB if app.user == "bob" else ALICE)

    @move(5)
    def submit_gang(self):
        self.submit(tasks=self.one(2, 4, 5), gang=True)

    @move(1)
    def submit_tiny_tasks(self):
        """Enough to reach the nodes' limits on containers with no vcores."""
        self.submit(resource=size("1M", 0), **self.one({"tasks": 60}, {"tasks": 40, "gang": True}))

    @move(5)
    def submit_master(self):
        self.submit(kind=self.one(Kind.MASTER, Kind.UNMANAGED), **self.some(0.4, keep_containers=[True]))

    @move(4)
    def submit_reserved(self):
        reservation = self.one(*self.world.cluster.reservations.values())
        spec = self.one({"tasks": 4}, {"tasks": 2, "gang": True}, {"kind": Kind.MASTER})
        self.submit(ALICE, queue=None, reservation_id=reservation.id, **spec)

    @move(1)
    def retry_submission(self):
        self.world.send(*self.one(*self.submissions))

    @move(8)
    def kill(self):
        self.world.send(applications.KillApplication(self.app()), self.one(ADMIN, ADMIN, BOB))

    @move(4)
    def change_application(self):
        app = self.app()
        self.world.send(
            self.one(
                applications.MoveApplication(app, self.one(*LEAVES)),
                applications.SetPriority(app, self.one(0, 1, 5)),
                applications.SetDeadline(app, self.world.now + self.one(0, MINUTE, HOUR)),
            )
        )

    @move(25)
    def end_container(self):
        container = self.container()
        agent = self.world.agents[container.node]
        saving = {"results": self.results()} | self.some(0.2, wait_for_results=[True])
        status = self.one(0, 0, 0, 0, 1, -104, -101, -100)
        agent.end(container.id, status, **saving if "store" in agent.offer.features else {})

    def results(self):
        state = self.one(*(state for state in ResultsState if state not in ("LOST", "REMOVED")))
        return Results(state, self.one("", "A note."), size_bytes=1024 * (state in STORED_STATES))

    @move(4)
    def report_results(self):
        agent, store = self.agent(), self.world.cluster.finished_store
        ended = [each.id for each in store.unarchived[-30:] if isinstance(each, Container)]
        reported = {self.one(*agent.node.unsaved, *ended): self.results() for _ in range(3)}
        self.world.send(ReportResults(agent.name, agent.offer.instance, reported), agent.caller)

    @move(1)
    def remove_results(self):
        world = self.world
        app = self.one(*world.cluster.finished_store.recent_applications()[-5:])
        world.engine.record(remove_results(world.cluster, app, "Gone.", expired=self.sometimes(0.5)), world.now)

    @move(6)
    def resize(self):
        container = self.container()
        if self.sometimes(0.2):
            self.world.agents[container.node].memory_mb[container.id] = 1500
        vcores = self.one(0, 1) if self.sometimes(0.1) else container.resource.vcores
        target = size(self.one("1G", "2G", "4G"), vcores, gpus=container.resource.gpus)
        self.world.send(ResizeContainer(container.id, target, **self.some(0.2, version=[0, 1], force=[True])))

    @move(9)
    def place_asks(self):
        job, key = self.master(), self.one("small", "large")
        wishes = self.some(0.2, gang=[True], priority=[1], hosts=[("n1",), ("n2.test", "n3")], racks=[("/r2",)])
        wishes |= self.some(0.15, relax_locality=[False], labels=[("ssd",)])
        demand = Demand(resource=size(self.one("1G", "2G", "5G"), self.one(1, 2)), **wishes)
        asks = (masters.AskUpdate(key, demand, self.one(2, 0, 1, 4, 9)),)
        self.world.send(masters.PlaceAsks(asks, **self.some(0.15, blacklist=[(), ("n1",), ("/r1",)])), job.master)

    @move(6)
    def launch(self):
        job = self.master()
        for container in list(self.world.cluster.applications[job.id].containers.values()):
            if container.phase is GRANTED and container.purpose is Purpose.WORKER:
                self.world.send(masters.LaunchContainer(container.id, WORK), job.master)

    @move(5)
    def send_master_command(self):
        job = self.master()
        container_id = self.one(*(each.container_id for each in job.all_containers), "container_1_1_1_1")
        command = self.one(
            masters.ReleaseContainer(container_id, self.one(False, True)),
            masters.ReportProgress(self.one(0.01, 0.5, 1)),
            masters.SaveCheckpoint(self.one("digest", "another")),
            masters.FinishApplication(),
        )
        self.world.query(GetChanges(0), job.master)
        self.world.send(command, job.master)

    @move(1)
    def silence_master(self):
        world = self.world
        world.engine.record(
            heartbeat_expired(world.cluster, self.master().current_attempt_id, HOUR, world.now), world.now
        )

    def booking(self):
        start = self.world.now - MIDNIGHT + self.one(0, 5, 30, 120) * SECOND
        return self.one(2, 1, 4), f"{start // SECOND + 1}s", self.one("1m", "20s", "5m"), self.one("1G", "2G")

    @move(3)
    def reserve(self):
        self.world.reserve(*self.booking(), **self.some(0.2, period_ms=[10 * MINUTE]))

    @move(2)
    def change_reservation(self):
        reservation_id = self.one(*self.world.cluster.reservations)
        update = reservations.UpdateReservation(reservation_id, self.world.booking(*self.booking()))
        self.world.send(self.one(update, reservations.DeleteReservation(reservation_id)), self.person())

    @move(1.5)
    def add_schedule(self):
        tokens_of_alice = (token.caller() for token in self.world.cluster.tokens.values())
        Schedules(self.world).add(
            self.one("a", "b"),
            self.one("*/1 * * * *", "*/2 * * * *", "*/5 * * * *"),
            overlap=self.one(*Overlap),
            replace=self.sometimes(0.7),
            caller=self.one(self.person(), *tokens_of_alice),
            queue=self.one(*LEAVES),
            **self.some(0.3, within=["10s", "2m"], memory=["6G"], time_limit=["30s"], tasks=[3]),
        )

    @move(1.5)
    def change_schedule(self):
        world, caller = self.world, self.one(ADMIN, self.person())
        schedules, name = Schedules(world), self.one(*world.cluster.schedules)
        resume = partial(schedules.resume, name, caller)
        self.one(
            partial(schedules.run, name, self.one("once", "twice", f"at {world.now}"), caller),
            resume,
            resume,
            partial(world.send, PauseSchedule(name), caller),
            partial(world.send, RemoveSchedule(name), caller),
        )()

    @move(6)
    def decide_occurrences(self):
        """Time passes in other moves with nobody deciding them, as it does in an outage."""
        world, schedules = self.world, Schedules(self.world)
        schedules.decide_due()
        for each in world.query(ListSchedules()):
            world.query(ExplainSchedule(each.schedule_id))

    @move(2)
    def handle_token(self):
        fresh, old = f"token{self.world.cluster.position}", self.one(*self.world.cluster.tokens, "unknown")
        command = self.one(
            tokens.IssueToken(fresh, Grant(name="alice", life_ms=self.one(MINUTE, None))),
            tokens.IssueDelegationToken(fresh, "bob"),
            tokens.RenewToken(old),
            tokens.CancelToken(old),
        )
        self.world.send(command, self.one(ADMIN, BOB, replace(ALICE, token_id=old)))

    @move(18)
    def wait(self):
        self.world.settle()
        self.world.wait(self.one(SECOND, 1, 300, 6 * SECOND, 16 * SECOND, 40 * SECOND, 3 * MINUTE))

    @move(1)
    def stall(self):
        """The leader was paused, so several deadlines are overdue at once."""
        self.world.now += self.one(20 * SECOND, 11 * MINUTE)

    @move(0.3)
    def restart(self):
        self.world.restart()

    @move(1)
    def run_queries(self):
        world, caller = self.world, self.one(ADMIN, BOB)
        for query in (
            GetClusterMetrics(),
            ListNodes(),
            ListQueues(),
            GetFairness(),
            ListReservations(ended=True),
            ListPlans(buckets=9),
        ):
            world.query(query, caller)
        world.query(GetPoolMetadata("lab"))
        for app in world.query(application_reports.ListApplications(limit=5), caller):
            for query in Explain, GetDependencies, ListContainers, application_reports.ListAttempts:
                world.query(query(app.application_id))
