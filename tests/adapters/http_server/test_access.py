"""Every route, tried by every kind of caller."""

import re
import time

import httpx
import pytest

import clew
from clew import LocalCluster, ReservationDefinition, ReservationStage, Resource, Submission
from clew.adapters.api_contract.routes import ROUTES
from clew.adapters.http_server.app import application
from clew.adapters.serialization import to_plain
from clew.adapters.server.credentials import token_for
from clew.adapters.server.keys import Keys
from tests.processes import eventually, output, running

QUEUES = "[queues.default]\nreservable = true\n"
CALLERS = ["nobody", "stranger", "container", "master", "agent", "owner", "admin"]
ANYONE = " ".join(CALLERS)
USERS = "stranger owner admin"
OWNERS = "owner admin"
INSIDERS = "container master owner admin"
AGENTS = "agent admin"

# Who is let in. They may still be refused for another reason, but not with 401 or 403. The last ones end things.
TABLE = {
    "GET /healthz": ANYONE,
    "GET /readyz": ANYONE,
    "GET /v1/openapi.json": ANYONE,
    "GET /v1/schemas/{fingerprint}": ANYONE,
    "GET /v1/cluster": USERS,
    "GET /v1/upgrade": "admin",
    "POST /v1/upgrade": "admin",
    "POST /v1/application-ids": USERS,
    "POST /v1/applications": USERS,
    "POST /v1/application-batches": USERS,
    "GET /v1/applications": USERS,
    "GET /v1/application-count": USERS,
    "GET /v1/application-lookup": USERS,
    "GET /v1/applications/{application_id}": f"stranger {INSIDERS}",
    "GET /v1/applications/{application_id}/end": f"stranger {INSIDERS}",
    "GET /v1/applications/{application_id}/changes": INSIDERS,
    "GET /v1/applications/{application_id}/why": INSIDERS,
    "GET /v1/applications/{application_id}/attempts": INSIDERS,
    "GET /v1/applications/{application_id}/dependencies": INSIDERS,
    "GET /v1/applications/{application_id}/tasks": INSIDERS,
    "GET /v1/applications/{application_id}/tasks/{task}": INSIDERS,
    "POST /v1/applications/{application_id}/kill-task": OWNERS,
    "POST /v1/applications/{application_id}/rerun": "owner",
    "GET /v1/applications/{application_id}/master-token": USERS,
    "PUT /v1/applications/{application_id}/queue": OWNERS,
    "PUT /v1/applications/{application_id}/priority": OWNERS,
    "PUT /v1/applications/{application_id}/deadline": OWNERS,
    "GET /v1/attempts/{attempt_id}": INSIDERS,
    "GET /v1/containers": INSIDERS,
    "GET /v1/containers/{container_id}": INSIDERS,
    "GET /v1/containers/{container_id}/output": INSIDERS,
    "GET /v1/containers/{container_id}/files": INSIDERS,
    "GET /v1/containers/{container_id}/file": INSIDERS,
    "GET /v1/containers/{container_id}/log": INSIDERS,
    "PUT /v1/containers/{container_id}/size": INSIDERS,
    "POST /v1/files": f"master {USERS}",
    "GET /v1/files/{digest}": "master agent owner admin",
    "GET /v1/files/{digest}/access": "agent admin",
    "POST /v1/file-lookup": f"master {USERS}",
    "GET /v1/upload-check": f"master {USERS}",
    "POST /v1/uploads": f"master {USERS}",
    "PUT /v1/uploads/{digest}/parts/{number}": f"master {USERS}",
    "PUT /v1/master": "master",
    "GET /v1/master/changes": "master",
    "PUT /v1/master/asks": "master",
    "PUT /v1/master/containers/{container_id}": "master",
    "PUT /v1/master/progress": "master",
    "PUT /v1/master/checkpoint": "master",
    "GET /v1/queues": USERS,
    "GET /v1/queues/{queue}": f"stranger {INSIDERS}",
    "GET /v1/queues/{queue}/pool": USERS,
    "GET /v1/queue-acls": USERS,
    "GET /v1/queue-config": "admin",
    "PUT /v1/queue-config": "admin",
    "GET /v1/fairness": USERS,
    "GET /v1/nodes": USERS,
    "GET /v1/nodes/{node}": USERS,
    "GET /v1/nodes/{node}/containers": USERS,
    "GET /v1/nodes/{node}/lost-containers": USERS,
    "POST /v1/nodes/{node}/drain": "admin",
    "POST /v1/nodes/{node}/resume": "admin",
    "DELETE /v1/nodes/{node}": "admin",
    "POST /v1/nodes": AGENTS,
    "GET /v1/nodes/{node}/orders": AGENTS,
    "PUT /v1/nodes/{node}/status": AGENTS,
    "PUT /v1/nodes/{node}/reads/{read_id}": AGENTS,
    "POST /v1/nodes/{node}/result-claims": AGENTS,
    "PUT /v1/nodes/{node}/results": AGENTS,
    "POST /v1/nodes/{node}/leave": AGENTS,
    "POST /v1/reservation-ids": USERS,
    "POST /v1/reservations": USERS,
    "GET /v1/reservations": USERS,
    "GET /v1/plans": USERS,
    "PUT /v1/reservations/{reservation_id}": OWNERS,
    "DELETE /v1/reservations/{reservation_id}": OWNERS,
    "GET /v1/schedules": USERS,
    "PUT /v1/schedules/{schedule}": "owner",
    "GET /v1/schedules/{schedule}": OWNERS,
    "GET /v1/schedules/{schedule}/occurrences": OWNERS,
    "GET /v1/schedules/{schedule}/why": OWNERS,
    "POST /v1/schedules/{schedule}/pause": OWNERS,
    "POST /v1/schedules/{schedule}/resume": OWNERS,
    "POST /v1/schedules/{schedule}/run": OWNERS,
    "DELETE /v1/schedules/{schedule}": OWNERS,
    "GET /v1/tokens": USERS,
    "POST /v1/tokens": "admin",
    "POST /v1/delegation-tokens": USERS,
    "POST /v1/tokens/{token_id}/renew": "admin",
    "DELETE /v1/tokens/{token_id}": "admin",
    "GET /v1/events": OWNERS,
    "GET /v1/event-count": OWNERS,
    "GET /v1/audit/{subject}": OWNERS,
    "GET /v1/decisions": USERS,
    "GET /v1/usage": USERS,
    "GET /v1/use-over-time": USERS,
    "GET /v1/waiting-peak": USERS,
    "GET /v1/log-span": USERS,
    "GET /v1/verification": "admin",
    "DELETE /v1/master/containers/{container_id}": "master",
    "POST /v1/master/finish": "master",
    "POST /v1/applications/{application_id}/clean": OWNERS,
    "POST /v1/applications/{application_id}/kill": OWNERS,
}


