"""A command that is sent again, as after a lost reply, succeeds and takes effect once."""

import os
import time

import pytest
from msgspec.structs import replace

import clew
from clew import Client, LocalCluster, ReservationDefinition, ReservationStage, Resource, Submission
from clew.adapters.api_contract.requests import CreateDelegationToken, CreateToken
from clew.adapters.client.transport import Transport
from tests.processes import running


@pytest.fixture(scope="module")
def local():
    with LocalCluster() as cluster:
        yield cluster


def send(cluster, request, token=None):
    transport = Transport(cluster.url, token=token or cluster.token)
    try:
        return transport.send(request)
    finally:
        transport.close()


def test_a_client_that_loses_a_reply_makes_one_token(local, monkeypatch):
    admin, exchange, lost = local.client(), Transport._exchange, set()

    def lose_each_first_reply(transport, server, call):
        reply = exchange(transport, server, call)
        if call.target.endswith("tokens") and call.target not in lost:
            lost.add(call.target)
            raise ConnectionResetError
        return reply

    before = len(admin.list_tokens())
    monkeypatch.setattr(Transport, "_exchange", lose_each_first_reply)

    admin.create_token(user="ann")
    admin.get_delegation_token("ann")

    assert len(lost) == 2
    assert len(admin.list_tokens()) == before + 2


def test_a_request_id_names_one_token_also_after_a_restart(tmp_path):
    request = CreateToken(user="ann", request_id="once")
    with LocalCluster(0, home=tmp_path) as cluster:
        first = send(cluster, request)

    with LocalCluster(0, home=tmp_path) as cluster:
        assert send(cluster, request) == first
        with pytest.raises(clew.ConflictError, match="a different token"):
            send(cluster, CreateToken(user="ann", admin=True, request_id="once"))


def test_a_request_id_gives_nobody_the_token_of_another(local):
    ann, bob = (local.client(name).token for name in ("ann", "bob"))
    request = CreateDelegationToken("scheduler", "same")
    send(local, CreateToken(user="root", admin=True, request_id="same"))

    assert send(local, request, ann).token != send(local, request, bob).token
    with pytest.raises(clew.AccessDeniedError):
        send(local, CreateToken(user="root", admin=True, request_id="same"), ann)


def test_a_late_retry_does_not_bring_back_a_cancelled_token(local):
    request = CreateToken(user="ann", request_id="late")
    leaked = send(local, request).token
    local.client().cancel_token(leaked)

    assert send(local, request).token != leaked
    with Client(local.url, token=leaked) as thief, pytest.raises(clew.AuthenticationError):
        thief.list_tokens()


def test_a_token_can_be_cancelled_twice_by_an_administrator_or_by_itself(local):
    admin, ann = local.client(), local.client("ann")
    other = admin.create_token(user="bob")

    for _ in range(2):
        admin.cancel_token(other.token_id)
        ann.cancel_token(ann.token)

    assert [event.type for event in admin.events(subject=other.token_id)] == ["TokenIssued", "TokenCancelled"]
    with pytest.raises(clew.AuthenticationError):
        ann.cancel_token(other.token)


def test_cancelling_a_mistyped_token_id_fails(local):
    admin = local.client()
    token_id = admin.create_token(user="ann").token_id

    with pytest.raises(clew.NotFoundError, match="not a token that was issued"):
        admin.cancel_token(token_id[:-1])


def test_a_folder_with_new_dates_is_a_retry_and_one_with_new_contents_is_a_conflict(local, tmp_path):
    client, script = local.client(), tmp_path / "train.py"
    script.write_text("print(1)")
    submission = Submission(command=["true"], files=[tmp_path], request_id="folder")
    first = client.submit_application(submission)

    assert client.submit_application(submission) == first
    os.utime(script, (1e9, 1e9))
    (tmp_path / "__pycache__").mkdir()
    assert client.submit_application(submission) == first

    for change in (lambda: script.write_text("print(2)"), lambda: script.chmod(0o755)):
        script.write_text("print(1)")
        change()
        with pytest.raises(clew.ConflictError, match="a different submission"):
            client.submit_application(submission)


def test_every_change_that_users_make_can_be_sent_twice(tmp_path):
    (tmp_path / "queues.toml").write_text("[queues.default]\n[queues.prod]\nreservable = true\n")
    with LocalCluster(queues=tmp_path / "queues.toml") as cluster:
        client, later = cluster.client(), int(time.time() * 1000) + 3_600_000
        app = client.submit_application(Submission(command=["sleep", "600"]))
        [container] = running(client, app)
        stage = ReservationStage(capability=Resource(), num_containers=1, duration_ms=1000)
        booking = ReservationDefinition(arrival=later, deadline=later + 60_000, stages=(stage,))
        reservation = client.submit_reservation("prod", booking)
        config = replace(client.get_queue_config(), preemption_grace_ms=1000)
        changes = {
            "move": lambda: client.move_application_across_queues(app, "prod"),
            "priority": lambda: client.update_application_priority(app, 3),
            "deadline": lambda: client.update_application_deadline(app, later),
            "resize": lambda: client.resize_container(container.container_id, Resource(memory_mb=512)),
            "reserve": lambda: client.submit_reservation("prod", booking, reservation),
            "update": lambda: client.update_reservation(reservation, replace(booking, name="new")),
            "delete": lambda: client.delete_reservation(reservation),
            "configure": lambda: client.configure_queues(config),
            "drain": lambda: client.drain_node("node1"),
            "resume": lambda: client.resume_node("node1"),
            "kill": lambda: client.kill_application(app),
        }
        user = client.get_application_report(app).user

        for name, change in changes.items():
            change()
            position = client.get_cluster_metrics().position
            change()
            assert not list(client.events(position, actor=user)), name
