"""`Client.submit_applications`, and its route."""

import httpx
import pytest

import clew
from clew import LocalCluster, Submission
from clew.adapters.api_contract.requests import MAX_BATCH
from tests.processes import Processes
from tests.released import released_clew


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster() as started:
        yield started


def job(name, **options):
    """One that waits, since no node has its label."""
    return Submission(**{"command": ["true"], "name": name, "labels": ["absent"]} | options)


def names(client, ids):
    return [client.get_application_report(each).name for each in ids]


def test_each_submission_has_its_own_outcome_in_order(cluster, tmp_path):
    client = cluster.client("ann")
    (tmp_path / "data").write_text("shipped")
    shipping = Submission(command=["sh", "-c", "cat data; echo $WORD"], files=[tmp_path / "data"], env={"WORD": "!"})
    wrong = job("queue", queue="a.b.c"), job("tasks", tasks=0), job("file", files=[tmp_path / "absent"])

    first, *errors, last = client.submit_applications(iter([job("first"), *wrong, shipping]))

    assert [type(each) for each in errors] == [clew.QueueNotFoundError, *[clew.InvalidRequestError] * 2]
    assert names(client, [first]) == ["first"]
    assert client.wait_for_application(last, timeout=60).user == "ann"
    assert b"".join(client.read_output(client.get_containers(last)[0].container_id)) == b"shipped!\n"
    assert client.submit_applications([]) == []


def test_a_batch_that_is_sent_again_makes_nothing_new(cluster):
    client = cluster.client("bo")
    batch = [job(name, request_id=name) for name in ("a", "b", "a")]

    ids = client.submit_applications(batch)
    *again, changed = client.submit_applications([*batch, job("other", request_id="b")])

    assert again == ids and ids[0] == ids[2] != ids[1]
    assert isinstance(changed, clew.ConflictError)


@pytest.mark.parametrize("malformed", [{"name": "\udc80"}, {"priority": True}, {"env": {"A": "x" * 2**20}}])
def test_a_submission_that_spoils_a_request_is_refused_alone(cluster, malformed):
    client = cluster.client()

    before, refused, after = client.submit_applications([job("before"), job(**{"name": "x"} | malformed), job("after")])

    assert isinstance(refused, clew.InvalidRequestError)
    assert names(client, [before, after]) == ["before", "after"]


def test_more_than_one_request_holds_are_split_and_all_survive_a_crash(tmp_path):
    large = [job(f"large{number}", env={"DATA": "x" * 100_000}) for number in range(20)]
    batch = [*large, *(job(str(number)) for number in range(MAX_BATCH + 1))]
    with Processes(tmp_path) as processes:
        server, client = processes.add_server(), processes.client()

        ids = client.submit_applications(batch)
        server.kill()
        server.start()

        found = {each.application_id: each.name for each in client.get_applications(limit=2 * MAX_BATCH)}
    assert [found.pop(each) for each in ids] == [each.name for each in batch] and not found


def test_those_beyond_the_backlogs_limit_are_refused_and_the_others_stand(tmp_path):
    with Processes(tmp_path) as processes:
        processes.add_server("--max-user-applications", 2)
        client = processes.client(patience=0.1)

        outcomes = client.submit_applications([job(name) for name in "abcd"])

        assert names(processes.client(), outcomes[:2]) == ["a", "b"]
        assert all(isinstance(each, clew.UnavailableError) and "per-user limit" in str(each) for each in outcomes[2:])


def test_the_route_refuses_too_long_a_batch_whole(cluster):
    body = {"submissions": [{"spec": {"name": "too many", "kind": "UNMANAGED"}}] * (MAX_BATCH + 1)}
    headers = {"Authorization": f"Bearer {cluster.token}"}

    reply = httpx.post(f"{cluster.url}/v1/application-batches", json=body, headers=headers)

    assert (reply.status_code, "1,000" in reply.text) == (400, True)
    assert "too many" not in {each.name for each in cluster.client().get_applications()}


def test_a_server_of_the_first_release_is_sent_them_one_at_a_time(tmp_path):
    with Processes(tmp_path) as processes:
        processes.add_server(program=released_clew())
        client = processes.client()

        assert names(client, client.submit_applications([job("a"), job("b")])) == ["a", "b"]
