from itertools import islice

import pytest

from clew.adapters.api_contract.history import ListEvents
from clew.adapters.history import events
from clew.adapters.serialization import to_json
from clew.core.access.acl import Acl
from clew.core.access.caller import Caller
from clew.core.access.commands import IssueToken
from clew.core.access.tokens import Grant
from clew.core.applications.commands import SubmitApplication
from clew.core.audit.sentences import FORMATTERS
from clew.core.errors import AccessDeniedError, InvalidRequestError
from clew.core.events.catalog import EVENTS
from clew.core.ids import application_of
from tests.adapters.history.logs import entries, random_world
from tests.core.world import ALICE, BOB

pytestmark = pytest.mark.usefixtures("miniature")


def positions(found):
    return [each.position for each in found]


def test_every_type_of_event_can_be_said():
    assert set(FORMATTERS) == set(EVENTS.values())


def test_each_filter_finds_what_a_search_of_the_whole_log_does(record):
    cluster, log = record(world := random_world(1)).seen_by(), entries(world)
    grant = [each for each in log if each.type == "ContainerGranted"][5]
    since, until = log[len(log) // 3].time, log[len(log) // 2].time
    kinds = ["NodeRegistered", "AskPlaced"]
    on_node = {e.event.subject for e in log if e.type == grant.type and e.event.node == grant.node}
    cases = [
        ({}, lambda e: True),
        ({"after": 100}, lambda e: e.position > 100),
        ({"types": kinds}, lambda e: e.type in kinds),
        ({"actor": "bob"}, lambda e: e.actor == "bob"),
        (
            {"actor": "bob", "types": kinds, "since": since},
            lambda e: (e.actor, e.type) == ("bob", kinds[1]) and e.time >= since,
        ),
        ({"since": since, "until": until}, lambda e: since <= e.time <= until),
        ({"subject": grant.container_id}, lambda e: e.event.subject == grant.container_id),
        (
            {"subject": grant.node},
            lambda e: (
                e.event.subject == grant.node
                or (e.type in (grant.type, "ContainerFinished") and e.event.subject in on_node)
            ),
        ),
        (
            {"subject": grant.application_id, "types": ["ContainerGranted", "ContainerStarted", "AskPlaced"]},
            lambda e: (
                application_of(e.event.subject) == grant.application_id
                and e.type in ("ContainerGranted", "ContainerStarted", "AskPlaced")
            ),
        ),
    ]

    for chosen, passes in cases:
        expected = positions(filter(passes, log))
        assert positions(cluster.events(**chosen)) == expected != [], chosen
        assert positions(cluster.events(**chosen, last=7)) == expected[-7:], chosen
    assert list(cluster.events(since=log[-1].time + 1)) == list(cluster.events(len(log))) == []


@pytest.mark.parametrize("caller", [BOB, Caller("root", admin=True)])
def test_pages_of_any_size_add_up_to_the_whole(record, monkeypatch, caller):
    recording = record(random_world(2, steps=100))
    whole = positions(recording.seen_by(caller).events())
    monkeypatch.setattr(events, "MAX_SCANNED", 11)

    forward, backward = [recording.ask(ListEvents(limit=7), caller)], [recording.ask(ListEvents(newest=True), caller)]
    while forward[-1].more:
        forward.append(recording.ask(ListEvents(after=forward[-1].position, limit=7), caller))
    while backward[0].more:
        backward.insert(0, recording.ask(ListEvents(before=backward[0].position, newest=True), caller))

    for pages in forward, backward:
        assert [event.position for page in pages for event in page.events] == whole


def test_the_first_page_of_a_long_log_does_not_wait_for_its_end(record):
    recording = record(world := random_world(1))

    page = recording.ask(ListEvents())

    assert page.more and 0 < page.position == len(page.events) < len(world.log) / 2


def test_a_past_moment_has_no_later_events(record):
    recording = record(random_world(2, steps=50))
    every = list(recording.seen_by().events())

    assert list(recording.seen_by(time=every[60].time).events()) == [e for e in every if e.time <= every[60].time]


def test_following_begins_with_the_last_few_and_misses_nothing(world, recording):
    world.add_node()
    followed = recording.seen_by().events(types="NodeRegistered", last=1, follow=True)
    assert next(followed).node == "node1"

    world.add_node()
    world.run()
    world.add_node()

    assert [event.node for event in islice(followed, 2)] == ["node2", "node3"]


def test_a_user_sees_the_events_of_what_they_may_view(world, recording):
    world.configure({"default": {}, "lab": {"administer": Acl(groups=("vision",))}})
    world.add_node()
    private, shared, in_lab = world.run(), world.run(view_acl=Acl(users=("bob",))), world.run(queue="lab")
    for name in ("alice", "bob"):
        world.do(IssueToken(f"token_{name}", Grant(name=name)))

    seen = list(recording.seen_by(BOB).events())

    assert {application_of(event.subject) for event in seen} == {None, shared.id, in_lab.id}
    assert [event.subject for event in seen if not application_of(event.subject)] == [
        *("the-cluster", "the-cluster", "node1", "token_bob")
    ]
    assert private.id not in {application_of(event.subject) for event in recording.seen_by(Caller("clew")).events()}
    with pytest.raises(AccessDeniedError):
        list(recording.seen_by(BOB).events(subject=private.id))


def test_sealed_bytes_are_named_and_not_shown(world, recording):
    submission = world.submission()
    world.do(SubmitApplication(submission.application_id, submission.spec, sealed_env=b"\x00secret\xff"), ALICE)
    world.run()

    sealed, plain = recording.seen_by().events(types="applicationsubmitted")

    assert (sealed.sealed_env, plain.sealed_env) == ("sealed", "")
    assert sealed.as_dict().items() >= {"type": "ApplicationSubmitted", "actor": "alice", "user": "alice"}.items()
    assert b"secret" not in to_json(sealed)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (ListEvents(types=("NodeLots",)), 'Did you mean "NodeLost"'),
        (ListEvents(after=3), "ends at position 2, so it has no 4"),
        (ListEvents(limit=0), "page's size"),
        (ListEvents(after=2**70), "position or a time"),
        (ListEvents(subject="application_1"), "not an id like"),
    ],
)
def test_a_bad_filter_is_explained(recording, request_, message):
    with pytest.raises(InvalidRequestError, match=message):
        recording.ask(request_)
