import pytest

from clew.core import ids
from clew.core.errors import InvalidRequestError
from clew.core.ids import ApplicationId, AttemptId, ContainerId, IdIssuer, ReservationId
from tests.shared_data import vectors

TYPES = {"application": ApplicationId, "attempt": AttemptId, "container": ContainerId}
PARTS = ["epoch", "cluster_timestamp", "application", "attempt", "sequence"]


def fields(parsed):
    match parsed:
        case ContainerId():
            own = {"container_id": parsed.number, "epoch": parsed.epoch, "sequence": parsed.sequence}
            return fields(parsed.attempt_id) | own
        case AttemptId():
            return fields(parsed.application_id) | {"attempt": parsed.number}
        case _:
            return {"cluster_timestamp": parsed.cluster_timestamp, "application": parsed.number}


@vectors("ids")
def test_hadoops_ids(case):
    kind = TYPES[case["type"]]
    if case["kind"] == "text":
        assert fields(kind(case["text"])) == case["fields"]
        assert kind.of(*(case["fields"][part] for part in PARTS if part in case["fields"])) == case["text"]
    elif case["kind"] == "order":
        a, b = kind(case["a"]), kind(case["b"])
        assert (a > b) - (a < b) == case["expected"]
    else:
        with pytest.raises(InvalidRequestError, match="is not an id like"):
            kind(case["text"])


def test_ids_are_padded_and_sort_by_number():
    assert ApplicationId("application_5_1") == "application_5_0001"
    assert ApplicationId("application_5_9999") < ApplicationId("application_5_10000")


@pytest.mark.parametrize("text", ["", "application_5_-1", "application_5_1\n", f"application_5_{2**31}"])
def test_other_text_is_not_an_id(text):
    with pytest.raises(InvalidRequestError):
        ApplicationId(text)


def test_attempts_and_containers_lead_back_to_their_application():
    app = "application_5_0001"
    attempt, container = ids.attempt_id(app, 2), ids.container_id(app, 2, 3)

    assert ContainerId(container).attempt_id == attempt == "appattempt_5_0001_000002"
    assert [ids.application_of(each) for each in (app, attempt, container, "node-1")] == [app, app, app, None]


def test_an_id_that_could_yet_be_issued_is_refused():
    issuer = IdIssuer(5)
    issued = issuer.issue(ApplicationId)

    assert issuer.accept(ApplicationId(issued)) == "application_5_0001"
    assert issuer.accept(ApplicationId("application_4_0009")) == "application_4_0009"
    for early in (ApplicationId.of(5, 2), ApplicationId.of(6, 1), ReservationId.of(5, 1)):
        with pytest.raises(InvalidRequestError, match="did not issue"):
            issuer.accept(early)