@pytest.fixture
def cluster(tmp_path):
    (tmp_path / "queues.toml").write_text(QUEUES)
    with LocalCluster(queues=tmp_path / "queues.toml") as cluster:
        yield cluster


def tomorrow():
    start = int(time.time() + 86_400) * 1000
    stage = ReservationStage(capability=Resource(), num_containers=1, duration_ms=60_000)
    return ReservationDefinition(arrival=start, deadline=start + 60_000, stages=(stage,))


def test_the_table_has_every_route():
    class NoService:
        server = None

    routes = application(NoService()).fallback.routes
    served = {f"{method} {route.path}" for route in routes for method in route.methods - {"HEAD"}}

    assert served == set(TABLE)


def test_each_route_lets_in_exactly_those_whom_it_should(cluster, tmp_path):
    admin = cluster.client()
    tokens = {name: admin.create_token(user=name).token for name in ("stranger", "owner")}
    owner = clew.Client(cluster.url, token=tokens["owner"])
    app = owner.submit_application(Submission(unmanaged=True))
    tokens |= {
        "admin": cluster.token,
        "agent": admin.create_token(agent="node1").token,
        "master": owner.get_amrm_token(app),
    }
    (tmp_path / "data").write_text("x")
    with clew.Master(cluster.url, token=tokens["master"]) as master:
        master.register()
        master.ask()
        master.launch(
            master.poll(60).granted[0], ["sh", "-c", "echo $CLEW_TOKEN; sleep 600"], files=[tmp_path / "data"]
        )
    (container,) = running(admin, app)
    tokens["container"] = eventually(lambda: output(admin, container)).strip()
    known = {
        "application_id": app,
        "subject": app,
        "owner_id": app,
        "attempt_id": container.attempt_id,
        "container_id": container.container_id,
        "digest": httpx.post(f"{cluster.url}/v1/files", content=b"x", headers=bearer(tokens["owner"])).json(),
        "reservation_id": owner.submit_reservation("default", tomorrow()),
        "definition": to_plain(tomorrow()),
        "schedule": owner.add_schedule("yearly", "@yearly", Submission(command=["true"])).schedule_id,
        "timetable": {"cron": "@yearly"},
        "token_id": admin.create_token(user="other").token_id,
        "description": {"name": "node1", "instance": "x", "host": "h", "capacity": {}},
        "spec": {"launch": {"command": ["true"]}},
        "submissions": [{"spec": {"launch": {"command": ["true"]}}}],
        "launch": {"command": ["true"]},
        "queue": "default",
        "node": "node1",
        "instance": "x",
        "read_id": "x",
        "fingerprint": "x",
        "after": 0,
        "priority": 1,
        "task": 0,
        "number": 0,
        "size": 1,
        "sha256": "x",
        "part_hashes": [],
        "progress": 0,
        "deadline": 1,
        "resource": {},
        "config": {},
        "status": {},
        "result": {},
        "results": {},
        "cluster_id": "x",
        "size_bytes": 1,
        "user": "new",
        "reference": "1",
    }
    requests = {f"{route.method} {route.path}": route.request for route in ROUTES}

    def is_let_in(line, caller):
        method, path = line.split()
        fields = getattr(requests.get(line), "__struct_fields__", ())
        values = {name: known[name] for name in fields if name in known and name not in re.findall(r"{(\w+)}", path)}
        sent = {"json": values} if method in ("POST", "PUT") else {"params": values}

        def settled_reply():
            """A job's token is refused only once its end is committed. Until then, the server says to try again."""
            reply = http.request(method, path.format_map(known), headers=bearer(tokens.get(caller)), **sent)
            return "cannot yet tell whether the token is valid" not in reply.text and reply

        reply = eventually(settled_reply)
        assert reply.status_code < 500 and "malformed" not in reply.text[:200], (line, reply.text)
        return reply.status_code not in (401, 403)

    with httpx.Client(base_url=cluster.url, timeout=60) as http:
        found = {line: {caller for caller in CALLERS if is_let_in(line, caller)} for line in TABLE}

    assert found == {line: set(callers.split()) for line, callers in TABLE.items()}
    owner.close()


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


