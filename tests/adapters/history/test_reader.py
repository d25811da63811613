"""The past is what the present once was, whatever the caches hold."""

import random
import shutil
import sqlite3
from contextlib import closing
from functools import partial

import pytest
from msgspec.structs import replace

from clew.adapters.api_contract.history import (
    GetAudit,
    GetLogSpan,
    GetUsage,
    GetUseOverTime,
    GetWaitingPeak,
    ListEvents,
    UsageKey,
    VerifyLog,
)
from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.history import snapshots, stamps
from clew.adapters.history.archive import LongSearchError
from clew.adapters.history.database import CacheError
from clew.adapters.history.snapshots import Snapshots
from clew.adapters.history.stamps import CacheStamp
from clew.core.applications.commands import KillApplication
from clew.core.applications.lifecycle import ApplicationState, FinalStatus
from clew.core.applications.reports import ListApplications, ListAttempts
from clew.core.containers.reports import ListContainers
from clew.core.errors import InvalidRequestError
from clew.core.nodes.reports import ListNodes
from clew.core.queries.base import QueryContext
from clew.core.queries.status import GetClusterMetrics
from clew.core.queues.fairness_reports import GetFairness
from clew.core.queues.reports import ListQueues
from clew.core.reservations.plan_reports import ListPlans
from clew.core.reservations.reports import ListReservations
from clew.core.scheduling.why import Explain
from clew.core.state.volatile import VolatileState
from clew.core.values.units import MINUTE, SECOND
from tests.adapters.history.logs import Recording, random_world
from tests.core.world import ADMIN, BOB, MIDNIGHT

pytestmark = pytest.mark.usefixtures("miniature")
OF_THE_CLUSTER = [GetClusterMetrics(), ListNodes(), ListQueues(), GetFairness(), ListReservations(ended=True)]
OF_THE_CLUSTER += [ListReservations(dropped=True), ListPlans(buckets=9)]


def every_answer(ask):
    apps = ask(ListApplications())
    kinds = Explain, ListContainers, ListAttempts
    return [apps, *map(ask, OF_THE_CLUSTER), *(ask(kind(app.application_id)) for app in apps[::3] for kind in kinds)]


def whole_history(recording):
    apps = recording.ask(ListApplications())
    subjects = [*(app.application_id for app in apps), "root", *recording.world.cluster.nodes]
    requests = [
        *map(GetAudit, subjects),
        *map(GetUsage, UsageKey),
        GetUseOverTime(buckets=7),
        GetWaitingPeak(),
        GetLogSpan(),
    ]
    return every_answer(recording.ask), list(recording.seen_by().events()), [recording.ask(each) for each in requests]


@pytest.mark.parametrize("seed", range(2))
def test_a_past_query_equals_what_the_live_query_said_then(record, seed):
    said, chance = {}, random.Random(seed)

    def note(world):
        if chance.random() < 0.15:
            view = QueryContext(world.cluster, ADMIN, world.cluster.time, VolatileState())
            said[world.cluster.position] = every_answer(lambda query: query.answer(view))

    recording = record(random_world(seed, after_each=note))

    def ask_at(position, query):
        """A finished job's `waits` come from the index, so the state alone did not say them."""
        answer = recording.ask(query, at=AsOf(position))
        return replace(answer, waits=[]) if isinstance(query, Explain) else answer

    assert len(said) > 15
    for position in chance.sample(list(said), len(said)):
        assert every_answer(partial(ask_at, position)) == said[position]
    assert len(recording.caches.snapshots.on_disk()) > 1


@pytest.mark.parametrize("seed", range(3, 5))
def test_deleting_the_caches_changes_no_answer(tmp_path, seed):
    recordings, chance = [], random.Random(seed)

    def come_and_go(world):
        """The caches are built in pieces, by readers that each know only what the last one left."""
        recordings[:] = recordings or [Recording(world, tmp_path)]
        if chance.random() < 0.1:
            recordings[0].reopen()
            recordings[0].ask(GetLogSpan())

    random_world(seed, after_each=come_and_go)
    with closing(recordings[0]) as recording:
        before = whole_history(recording)
        assert recording.ask(VerifyLog()).problems == []

        shutil.rmtree(recording.caches.folder)
        assert whole_history(recording) == before
        recording.reopen()
        assert whole_history(recording) == before


def test_two_readers_may_fill_the_same_caches_by_turns(record, tmp_path):
    one = record(random_world(6))
    one.write()
    with closing(Recording(one.world, tmp_path)) as other:
        for turn, position in enumerate(range(50, len(one.world.log), 70)):
            (one, other)[turn % 2].reader.ask(GetLogSpan(), ADMIN, AsOf(position))
    shared = whole_history(one)
    assert one.ask(VerifyLog()).problems == []

    one.caches.clear()
    one.reopen()
    assert whole_history(one) == shared


@pytest.mark.parametrize("pattern", ["history.db", "index.db", "*.snapshot"])
@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(b"junk" * 2000)])
def test_a_lost_or_ruined_cache_is_built_again(record, pattern, harm):
    recording = record(random_world(7, steps=100))
    before = whole_history(recording)
    recording.reopen()

    assert len([harm(path) for path in recording.caches.folder.glob(pattern)]) > 0

    assert whole_history(recording) == before


