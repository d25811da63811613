"""Every route, tried by every kind of caller."""

import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from clew import LocalCluster, Submission
from clew.adapters.yarn.rest.routes import API, routes
from tests.adapters.yarn.rest.client import RestClient, definition, submission
from tests.processes import eventually

APP = f"{API}/apps/{{application_id}}"
ATTEMPT = f"{APP}/appattempts/{{attempt_id}}"
LOGS = [
    folder + file
    for folder in ("/node/containerlogs/{container_id}/{owner}", "/ws/v1/node/containers/{container_id}/logs")
    for file in ("", "/{stream}")
]

CALLERS = ("nobody", "stranger", "agent", "container", "owner", "admin")
ANYONE = (200, 200, 200, 200, 200, 200)
USERS = (401, 200, 403, 403, 200, 200)
USERS_AND_ITS_JOB = (401, 200, 403, 200, 200, 200)
VIEWERS = (401, 403, 403, 200, 200, 200)
CHANGERS = (401, 403, 403, 403, 200, 200)
SUBMITTERS = (401, 202, 403, 403, 202, 202)
RESERVERS = (401, 400, 403, 403, 200, 200)
UNSUPPORTED_READ = (401, 501, 501, 501, 501, 501)
UNSUPPORTED_CHANGE = (401, 501, 403, 403, 501, 501)

TABLE = {
    "GET /cluster": ANYONE,
    "GET /isActive": ANYONE,
    "GET /cluster/app/{application_id}": (307,) * 6,
    f"GET {API}/{{rest:path}}": (404,) * 6,
    "OPTIONS /ws/{rest:path}": ANYONE,
    "OPTIONS /logs-ticket/{rest:path}": ANYONE,
    f"GET {API}": ANYONE,
    f"GET {API}/info": ANYONE,
    f"GET {API}/userinfo": (401, 200, 200, 200, 200, 200),
    f"GET {API}/metrics": USERS,
    f"GET {API}/scheduler": USERS,
    f"GET {API}/scheduler/app-activities/{{application_id}}": VIEWERS,
    f"POST {API}/apps/new-application": USERS,
    f"POST {API}/apps": SUBMITTERS,
    f"GET {API}/apps": USERS,
    f"GET {API}/appstatistics": USERS,
    f"GET {APP}": USERS_AND_ITS_JOB,
    f"GET {APP}/state": USERS_AND_ITS_JOB,
    f"PUT {APP}/state": CHANGERS,
    f"GET {APP}/queue": USERS_AND_ITS_JOB,
    f"PUT {APP}/queue": CHANGERS,
    f"GET {APP}/priority": USERS_AND_ITS_JOB,
    f"PUT {APP}/priority": CHANGERS,
    f"GET {APP}/timeouts": USERS_AND_ITS_JOB,
    f"GET {APP}/timeouts/{{type}}": USERS_AND_ITS_JOB,
    f"PUT {APP}/timeout": CHANGERS,
    f"GET {APP}/appattempts": VIEWERS,
    f"GET {ATTEMPT}": VIEWERS,
    f"GET {ATTEMPT}/containers": VIEWERS,
    f"GET {ATTEMPT}/containers/{{container_id}}": VIEWERS,
    **{f"GET {path}": VIEWERS for path in LOGS},
    **{f"GET /logs-ticket/{{ticket}}{path}": (401,) * 6 for path in LOGS},
    "GET /webhdfs/v1/{webhdfs_path:path}": VIEWERS,
    f"GET {API}/nodes": USERS,
    f"GET {API}/nodes/{{node}}": USERS,
    f"GET {API}/nodes/{{node}}/get-labels": USERS,
    f"GET {API}/get-node-labels": USERS,
    f"POST {API}/reservation/new-reservation": USERS,
    f"POST {API}/reservation/submit": SUBMITTERS,
    f"POST {API}/reservation/update": RESERVERS,
    f"POST {API}/reservation/delete": RESERVERS,
    f"GET {API}/reservation/list": (401, 200, 400, 400, 200, 200),
    f"POST {API}/delegation-token": USERS,
    f"POST {API}/delegation-token/expiration": (401, 403, 403, 403, 200, 403),
    f"DELETE {API}/delegation-token": CHANGERS,
    f"GET {API}/scheduler-conf": UNSUPPORTED_READ,
    f"PUT {API}/scheduler-conf": UNSUPPORTED_CHANGE,
    f"GET {API}/scheduler/activities": UNSUPPORTED_READ,
    f"POST {API}/nodes/{{node}}/resource": UNSUPPORTED_CHANGE,
    f"POST {API}/containers/{{container_id}}/signal/{{signal}}": UNSUPPORTED_CHANGE,
}
HOURS = iter(range(1, 1000))


