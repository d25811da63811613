"""The deduplication state is bounded, and what it forgets still cannot be executed twice."""

from clew.adapters.serialization import from_json, to_json
from clew.core.request_topic.events import RequestAccepted
from clew.core.request_topic.state import DEDUP_WINDOW_SIZE, MAX_REQUEST_AGE, RequestTopicState, Seal
from clew.core.state.cluster import Cluster
from clew.core.values.units import DAY

NOW = 20_000 * DAY


def accept(cluster, numbers, token_id, now=NOW):
    seals = [Seal(token_id, f"{number:024x}", now + number) for number in numbers]
    for number, seal in zip(numbers, seals, strict=True):
        cluster.apply(RequestAccepted(str(number), number, "KillRequest", token_id, seal, "digest", None, None), now)
    return seals


def test_every_seal_is_either_remembered_or_too_old_and_a_flood_harms_no_other_token():
    cluster = Cluster()
    seals = accept(cluster, range(1), "quiet") + accept(cluster, range(1, 3 * DEDUP_WINDOW_SIZE + 7), "busy")

    for state in cluster.request_topic, from_json(to_json(cluster.request_topic), RequestTopicState):
        assert all(state.has_seen(seal) or state.may_have_forgotten(seal, NOW) for seal in seals)
        assert sum(map(state.has_seen, seals)) == DEDUP_WINDOW_SIZE + 7
        assert all(
            state.accepted("busy", str(number))
            for number in range(2 * DEDUP_WINDOW_SIZE + 7, 3 * DEDUP_WINDOW_SIZE + 7)
        )
        assert state.accepted("quiet", "0") is state.accepted("quiet", str(3 * DEDUP_WINDOW_SIZE)) is None
        assert not state.may_have_forgotten(Seal("quiet", "new", NOW + 1), NOW)


def test_a_token_is_forgotten_once_all_its_requests_have_expired():
    cluster, later = Cluster(), NOW + MAX_REQUEST_AGE
    (old,) = accept(cluster, range(1), "retired")

    accept(cluster, range(1, 2 * DEDUP_WINDOW_SIZE + 1), "busy", later)

    assert list(cluster.request_topic.forgotten) == ["busy"]
    assert cluster.request_topic.may_have_forgotten(old, later)
