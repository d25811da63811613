"""One scenario in which every type of event occurs. Add a step here for each new type."""

from clew.core.access import commands as tokens
from clew.core.access.tokens import Grant
from clew.core.applications import commands as applications
from clew.core.applications.asks import TASKS_KEY
from clew.core.applications.events import CleaningOrdered, HoldEnded
from clew.core.applications.spec import Kind
from clew.core.applications.task_commands import KillTask
from clew.core.applications.warning_signal import WarningSignal
from clew.core.commands.restores import restore
from clew.core.commands.upgrades import RaiseFormatLevel
from clew.core.containers.events import GraceShortened
from clew.core.decisions.refusals import RefusalBudget
from clew.core.decisions.timers import heartbeat_expired
from clew.core.errors import AccessDeniedError
from clew.core.events.clock_steps import ClockStepped
from clew.core.events.leadership import LeaderResigned
from clew.core.masters import commands as masters
from clew.core.nodes import commands as nodes
from clew.core.queues.config import IfMissing, PlacementRule, PlanSettings, SharingConfig
from clew.core.queues.events import QueueConfigPart, QueuesConfigured
from clew.core.request_topic import events as producers
from clew.core.request_topic.commands import AcceptRequest
from clew.core.request_topic.state import Seal
from clew.core.reservations.commands import DeleteReservation, UpdateReservation
from clew.core.results.commands import ReportResults
from clew.core.results.decisions import remove_results
from clew.core.results.outcomes import Results, ResultsState
from clew.core.schedules.commands import PauseSchedule, RemoveSchedule
from clew.core.schedules.events import ScheduleReencrypted
from clew.core.values.units import HOUR, MINUTE, SECOND
from tests.adapters.history.logs import mark
from tests.core.schedules.leader import Schedules
from tests.core.world import ALICE, BOB, MIDNIGHT, NO_ACCOUNT, Job, World, bound


def world_of_every_event():
    world = World(format_level=1)
    prod = {"min": bound("4G", vcores=4), "plan": PlanSettings(), "preempt_for_min_after_ms": SECOND}
    rules = PlacementRule("{requested}", IfMissing.CREATE), PlacementRule("default")
    world.configure({"default": {}, "prod": prod}, placement=rules)
    world.add_node(gpus=1)
    world.run(name="before the upgrade").finish()
    world.do(RaiseFormatLevel())
    for chapter in (
        _tasks,
        _sweep,
        _pipeline,
        _results,
        _master,
        _resizes,
        _preemption,
        _reservations,
        _queues_in_parts,
        _nodes,
        _retries,
        _schedules,
        _tokens,
        _requests,
        _checkpoint,
        _clock,
        _restore,
    ):
        chapter(world)
        world.wait("1m")
        mark(world)
    return world


def _tasks(world):
    job = world.run(queue="lab", tasks=2, attempts=2, name="naïve", request_key="once")
    world.wait("10s")
    world.exit(job.container, 1, "It crashed.")
    world.do(applications.MoveApplication(job.id, "default"), ALICE)
    world.do(applications.SetPriority(job.id, 3), ALICE)
    world.do(applications.SetDeadline(job.id, world.now + HOUR), ALICE)
    world.wait("20s")
    job.finish()
    world.engine.record([CleaningOrdered(job.id)], world.now, "alice")
    agent = world.agents["node1"]
    agent.responsive = False
    raced = world.run(gpus=1, caller=BOB)
    orders = agent.orders()
    raced.kill()
    agent.report(*map(agent.execute, orders))
    agent.responsive = True
    world.settle()


def _sweep(world):
    job = world.run(array="1-5:2,10", max_parallel=2)
    world.exit(job.container, 1)
    world.do(KillTask(job.id, 10, "Not needed."), ALICE)
    job.finish()
    Job(world, world.do(world.rerunning(job.id, failed=True), ALICE)).finish()


def _pipeline(world):
    first = world.run()
    second = world.run(after=(first.id,))
    world.run(after_failure=(first.id,))
    first.finish()
    second.finish()


def _results(world):
    job = world.run()
    container, agent = job.container, world.agents[job.container.assigned_node]
    world.exit(container, results=Results(ResultsState.DELAYED, "The store does not answer."))
    saved = Results(ResultsState.SAVED, key="results.tar", size_bytes=4096, files=1, manifest_offset=2048)
    world.do(ReportResults(agent.name, agent.offer.instance, {container.container_id: saved}), agent.caller)
    world.engine.record(remove_results(world.cluster, world.cluster.application(job.id), "Expired."), world.now)


def _master(world):
    job = world.run_master(kind=Kind.MASTER)
    job.do(masters.PlaceAsks((), blacklist=("/r9",)))
    job.want(2)
    job.do(masters.ReportProgress(0.5))
    job.do(masters.SaveCheckpoint("digest"))
    world.wait("30s")
    job.do(masters.FinishApplication())
    job.finish()