def test_a_stranger_sees_a_masked_report_in_lists_and_in_the_past_too_until_an_acl_lets_them_in(cluster):
    owner, stranger = cluster.client("ann"), cluster.client("bo", groups=["ops"])
    private = owner.submit_application(Submission(command=["sleep", "600"]))
    shared = owner.submit_application(Submission(command=["sleep", "600"], view_acl=" ops"))
    earlier = stranger.at(stranger.get_cluster_metrics().position)

    for report in (
        *stranger.get_applications()[1:],
        *earlier.get_applications()[1:],
        stranger.get_application_report(private),
    ):
        assert {
            report.host,
            report.client_token,
            report.diagnostics,
            report.tracking_url,
            report.original_tracking_url,
        } == {"N/A"}
        assert (report.rpc_port, report.usage.vcore_seconds, report.command, report.user) == (-1, -1, (), "ann")
    assert stranger.get_application_report(shared).command == ("sleep", "600")
    with pytest.raises(clew.AccessDeniedError):
        stranger.kill_application(shared)


def test_the_masters_token_goes_only_to_the_owner_of_an_unmanaged_accepted_application(cluster):
    owner = cluster.client("ann")
    unmanaged = owner.submit_application(Submission(unmanaged=True))
    managed = owner.submit_application(Submission(command=["sleep", "600"], master=True))

    assert (cluster.client().get_amrm_token(unmanaged), owner.get_amrm_token(managed)) == (None, None)
    with clew.Master(cluster.url, token=owner.get_amrm_token(unmanaged)) as master:
        master.register()
    assert owner.get_amrm_token(unmanaged) is None


