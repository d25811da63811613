"""`clew.follow` on a log, and on a history reader that stands where a server's would."""

import gc
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
from msgspec.structs import replace

import clew
import clew.events
from clew import Client, ConflictError, DamagedLogError, InvalidRequestError, LogError
from clew.adapters.api_contract.decisions import DecisionEvent, DecisionPage, ListDecisions
from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.bootstrap import follow
from clew.adapters.bootstrap.restore import restore_in_place
from clew.adapters.history import decision_cursor, decisions
from clew.adapters.history.replica import Replica
from clew.adapters.home import Home
from clew.adapters.log.sqlite.log import SqliteReader
from clew.adapters.serialization import from_json, to_json
from clew.core.access.acl import Acl
from clew.core.access.caller import Caller
from clew.core.applications.commands import KillApplication
from clew.core.containers.state import Container
from clew.core.errors import LogUnavailableError
from clew.core.events.base import Entry
from clew.core.events.catalog import EVENTS
from clew.core.queries.transitions import TransitionRecorder
from clew.core.queues.config import PlanSettings
from clew.core.state.cluster import Cluster
from tests.adapters.history.every_event import world_of_every_event
from tests.adapters.history.logs import random_world
from tests.adapters.server.test_wrong_logs import copy
from tests.core.world import ADMIN, ALICE, BOB, World, bound
from tools.long_log import write_long_log


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("CLEW_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def small_pages(miniature, monkeypatch):
    monkeypatch.setattr(decision_cursor, "BATCH_EVENTS", 20)
    monkeypatch.setattr(decisions, "BATCH_EVENTS", 20)
    monkeypatch.setattr(decisions, "KEPT_EVENTS", 60)


@pytest.fixture
def events_read(monkeypatch):
    """The size of each batch that any reader of a SQLite log has returned."""
    sizes, read = [], SqliteReader.read

    def counting(reader, wait=0):
        values = read(reader, wait)
        sizes.append(len(values))
        return values

    monkeypatch.setattr(SqliteReader, "read", counting)
    return sizes


class ReaderClient(Client):
    """Asks a recording's history reader, and passes each page through JSON."""

    def __init__(self, recording, caller=ADMIN):
        self.recording, self.caller = recording, caller

    def _ask(self, request):
        return from_json(to_json(self.recording.ask(request, self.caller)), DecisionPage)


@pytest.fixture(params=["log", "client"])
def source_of(request):
    def source(recording):
        recording.write()
        return recording.url if request.param == "log" else ReaderClient(recording)

    return source


def read(source, after=0):
    with clew.follow(source, after, timeout=0) as follower:
        return list(follower)


def expected(world):
    """The position, the events and the transitions of each decision, from a plain replay."""
    cluster, events = Cluster(), []
    recorder = TransitionRecorder(cluster)
    for entry in world.events():
        cluster.apply(entry.event, entry.time)
        events.append(entry.event)
        if entry.ends_decision:
            yield entry.position, events, recorder.take()
            events = []


def contents(found):
    return [(each.position, each.events, each.transitions) for each in found]


def busy_world(jobs=60):
    world = World()
    world.add_node()
    for _ in range(jobs):
        job = world.run()
        world.wait("1s")
        job.finish()
    return world


@pytest.mark.parametrize("seed", [None, 1])
def test_every_decision_comes_whole_with_typed_events_and_transitions(seed, record, source_of, small_pages):
    world = world_of_every_event() if seed is None else random_world(seed, 60)
    source = source_of(record(world))

    found = read(source)

    assert contents(found) == list(expected(world))
    assert [at for each in found for at in each.event_positions] == list(range(1, len(world.log) + 1))
    last = [entry for entry in world.events() if entry.ends_decision]
    assert [(d.time, d.epoch, d.actor, d.request_id) for d in found] == [
        (e.time, e.epoch, e.actor, e.request_id) for e in last
    ]
    for index in range(0, len(found), len(found) // 7):
        assert read(source, found[index].bookmark) == read(source, found[index].position) == found[index + 1 :]


def test_every_event_has_a_public_class_that_matches_it_alone():
    classes = [getattr(clew.events, name) for name in EVENTS]

    assert classes == list(EVENTS.values())
    assert [(one, other) for one in classes for other in classes if one is not other and issubclass(one, other)] == []


def test_importing_clew_loads_no_events():
    code = "import clew, sys; print(*(name for name in sys.modules if name.startswith('clew')))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["clew"]


def test_queries_are_as_of_their_decision_even_after_the_follower_has_moved_on(record, small_pages):
    recording = record(busy_world(20))
    recording.write()

    def answers(state):
        return state.get_cluster_metrics(), state.get_applications(), state.get_usage("app"), list(state.events())[-1]

    with clew.follow(recording.url, timeout=0) as follower:
        at_once = [(decision, answers(decision.state)) for decision in follower]
        for decision, answer in at_once[::-5]:
            assert answer == answers(decision.state) == answers(recording.seen_by(position=decision.position))
            assert answer[0].position == answer[3].position == decision.position

    with pytest.raises(InvalidRequestError, match=f"closed. Query with `clew.replay.URL, at={decision.position}.`"):
        decision.state.get_cluster_metrics()


def test_a_position_that_is_not_the_end_of_a_decision_is_refused(record, source_of):
    world = busy_world(1)
    source, end = source_of(record(world)), len(world.log)
    submitted = world.events(clew.events.ApplicationSubmitted)[0].position
    read(source)

    with pytest.raises(InvalidRequestError, match=f"middle of a decision.* pass {submitted - 1}, "):
        clew.follow(source, submitted)
    with pytest.raises(InvalidRequestError, match=f"ends at position {end}, so it has no {end + 1}"):
        clew.follow(source, end + 1)
    assert read(source, end) == []


@pytest.mark.parametrize("after", [-1, "", "yesterday", None, 1.5, True, 10**30, "1:x:y"])
def test_nonsense_for_a_position_is_refused(after):
    with pytest.raises(InvalidRequestError, match="neither a position nor a bookmark"):
        clew.follow("sqlite:///unread.db", after)


def test_nonsense_for_a_source_or_a_timeout_is_refused(tmp_path):
    for source in ("http://127.0.0.1:1", tmp_path, None):
        with pytest.raises(InvalidRequestError, match=r"a server by `Client\(URL\)`"):
            clew.follow(source)
    for timeout in (-1, float("nan")):
        with pytest.raises(InvalidRequestError, match="timeout"):
            clew.follow("sqlite:///unread.db", timeout=timeout)
    with pytest.raises(LogError):
        clew.follow(f"sqlite:///{tmp_path / 'absent.db'}")
    assert list(tmp_path.iterdir()) == []


def test_decisions_have_no_past(recording):
    with pytest.raises(InvalidRequestError, match="Leave out `at`"):
        recording.ask(ListDecisions(), at=AsOf(position=2))


def test_a_follower_that_stopped_at_the_end_goes_on_when_there_is_more(world, recording, source_of):
    with clew.follow(source_of(recording), timeout=0) as follower:
        assert follower.bookmark == "0"
        found = list(follower)
        world.add_node()
        world.run()
        recording.write()
        found.append(next(follower))
        assert follower.bookmark == found[-1].bookmark
        found += follower

    assert contents(found) == list(expected(world))
    assert follower.bookmark == found[-1].bookmark


def test_a_follower_waits_for_more_until_another_thread_closes_it(world, record, log_url):
    recording = record(world, log_url)
    recording.write()
    with ThreadPoolExecutor() as threads, clew.follow(log_url, len(world.log)) as follower:
        waiting = threads.submit(next, follower)
        world.add_node()
        recording.write()
        assert [type(event) for event in waiting.result(60).events] == [clew.events.NodeRegistered]

        rest = threads.submit(list, follower)
        follower.close()
        assert rest.result(60) == []


def test_a_decision_larger_than_a_page_comes_only_once_all_of_it_is_in_the_log(
    world, recording, source_of, small_pages
):
    world.add_node("100G", 100)
    world.run(tasks=100, gang=True)
    position, events, transitions = max(expected(world), key=lambda decision: len(decision[1]))
    assert len(events) >= 100
    whole, world.log = world.log, world.log[: position - 1]

    with clew.follow(source_of(recording), timeout=0) as follower:
        assert list(follower)[-1].position == position - len(events)
        world.log = whole
        recording.write()
        assert contents([next(follower)]) == [(position, events, transitions)]


def test_resuming_reads_only_from_a_snapshot_that_the_first_run_left(recording, small_pages, events_read):
    """The first run begins while the log is too short for `clew.replay` to keep its caches."""
    recording.write()
    with clew.follow(recording.url) as follower:
        recording.world = world = busy_world(150)
        recording.write()
        saved = next(each for each in follower if each.position > len(world.log) - 30)
    assert sum(events_read) >= saved.position > 1_500
    events_read.clear()

    rest = read(recording.url, saved.bookmark)

    assert contents(rest) == [each for each in expected(world) if each[0] > saved.position]
    assert sum(events_read) < 400


def test_a_server_replays_once_for_all_the_followers_at_the_end(world, recording, small_pages, monkeypatch):
    fed, apply = [], Replica._apply
    monkeypatch.setattr(Replica, "_apply", lambda replica, decision: (fed.extend(decision), apply(replica, decision)))
    followers = [clew.follow(ReaderClient(recording), timeout=0) for _ in range(10)]
    found = [[] for _ in followers]
    world.add_node()

    for _ in range(30):
        world.run().finish()
        for follower, own in zip(followers, found, strict=True):
            own += follower

    assert len(fed) == len(world.log)
    assert all(contents(own) == list(expected(world)) for own in found)


def test_more_followers_than_a_server_has_replays_for_each_get_everything(record, small_pages):
    recording = record(busy_world(80))
    everything = read(ReaderClient(recording))
    starts = range(0, len(everything) - 30, len(everything) // (2 * decisions.MAX_REPLAYS))
    followers = [clew.follow(ReaderClient(recording), everything[start].bookmark, timeout=0) for start in starts]

    in_turn = list(islice(zip(*followers, strict=False), 25))

    assert [list(own) for own in zip(*in_turn, strict=True)] == [everything[at + 1 : at + 26] for at in starts]


def test_memory_does_not_grow_with_the_log(recording, source_of, small_pages):
    def held():
        gc.collect()
        return sum(type(each) in (Container, Entry, clew.Decision, clew.Transition) for each in gc.get_objects())

    recording.world = busy_world(200)
    source = source_of(recording)
    before = held()

    with clew.follow(source, timeout=0) as follower:
        growth = [held() - before for number, _ in enumerate(follower) if number % 250 == 249]

    assert len(recording.world.log) > 2_000
    assert 0 < max(growth) < 300


def test_deleting_the_caches_loses_nothing(home, record, small_pages):
    recording = record(world := busy_world())
    recording.write()
    with clew.follow(recording.url) as follower:
        found = list(islice(follower, 100))
        shutil.rmtree(home / "cache")
        found += islice(follower, len(list(expected(world))) - 100)

    assert contents(found) == list(expected(world))


def test_a_follower_goes_on_from_where_an_error_stopped_it(record, small_pages, monkeypatch):
    recording = record(world := busy_world())
    recording.write()

    def unreachable(reader, wait=0):
        raise LogUnavailableError("The log is unreachable.")

    with clew.follow(recording.url, timeout=0) as follower:
        found = []
        with monkeypatch.context() as outage, pytest.raises(LogUnavailableError):
            outage.setattr(SqliteReader, "read", unreachable)
            found.extend(follower)
        found += follower

    assert contents(found) == list(expected(world))


def test_the_decisions_before_a_damaged_event_come_first(record, source_of):
    recording = record(world := busy_world(3))
    good = list(expected(world))
    world.run().finish()
    world.log[good[-1][0]] += b"!"
    found = []

    with pytest.raises(DamagedLogError), clew.follow(source_of(recording), timeout=0) as follower:
        found.extend(follower)

    assert contents(found) == good


def test_a_bookmark_of_another_cluster_is_refused(tmp_path, record, source_of):
    write_long_log(other := f"sqlite:///{tmp_path / 'other.db'}", applications=30)
    theirs, source = read(other), source_of(record(busy_world(3)))
    ends = {decision.position for decision in read(source)}

    for decision in (next(each for each in theirs if each.position in ends), theirs[-1]):
        with pytest.raises(ConflictError, match="is not from this log"):
            clew.follow(source, decision.bookmark)


def test_after_a_restore_only_the_bookmarks_that_the_backup_holds_are_valid(tmp_path, home, monkeypatch):
    monkeypatch.setattr(follow, "CHECK_AFTER_IDLE", 0)
    path, backup = tmp_path / "events.db", tmp_path / "backup.db"
    write_long_log(url := f"sqlite:///{path}", applications=3)
    copy(path, backup)
    with clew.follow(url, timeout=0) as behind, clew.follow(url, timeout=0) as ahead:
        kept = list(behind)
        kept[-1].state.get_cluster_metrics()
        for each in tmp_path.glob("events.db*"):
            each.rename(tmp_path / f"old-{each.name}")
        shutil.copy(backup, path)
        write_long_log(url, applications=3)
        lost = list(ahead)[len(kept) :]
        for each in tmp_path.glob("events.db*"):
            each.rename(tmp_path / f"newer-{each.name}")
        shutil.copy(backup, path)
        restored = restore_in_place(Home(home), url, actor="operator", now=kept[-1].time + 1)
        write_long_log(url, applications=10)

        with pytest.raises(ConflictError, match="restored from a backup older than the bookmark"):
            next(ahead)
        first = next(behind)
        assert first.events[0] == clew.events.ClusterRestored(restored.cluster_id, kept[0].events[0].cluster_id)
        assert first.state.get_cluster_metrics().cluster_id == restored.cluster_id

    assert read(url, kept[-1].bookmark)[0] == first
    assert len(lost) > 30
    for decision in lost[::5]:
        with pytest.raises(ConflictError, match="is not from this log"):
            clew.follow(url, decision.bookmark)


@pytest.mark.parametrize("caller", [ALICE, BOB, Caller("eve")], ids=lambda caller: caller.user)
def test_a_user_gets_the_events_that_listing_shows_and_the_transitions_of_what_they_may_view(
    caller, record, small_pages
):
    recording = record(world := world_of_every_event())
    owners = {entry.application_id: entry.user for entry in world.events(clew.events.ApplicationSubmitted)}

    found = read(ReaderClient(recording, caller))

    listed = [(event.position, event.type) for event in recording.seen_by(caller).events()]
    events = [pair for each in found for pair in zip(each.event_positions, each.events, strict=True)]
    assert [(position, type(event).__name__) for position, event in events] == listed
    steps = [step for _, _, transitions in expected(world) for step in transitions]
    assert [step for each in found for step in each.transitions] == [
        step
        for step in steps
        if (step.user if step.kind == "schedule" else owners.get(step.application_id, caller.user)) == caller.user
    ]
    assert all(each.events or each.transitions for each in found)


def test_a_reservations_transitions_follow_its_plans_acl(world, recording):
    world.configure({"prod": {"min": bound("4G", vcores=4), "plan": PlanSettings(view=Acl(users=("bob",)))}})
    world.add_node()
    world.reserve(1, "1h", "1h")

    def kinds(caller):
        return {step.kind for each in read(ReaderClient(recording, caller)) for step in each.transitions}

    assert kinds(ALICE) == kinds(BOB) == {"queue", "node", "reservation"}
    assert kinds(Caller("eve")) == {"queue", "node"}


def test_changing_an_application_does_not_reveal_its_transitions(world, recording):
    world.add_node()
    job = world.run(modify_acl=Acl(users=("bob",)))
    start = len(world.log)
    world.do(KillApplication(job.id), BOB)

    [kill] = read(ReaderClient(recording, BOB), start)

    assert (kill.actor, kill.transitions) == ("bob", [])


def test_a_decision_whose_events_are_hidden_does_not_say_who_made_it(world, recording):
    start = len(world.log)
    world.configure({"default": {}, "prod": {}})
    world.run()

    with clew.follow(ReaderClient(recording, BOB), start, timeout=0) as follower:
        [configured] = follower

    assert (configured.actor, configured.events) == (None, [])
    assert [(step.kind, step.id) for step in configured.transitions] == [("queue", "root.prod")]
    assert follower.bookmark.startswith(f"{len(world.log)}:")


def test_what_a_newer_server_adds_does_not_stop_a_follower(recording):
    finished = {"application_id": "a", "state": "PAUSED", "final_status": "UNDEFINED"}
    added = [("NodeMelted", {"node": "n"}), ("ApplicationFinished", finished), ("NodeResumed", {"node": "n", "by": 1})]

    class Newer(ReaderClient):
        def _ask(self, request):
            page = super()._ask(request)
            return replace(page, events=[DecisionEvent(1, *each) for each in added]) if page.decisions else page

    events = read(Newer(recording))[0].events

    assert events == [clew.UnknownEvent(*added[0]), clew.UnknownEvent(*added[1]), clew.events.NodeResumed("n")]
    assert [event.subject for event in events] == ["n", "a", "n"]