@pytest.fixture(scope="module")
def scene(cluster):
    """A running job of ann's, and a caller of each kind."""
    admin, owner = cluster.client(), cluster.client("ann")
    app_id = owner.submit_application(Submission(command=["sh", "-c", "echo $CLEW_TOKEN; sleep 600"]))
    [container] = eventually(lambda: [each for each in owner.get_containers(app_id) if each.state == "RUNNING"])
    tokens = {
        "nobody": None,
        "stranger": admin.create_token(user="bob").token,
        "agent": admin.create_token(agent="node1").token,
        "container": eventually(lambda: b"".join(owner.read_output(container.container_id))).decode().strip(),
        "owner": admin.create_token(user="ann").token,
        "admin": cluster.token,
    }
    names = {"application_id": app_id, "attempt_id": container.attempt_id, "container_id": container.container_id}
    names |= {"owner": "ann", "stream": "stderr", "node": "node1:0", "type": "LIFETIME", "signal": "X", "rest": "x"}
    names |= {"ticket": "forged", "webhdfs_path": f"logs/ann/bucket-logs/0001/{app_id}"}
    with ExitStack() as stack:
        callers = {kind: stack.enter_context(RestClient(cluster.url, token=tokens[kind])) for kind in CALLERS}
        yield SimpleNamespace(url=cluster.url, names=names, callers=callers)


def reservation(owner):
    later = definition(start=int(time.time() + 3600 * next(HOURS)) * 1000)
    return {"reservation-id": owner.new_reservation_id(), "queue": "plan", "reservation-definition": later}


def attempt(scene, route, kind):
    """With a request that would succeed for a caller who had the right, about something that is the owner's."""
    (method, path), owner, names = route.split(), scene.callers["owner"], dict(scene.names)
    body = {"state": "KILLED", "queue": "default", "priority": 1, "type": "LIFETIME", "renewer": "ann"}
    body, headers = body | {"expiryTime": "2099-01-01T00:00:00.000+0000"}, {}
    if route == f"PUT {APP}/state":
        names["application_id"] = owner.submit(**{"unmanaged-AM": True})
    elif route == f"POST {API}/apps":
        body = submission(owner.new_id(), **{"unmanaged-AM": True})
    elif "/reservation/" in path:
        body = reservation(owner)
        if path.endswith(("update", "delete")):
            owner.reservation("submit", body).raise_for_status()
    elif "delegation-token" in path:
        headers["Hadoop-YARN-RM-Delegation-Token"] = owner.post("/delegation-token", json=body).json()["token"]
    url = scene.url + path.replace(":path", "").format(**names)
    return scene.callers[kind].request(
        method, url, params={"queue": "plan", "op": "LISTSTATUS"}, json=body, headers=headers
    )


def test_the_table_has_every_route():
    mounted = {f"{min(route.methods - {'HEAD'}, key=lambda m: m != 'GET')} {route.path}" for route in routes(None)}

    assert mounted == set(TABLE)


@pytest.mark.parametrize("route", TABLE)
def test_who_may_call(scene, route):
    statuses = {kind: attempt(scene, route, kind).status_code for kind in CALLERS}

    assert statuses == dict(zip(CALLERS, TABLE[route], strict=True))


def test_a_stranger_is_told_nothing_private(scene):
    owner, stranger = scene.callers["owner"], scene.callers["stranger"]
    app_id = owner.submit("echo secret >&2; exit 1", max_app_attempts=1)

    assert {"amContainerLogs", "amHostHttpAddress"} <= owner.ended(app_id).keys() - stranger.app(app_id).keys()
    assert stranger.app(app_id)["diagnostics"] == "N/A"
    assert stranger.app(scene.names["application_id"])["allocatedMB"] == 0
    assert '"ann"' in owner.get("/scheduler").text and '"ann"' not in stranger.get("/scheduler").text


def test_a_container_sees_no_other_application_of_its_owner(scene):
    app_id = scene.callers["owner"].submit(**{"unmanaged-AM": True})

    assert scene.callers["container"].get(f"/apps/{app_id}").status_code == 403


def test_a_claimed_name_counts_for_nothing_where_tokens_are_required(scene):
    nobody = scene.callers["nobody"]

    assert nobody.look("/apps", **{"user.name": "root"}).status_code == 401
    assert nobody.get("/apps", headers={"Cookie": "hadoop.auth=root"}).status_code == 401
    assert nobody.get(f"{scene.url}/cluster", params={"user.name": "root"}).status_code == 401


@pytest.mark.parametrize("auth", ["token", "simple"])
def test_a_page_on_another_origin_cannot_submit_through_a_visitors_browser(auth):
    with LocalCluster(0, auth=auth) as cluster, RestClient(cluster.url, token=cluster.token, user="ann") as visitor:
        if auth == "simple":
            del visitor.headers["Authorization"]
        body = submission(visitor.new_id())

        def status(**headers):
            return visitor.post("/apps", json=body, headers=headers).status_code

        assert status(Origin="http://elsewhere.test") == status(Origin="null") == 403
        assert status(**{"Content-Type": "text/plain"}) == 415
        if auth == "simple":
            assert status(Host="rebound.test", Origin="http://rebound.test") == 403
        assert visitor.ids() == []
        assert status(Origin=cluster.url) == 202