def test_a_delegation_token_acts_for_its_owner_is_renewed_by_its_renewer_and_ends_when_cancelled(cluster):
    owner, renewer = cluster.client("ann"), cluster.client("scheduler")
    token = owner.get_delegation_token("scheduler")

    with clew.Client(cluster.url, token=token) as delegate:
        app = delegate.submit_application(Submission(unmanaged=True))
        assert owner.get_application_report(app).user == "ann"
        with pytest.raises(clew.AccessDeniedError):
            owner.renew_token(token)
        assert renewer.renew_token(token) > time.time() * 1000
        owner.cancel_token(token)
        with pytest.raises(clew.AuthenticationError, match="cancelled"):
            delegate.get_cluster_metrics()


def test_altered_expired_and_foreign_tokens_and_those_of_ended_containers_are_refused(cluster):
    admin = cluster.client()
    app = admin.submit_application(Submission(command=["sh", "-c", "echo $CLEW_TOKEN"]))
    admin.wait_for_application(app, timeout=60)
    brief = admin.create_token(user="ann", life_ms=1)
    eventually(lambda: brief.token_id not in [each.token_id for each in admin.list_tokens()])
    keys = Keys.load(cluster.home / "key", create=False)
    tokens = [
        cluster.token.replace("owner_", "owner_x"),
        cluster.token[:-1],
        token_for(keys, "another-cluster", "owner_ann"),
        brief.token,
        output(admin, admin.get_containers(app)[0]).strip(),
        "..",
    ]

    statuses = [
        httpx.get(f"{cluster.url}/v1/applications/{app}", headers=bearer(token)).status_code for token in tokens
    ]

    assert statuses == [401] * len(tokens)


def test_another_users_shipped_file_cannot_be_had_by_naming_its_digest(cluster):
    admin = cluster.client()
    ann, bo = (bearer(admin.create_token(user=name).token) for name in ("ann", "bo"))
    digest = httpx.post(f"{cluster.url}/v1/files", content=b"private", headers=ann).json()
    body = {"spec": {"launch": {"command": ["cat", "f"], "files": [{"name": "f", "digest": digest}]}}}

    replies = [httpx.post(f"{cluster.url}/v1/applications", json=body, headers=who).status_code for who in (bo, ann)]

    assert replies == [400, 200]


def test_simple_authentication_trusts_the_claimed_name_but_no_page_from_elsewhere():
    with LocalCluster(0, auth="simple") as cluster, clew.Client(cluster.url, user="ann") as ann:
        app = ann.submit_application(Submission(unmanaged=True))
        url, body = f"{cluster.url}/v1/applications", {"spec": {"kind": "UNMANAGED"}}

        assert ann.get_application_report(app).user == "ann"
        assert httpx.post(url, json=body, headers={"Origin": "http://elsewhere.example"}).status_code == 403
        assert httpx.post(url, json=body, headers={"Host": "rebound.example"}).status_code == 403
        assert len(ann.get_applications()) == 1