def _resizes(world):
    job, other = world.run("4G"), world.run("4G")
    world.wait("10s")
    world.resize(job.container, "6G")
    world.resize(job.container, "4G")
    world.agents["node1"].memory_mb[job.container.container_id] = 1500
    world.resize(job.container, "1G")
    world.resize(job.container, "2G")
    world.wait("10s")
    job.finish()
    other.finish()


def _preemption(world):
    victim = world.run("8G")
    hasty = world.run(queue="prod", caller=BOB)
    world.wait("5s")
    hasty.kill()
    patient = world.run(queue="prod", caller=BOB)
    world.wait("1m")
    world.do(applications.MoveApplication(patient.id, "default"))
    victim.kill()
    patient.finish()
    full, large = world.run("8G"), world.run("8G", queue="prod")
    world.wait("2m")
    world.engine.record([HoldEnded(large.id, TASKS_KEY)], world.now)
    large.kill()
    full.kill()


def _reservations(world):
    def soon(minutes):
        return f"{(world.now - MIDNIGHT) // SECOND + 60 * minutes}s"

    kept, given_up = world.reserve(1, soon(1), "1m"), world.reserve(1, soon(5), "1m")
    world.do(UpdateReservation(kept, world.booking(2, soon(1), "1m")), ALICE)
    world.do(DeleteReservation(given_up), ALICE)
    world.wait("2d")
    world.reserve(1, soon(600), "1m")


def _nodes(world):
    agent = world.agents["node1"]
    for agent.problem in ("Its disk is full.", None):
        world.settle()
    job = world.run()
    world.do(nodes.DrainNode(agent.name, 20 * SECOND, "It gets a new disk."))
    world.wait("1m")
    job.kill()
    world.do(nodes.ResumeNode(agent.name))
    world.run()
    world.add_node(name="node1", instance="second")
    leaving, silent = world.add_node(name="node2"), world.add_node(name="node3")
    world.do(nodes.LeaveCluster(leaving.name, leaving.offer.instance), leaving.caller)
    world.engine.record(heartbeat_expired(world.cluster, silent.node.timer, MINUTE, world.now), world.now)


def _retries(world):
    world.do(nodes.RemoveNode(world.agents.pop("node2").name))
    faulty = world.add_node(vcores=64, name="node4")
    faulty.start_failure = lambda launch: NO_ACCOUNT
    jobs = [world.run(caller=caller) for caller in (ALICE, BOB, ALICE)]
    for _ in range(3):
        world.exit(jobs[0].container, -100)
    world.wait("5m")
    for job in jobs:
        job.kill()


def _queues_in_parts(world):
    config = world.cluster.queues.config
    part = QueueConfigPart(config.queues, config.placement, {})
    world.engine.record([part, QueuesConfigured(SharingConfig(queues=(), placement=()), parts=1)], world.now)
    world.settle()


def _schedules(world):
    schedules = Schedules(world)
    schedules.add("often", "* * * * *", memory="1T")
    schedules.wait("2m")
    schedules.add("often", "0 2 * * *", timezone="Europe/Berlin", replace=True)
    world.engine.record([ScheduleReencrypted("alice:often", "k", b"")], world.now)
    world.do(PauseSchedule("often", "It is broken."), ALICE)
    schedules.resume("often")
    schedules.jobs("often")[0].kill()
    world.do(RemoveSchedule("often"), ALICE)
    schedules.add("yearly", "@yearly")


def _tokens(world):
    for name in ("token_1", "token_2"):
        world.do(tokens.IssueToken(name, Grant(name="alice", life_ms=30 * SECOND)))
    world.do(tokens.RenewToken("token_1"))
    world.do(tokens.CancelToken("token_2"))
    refusal = RefusalBudget().event("token_1", "CancelToken", AccessDeniedError("It is alice's."), "bob", world.now)
    world.engine.record([refusal], world.now, "bob")


def _requests(world):
    seal, topic = Seal("token_1", "00ff", world.now), "fixture.requests"
    for event in (
        producers.RequestTopicOpened(topic, "topic-1", 0, None),
        producers.RequestAccepted("first", 0, "Kill", "alice", seal, "digest", None, None),
        producers.RequestRefused("second", 1, "Kill", "bob", None, "AccessDeniedError", "bob may not."),
        producers.RecordsRefused(topic, 2, 4, {"not Avro": 3}),
    ):
        world.engine.record([event], world.now)
    app = world.run()
    retry = producers.RequestAccepted("third", 5, "Submit", "alice", None, "digest", app.id, None)
    world.do(AcceptRequest(None, retry))


def _checkpoint(world):
    app = world.run(time_limit="1m", signal=WarningSignal("USR1", HOUR), kill_grace_ms=60_000)
    container_id = app.container.container_id
    world.send(applications.KillApplication(app.id))
    world.engine.record([GraceShortened(container_id, 1000, app.id)], world.now)
    world.settle()


def _clock(world):
    world.run(time_limit="1h")
    world.now += HOUR
    world.engine.record([ClockStepped(world.cluster.id, HOUR)], world.now)


def _restore(world):
    world.engine.record([LeaderResigned(world.cluster.id)], world.now)
    restore(world.engine, "the-restored-cluster", world.now, "admin")
