import pytest

from clew.core.applications.commands import KillApplication, MoveApplication
from clew.core.applications.spec import Kind
from clew.core.decisions.refusals import RefusalBudget
from clew.core.errors import AccessDeniedError, ApplicationNotFoundError, NotFoundError
from clew.core.nodes.commands import DrainNode
from clew.core.queues.config import PlanSettings
from clew.core.reservations.commands import DeleteReservation
from clew.core.values.units import MINUTE
from tests.adapters.history.logs import sentences
from tests.core.world import ALICE, BOB, MIDNIGHT, bound


def waits(recording, job, **at):
    return [line.sentence for line in recording.seen_by(**at).audit(job.id).lines if line.type == "Waited"]


def test_field_case_1_both_reasons_for_waiting_can_be_looked_up_afterwards(world, recording):
    world.configure({"default": {"max_master_share": 0.1}})
    a = world.run("2G", kind=Kind.MASTER)
    world.wait("1m")
    world.add_node("20G", 20)
    b = world.run("2G", kind=Kind.MASTER)
    world.wait("1m")
    a.kill()
    b.kill()

    assert waits(recording, a) == ["Its master waited: there were no nodes in service."]
    assert waits(recording, b) == [
        "Its master waited: masters in root.default could use 2 GiB, had 2 GiB in use, and this needed 2 GiB."
    ]
    assert any("That was 1m after it was asked for." in each for each in sentences(recording.seen_by().audit(b.id)))
    then = [recording.seen_by(time=MIDNIGHT + time).explain(job.id) for job, time in ((a, 1), (b, MINUTE + 1))]
    assert [[reason.code for reason in each.reasons] for each in then] == [["no_nodes"], ["master_share"]]


def test_a_wait_for_a_nodes_limit_on_containers_is_not_called_a_lack_of_room(world, recording):
    world.add_node("1G")
    tiny, large = world.run("1M", vcores=0, tasks=21), world.run("1G", vcores=0)
    world.wait("1m")
    large.kill()

    assert waits(recording, tiny) == [
        "1 task waited: the nodes that had the memory took no more containers with no vcores."
    ]
    assert waits(recording, large) == [
        "1 task waited: the nodes had no room for 1 GiB, and the nearest was short by 20 MiB of memory."
    ]


def test_a_wait_whose_reason_changes_is_told_once_for_each(world, recording):
    job = world.run("4G")
    world.wait("1h")
    world.add_node("2G")
    world.wait("1h")
    world.configure({"default": {"max": bound("3G")}})
    world.add_node("8G")
    world.wait("30d")
    job.kill()

    assert waits(recording, job) == [
        "1 task waited: there were no nodes in service.",
        "1 task waited: the nodes were too small for 4 GiB, 1 vcore, even if empty.",
        "1 task waited: root.default could use 3 GiB, had 0 MiB in use, and this needed 4 GiB.",
    ]
    assert len(waits(recording, job, time=MIDNIGHT + 61 * MINUTE)) == 2


def test_why_says_what_a_finished_job_waited_for_and_how_long(world, recording):
    world.do(DrainNode(world.add_node("24G", 2, name="big").name))
    job = world.run(tasks=3)
    world.wait("1m")
    world.add_node("24G", 2)
    world.wait("2m")
    job.finish()
    job.finish()

    explanation = recording.seen_by().explain(job.id)

    assert (explanation.reasons, [each.code for each in explanation.waits]) == ([], ["no_nodes", "no_room"])
    assert explanation.summary.endswith("It waited 1m for its first container.")
    assert [each.message for each in explanation.waits] == [
        "3 tasks waited: there were no nodes in service. It would have fit on big (drained).",
        "1 task waited: the nodes had no room for 1 GiB, 1 vcore, and the nearest was short by 1 vcore. "
        "It would have fit on big (drained). The wait lasted 3m.",
    ]
    assert recording.seen_by(time=MIDNIGHT + 1).explain(job.id).waits == []


def test_a_job_that_started_at_once_waited_for_nothing(world, recording):
    world.add_node()
    job = world.run()
    job.finish()

    assert recording.seen_by().explain(job.id).waits == []


def test_the_one_that_lost_a_race_for_room_is_said_to_have_waited(world, recording):
    world.add_node("1G")
    first, second = (world.send(world.submission(), ALICE) for _ in range(2))
    world.settle()
    world.wait("1s")
    world.add_node("1G")

    stories = [" ".join(sentences(recording.seen_by().audit(each))) for each in (first, second)]
    assert ["the nodes had no room" in story for story in stories] == [False, True]