def test_caches_of_another_history_at_the_same_url_are_not_believed(record, tmp_path):
    first = record(random_world(8, steps=100))
    whole_history(first)
    first.close()
    for path in tmp_path.glob("events.db*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()

    second = record(random_world(9, steps=100))
    answers = whole_history(second)

    second.caches.clear()
    second.reopen()
    assert whole_history(second) == answers


def test_caches_of_another_version_are_not_believed(record, monkeypatch):
    recording = record(random_world(8, steps=100))
    before = whole_history(recording)
    recording.reopen()
    with closing(sqlite3.connect(recording.caches.archive_path)) as db, db:
        assert db.execute("DELETE FROM applications").rowcount

    monkeypatch.setattr("clew.adapters.history.caches.ARCHIVE_VERSION", stamps.ARCHIVE_VERSION + 1)

    assert whole_history(recording) == before


def test_the_archive_filters_and_pages_as_memory_does(record):
    recording = record(world := random_world(10, steps=400))
    apps = world.query(ListApplications())
    middle = apps[len(apps) // 2]
    filters = [
        {"states": (ApplicationState.KILLED, ApplicationState.RUNNING)},
        {"final_statuses": (FinalStatus.FAILED,)},
        {"types": ("yarn",)},
        {"users": ("bob",)},
        {"queues": ("lab",)},
        {"node": "n2"},
        {"search": "_001"},
        {"since": middle.start_time},
        {"until": middle.start_time},
        {"before": middle.application_id, "limit": 5},
    ]

    for chosen in filters:
        query = ListApplications(**chosen)
        in_memory = [app.application_id for app in world.query(query, BOB)]
        assert [app.application_id for app in recording.ask(query, BOB)] == in_memory != [], chosen
    assert len(recording.reader.view(None, ADMIN).cluster.finished_store.unarchived) < 20


def test_a_long_search_gives_up_only_when_told_to(world, recording, monkeypatch):
    monkeypatch.setattr("clew.adapters.history.archive._STEPS_PER_TIMEOUT_CHECK", 1)
    for _ in range(10):
        world.run().kill()
    recording.write()
    view, query = recording.reader.view(None, ADMIN), ListApplications(search="none")
    assert query.answer(view) == []

    view.cluster.finished_store.archive.search_timeout = 1e-9
    with pytest.raises(LongSearchError):
        query.answer(view)


def test_a_time_means_the_last_whole_decision_up_to_it(world, recording):
    world.add_node()
    world.wait("1m")
    job = world.run(tasks=2, gang=True)
    world.wait("1m")
    granted = next(event.position for event in recording.seen_by().events(types="ContainerGranted"))

    assert recording.seen_by(time=MIDNIGHT - 1).get_node_reports() == []
    assert recording.seen_by(time=MIDNIGHT + MINUTE - 1).get_applications() == []
    assert recording.seen_by(time=MIDNIGHT + 90 * SECOND).get_application_report(job.id).usage.vcore_seconds == 60
    assert recording.seen_by(position=granted).get_containers(job.id) == []


def test_what_cannot_be_asked_of_the_past(world, recording):
    with pytest.raises(InvalidRequestError, match="ends at position 2, so it has no 3"):
        recording.ask(ListNodes(), at=AsOf(3))
    with pytest.raises(InvalidRequestError, match="ends at position 2, so it has no 3"):
        recording.ask(ListEvents(), at=AsOf(3))
    with pytest.raises(InvalidRequestError, match="Only a query"):
        recording.ask(KillApplication("application_1_0001"))


def test_going_back_a_little_replays_a_little(world, recording, monkeypatch):
    world.add_node()
    while len(world.log) < 1000:
        world.run().finish()
    recording.ask(ListNodes(), at=AsOf(len(world.log)))
    starts, reader = [], recording.log.reader
    monkeypatch.setattr(recording.log, "reader", lambda after: starts.append(after) or reader(after))

    for position in range(len(world.log) - 50, 200, -50):
        starts.clear()
        recording.ask(ListNodes(), at=AsOf(position))
        assert position - starts[-1] < 150
        starts.clear()
        recording.ask(ListQueues(), at=AsOf(position))
        assert starts == []


def test_a_folder_that_cannot_be_written_is_named(recording):
    recording.caches.folder.parent.write_text("in the way")

    with pytest.raises(CacheError, match=r"history\.db cannot be used.*set CLEW_HOME"):
        recording.ask(ListNodes())


def test_old_snapshots_are_thinned_and_large_ones_the_most(tmp_path):
    small, large = Snapshots(tmp_path / "small"), Snapshots(tmp_path / "large")
    for position in range(50, 1001, 50):
        small.write(CacheStamp("", position=position), 0, b"{}")
        large.write(CacheStamp("", position=position), 0, random.Random(0).randbytes(290 * snapshots.BYTES_PER_EVENT))

    newest = [850, 900, 950, 1000]
    assert [mark.position for mark in small.on_disk()] == [*range(100, 801, 100), *newest]
    assert [mark.position for mark in large.on_disk()] == [300, 600, *newest]
