from collections import Counter
from itertools import pairwise

import pytest

from clew.adapters.api_contract.history import MeanUse, UsageReport
from clew.core.access.acl import Acl
from clew.core.applications.commands import MoveApplication
from clew.core.errors import InvalidRequestError
from clew.core.nodes.protocol import ContainerStatus
from clew.core.values.units import MINUTE, SECOND
from tests.adapters.history.logs import random_world
from tests.core.world import ALICE, BOB, MIDNIGHT

pytestmark = pytest.mark.usefixtures("miniature")


def vcore_seconds(reports):
    return {each.key: each.vcore_seconds for each in reports if each.vcore_seconds}


def test_field_case_3_usage_is_split_between_the_queues_at_the_instant_of_the_move(world, recording):
    world.configure({"adhoc": {}, "prod": {}})
    world.add_node("4G", 4)
    job = world.run(queue="adhoc", tasks=6)
    world.wait("100s")
    world.do(MoveApplication(job.id, "prod"), ALICE)
    world.wait("10s")
    world.restart()
    assert vcore_seconds(recording.seen_by().get_usage("queue")) == {"root.adhoc": 400, "root.prod": 40}

    world.wait("40s")
    job.kill()
    world.wait("1h")

    cluster = recording.seen_by()
    assert vcore_seconds(cluster.get_usage("queue")) == {"root.adhoc": 400, "root.prod": 200}
    assert vcore_seconds(cluster.get_usage("queue", since=MIDNIGHT + 100 * SECOND)) == {"root.prod": 200}
    assert vcore_seconds(cluster.get_usage()) == {"alice": 600}


def test_field_case_4_a_shrunk_container_is_charged_800_gb_seconds(world, recording):
    world.add_node("8G")
    a, b = world.run("6G"), world.run("4G", caller=BOB)
    world.wait("100s")
    world.resize(a.container, "2G")
    world.resize(a.container, "2G")
    world.wait("100s")
    a.finish()
    b.finish()

    assert recording.seen_by().get_usage("app") == [
        UsageReport(a.id, 200, 800 * 1024),
        UsageReport(b.id, 100, 400 * 1024),
    ]
    assert [each for each in recording.seen_by().audit(a.id).lines if "was resized to 2 GiB" in each.sentence][1:] == []


def test_gpus_are_counted_and_nothing_is_rounded(world, recording):
    world.add_node(gpus=2)
    world.run("1M", gpus=2)
    world.wait(1501)

    assert recording.seen_by().get_usage() == [UsageReport("alice", 1.501, 1.501, {"gpus": 3.002})]