def test_field_case_3_history_shows_who_moved_it_and_when(world, recording):
    world.configure({"adhoc": {}, "prod": {}})
    job = world.run(queue="adhoc")
    world.wait("1m")
    world.do(MoveApplication(job.id, "prod"), ALICE)
    world.restart()

    for subject in job.id, "adhoc", "root.prod":
        [move] = [line for line in recording.seen_by().audit(subject).lines if line.type == "ApplicationMoved"]
        assert (move.time, move.sentence) == (MIDNIGHT + MINUTE, f"alice moved {job.id} from root.adhoc to root.prod.")


def test_a_preemption_is_in_the_stories_of_the_victim_and_of_the_claimant(world, recording):
    world.configure({"default": {}, "prod": {"min": bound("1G", vcores=1), "preempt_for_min_after_ms": 1000}})
    world.add_node("1G", 1)
    victim = world.run()
    container = victim.container.container_id
    claimant = world.run(queue="prod", caller=BOB)
    world.wait("5m")

    for subject in victim.id, container, claimant.id:
        story = " ".join(sentences(recording.seen_by().audit(subject)))
        assert f"{container} was to be preempted for {claimant.id}" in story
    story = sentences(recording.seen_by().audit(container))
    assert all(container in each for each in story) and "status -102 (PREEMPTED)" in story[-1]


def test_a_denial_is_on_record_for_the_owner_to_see(world, recording):
    job = world.run()
    with pytest.raises(AccessDeniedError) as denial:
        world.do(KillApplication(job.id), BOB)
    refusal = RefusalBudget().event(job.id, "KillApplication", denial.value, "bob", world.now)
    world.engine.record([refusal], world.now, "bob")
    world.do(KillApplication(job.id, "No longer\nneeded."), ALICE)

    story = sentences(recording.seen_by(ALICE).audit(job.id))

    assert story[-3].startswith(f"bob was denied KillApplication on {job.id}: bob may not change")
    assert story[-1].startswith(f"alice killed {job.id}.") and "No longer needed." in story[-1]
    with pytest.raises(AccessDeniedError):
        recording.seen_by(BOB).audit(job.id)


def test_a_busy_node_keeps_its_own_story(world, recording):
    world.add_node()
    for _ in range(30):
        world.run().finish()
    world.do(DrainNode("node1"))

    story, public = (sentences(recording.seen_by(*who).audit("node1", limit=10)) for who in ((), (BOB,)))

    assert public == ["node1 registered with 8 GiB, 8 vcores.", "admin began to drain node1.", "node1 was drained."]
    assert [story[0], *story[-2:]] == public and len(story) == 23


def test_a_queue_that_is_gone_has_the_story_of_its_settings(world, recording):
    world.configure({"default": {}, "old": {"weight": 2}})
    world.configure({"default": {"weight": 5}, "old": {"weight": 3}})
    world.configure({"default": {}})

    for name in "root.old", "old":
        assert sentences(recording.seen_by().audit(name)) == [
            "admin added root.old: weight = 2.",
            "admin changed root.old: weight from 2 to 3.",
            "admin removed root.old.",
        ]


def test_a_reservation_has_a_story(world, recording):
    world.configure({"prod": {"plan": PlanSettings(), "min": bound("8G", vcores=8)}})
    world.add_node()
    reservation = world.reserve(2, "1h", "1h")
    world.wait("90m")
    world.do(DeleteReservation(reservation), ALICE)

    assert sentences(recording.seen_by().audit(reservation)) == [
        f"alice booked {reservation} in root.prod: 2 GiB, 2 vcores from 2024-10-04T01:00:00Z to 2024-10-04T02:00:00Z.",
        f"{reservation} began to hold 2 GiB, 2 vcores.",
        f"alice deleted {reservation}.",
    ]


@pytest.mark.usefixtures("miniature")
def test_a_long_story_loses_its_middle_and_says_so(world, recording):
    world.add_node()
    job = world.run(tasks=20)
    while job.containers:
        job.finish()
    every = [event.position for event in recording.seen_by().events(subject=job.id)]

    for limit in 11, len(every) - 1, len(every), len(every) + 1:
        story = recording.seen_by().audit(job.id, limit)
        told = [line.position for line in story.lines if line.type != "Waited"]
        assert told == sorted({*every[: limit // 2], *every[limit // 2 - limit :]})
        assert story.omitted == len(every) - len(told)


def test_what_never_existed_has_no_story(world, recording):
    world.add_node()

    with pytest.raises(ApplicationNotFoundError):
        recording.seen_by().audit("application_1_0001")
    with pytest.raises(NotFoundError, match='Did you mean "node1"'):
        recording.seen_by().audit("nod1")