@pytest.mark.parametrize("seed", range(2))
def test_any_window_agrees_with_watching_the_queues_and_applications(record, seed):
    recording = record(world := random_world(seed))
    replica, watched = world.replay(position=0), []
    for value in world.log:
        replica.feed([value])
        apps = replica.cluster.applications.values()
        watched.append((replica.cluster.time, [(app.user, app.queue, app.id, app.used.vcores) for app in apps]))
    span = world.now - MIDNIGHT

    for since, until in (MIDNIGHT, world.now), (MIDNIGHT + span // 3, MIDNIGHT + span // 2):
        expected = {by: Counter() for by in ("user", "queue", "app")}
        for (start, apps), (end, _) in zip(watched, [*watched[1:], (world.now, None)], strict=True):
            for *keys, vcores in apps:
                for sums, key in zip(expected.values(), keys, strict=True):
                    sums[key] += vcores * max(min(end, until) - max(start, since), 0)
        for by, sums in expected.items():
            due = {key: total / SECOND for key, total in (+sums).items()}
            assert vcore_seconds(recording.seen_by().get_usage(by, since=since, until=until)) == due != {}
            assert vcore_seconds(recording.seen_by(time=until).get_usage(by, since=since)) == due
        chart = recording.seen_by().get_use_over_time(since=since, until=until, buckets=9)
        widths = [end - start for start, end in zip(chart.times, chart.times[1:], strict=False)]
        areas = {
            q: sum(use.vcores * width for use, width in zip(uses, widths, strict=True))
            for q, uses in chart.queues.items()
        }
        assert +Counter(areas) == pytest.approx(dict(+expected["queue"]))


def test_use_over_time_has_the_queues_the_capacity_and_the_backlog(world, recording):
    world.add_node("2G", 2)
    world.wait("30s")
    job = world.run(tasks=3)
    world.wait("90s")
    job.kill()
    world.wait("1m")

    chart = recording.seen_by(BOB).get_use_over_time(buckets=3)

    assert chart.times == [MIDNIGHT + minutes * MINUTE for minutes in range(4)]
    assert chart.queues == {"root.default": [MeanUse(1, 1024), MeanUse(2, 2048), MeanUse(0, 0)]}
    assert ([use.vcores for use in chart.capacity], [use.vcores for use in chart.waiting]) == ([2, 2, 2], [0.5, 1, 0])


def test_a_user_is_told_of_every_queue_and_of_the_applications_that_they_may_view(world, recording):
    world.add_node("16G", 16)
    for still_running in [False] * 5 + [True]:
        jobs = [world.run(), world.run(vcores=2, view_acl=Acl(groups=("vision",))), world.run(vcores=4, caller=BOB)]
        world.wait("1s")
        for job in () if still_running else jobs:
            job.finish()

    assert vcore_seconds(recording.seen_by(BOB).get_usage("queue")) == {"root.default": 42}
    assert vcore_seconds(recording.seen_by(BOB).get_usage("user")) == {"bob": 24, "alice": 12}
    assert vcore_seconds(recording.seen_by(ALICE).get_usage("user")) == {"alice": 18}
    assert len(recording.seen_by(BOB).get_usage("app")) == 12


def end_measured(world, container, **measured):
    status = ContainerStatus(container_id=container.container_id, started=True, exit_status=0, **measured)
    world.agents[container.assigned_node].report(status)
    world.settle()


def test_by_several_keys_an_application_counts_in_full_under_each_of_its_tags(world, recording):
    world.configure({"adhoc": {}, "prod": {}})
    world.add_node("16G", 16)
    for still_running in [False] * 9 + [True]:
        jobs = [
            world.run(queue="adhoc", tags=("vision", "Q3", "q3")),
            world.run(vcores=2, queue="adhoc", tags=("q3",)),
            world.run(vcores=4, queue="prod", tags=("q3",), caller=BOB),
            world.run(vcores=8, queue="prod"),
        ]
        world.wait("1s")
        for job in () if still_running else jobs:
            job.finish()

    assert [(each.keys, each.vcore_seconds) for each in recording.seen_by().get_usage("queue,user,tag")] == [
        (("root.prod", "alice", ""), 80),
        (("root.prod", "bob", "q3"), 40),
        (("root.adhoc", "alice", "q3"), 30),
        (("root.adhoc", "alice", "vision"), 10),
    ]
    assert vcore_seconds(recording.seen_by().get_usage("tag")) == {"": 80, "q3": 70, "vision": 10}
    assert vcore_seconds(recording.seen_by(BOB).get_usage(["tag", "queue"])) == {"q3,root.prod": 40}


def test_use_is_reported_with_what_the_measured_containers_held(world, recording):
    world.add_node("16G", 16)
    for _ in range(10):
        both, only_memory, neither = world.run("2G", 2, tasks=3).containers
        world.wait("10s")
        end_measured(world, both, cpu_ms=5_000, peak_memory_mb=512)
        end_measured(world, only_memory, peak_memory_mb=1024)
        end_measured(world, neither)
    world.run("2G", 2)
    world.wait("100s")

    assert recording.seen_by().get_usage() == [UsageReport("alice", 800, 800 * 1024, {}, 50, 200, 153_600, 409_600)]
    assert recording.seen_by().get_usage(until=MIDNIGHT + 5 * SECOND) == [
        UsageReport("alice", 30, 30 * 1024, {}, 2.5, 10, 7_680, 20_480)
    ]


def test_a_peak_does_not_count_beyond_the_size_that_a_container_was_shrunk_to(world, recording):
    world.add_node("8G")
    job = world.run("6G")
    world.wait("1s")
    world.resize(job.container, "2G")
    world.wait("1s")
    end_measured(world, job.container, peak_memory_mb=5 * 1024)

    assert recording.seen_by().get_usage()[0].peak_memory_mb_seconds == 7 * 1024


def test_a_window_must_end_after_it_begins(recording):
    with pytest.raises(InvalidRequestError, match="ends before it begins"):
        recording.seen_by().get_usage(since=2, until=1)
    assert recording.seen_by().get_usage(since=2 * MIDNIGHT) == []
    assert recording.seen_by().get_use_over_time(since=2 * MIDNIGHT).queues == {}


@pytest.mark.parametrize("buckets", [1, 7, 240])
def test_the_peak_of_waiting_work_does_not_depend_on_the_buckets(world, recording, buckets):
    world.add_node("2G", 2)
    world.run(tasks=5)
    world.wait("1h")
    burst = world.run("512M", tasks=35)
    world.wait("2s")
    burst.kill()
    world.wait("5h")
    cluster = recording.seen_by(BOB)

    peak = cluster.get_waiting_peak(buckets=buckets)

    assert (peak.amount, peak.time) == (38, MIDNIGHT + 60 * MINUTE)
    during = [start < peak.time + 2 * SECOND and end > peak.time for start, end in pairwise(peak.times)]
    assert peak.amounts == [38 if overlaps else 3 for overlaps in during]
    assert peak.times == cluster.get_use_over_time(buckets=buckets).times
    assert cluster.get_waiting_peak("memory_mb", buckets=buckets).amount == 3 * 1024 + 35 * 512


def test_the_peak_is_that_of_the_window_and_includes_its_last_instant(world, recording):
    first = world.run(tasks=9)
    world.wait("1m")
    first.kill()
    world.wait("1m")
    world.run(tasks=4)

    def peak(at=None, **window):
        found = recording.seen_by(**at or {}).get_waiting_peak(**window)
        return found.amount, found.time - MIDNIGHT

    assert peak(since=MIDNIGHT + SECOND) == (9, SECOND)
    assert peak(since=MIDNIGHT + MINUTE) == peak(since=world.now) == (4, 2 * MINUTE)
    assert peak({"time": world.now - 1}, since=MIDNIGHT + MINUTE) == (0, MINUTE)
    assert peak(since=world.now + 1)[0] == 0
    with pytest.raises(InvalidRequestError, match='no "gpus"'):
        peak(resource="gpus")
