"""Every route of the console, as every kind of caller."""

from types import SimpleNamespace

import pytest

from clew import Submission
from clew.adapters.console.routes import routes
from tests.adapters.console.jobs import add_schedule, start
from tests.processes import eventually

CALLERS = ("nobody", "stranger", "owner", "agent", "container", "admin")
FOR_PEOPLE = 401, 200, 200, 403, 403, 200
CHANGES = 401, 403, 303, 403, 403, 303
TABLE = {
    "GET /": FOR_PEOPLE,
    "GET /queues": FOR_PEOPLE,
    "GET /apps": FOR_PEOPLE,
    "GET /apps/{application_id}": FOR_PEOPLE,
    "GET /apps/{application_id}/files": (401, 403, 200, 403, 403, 200),
    "POST /apps/{subject}/kill": CHANGES,
    "POST /apps/{subject}/kill-task": CHANGES,
    "POST /apps/{subject}/move": CHANGES,
    "POST /apps/{subject}/rerun": (401, 403, 303, 403, 403, 403),
    "GET /schedules": FOR_PEOPLE,
    "GET /schedules/{schedule}": (401, 403, 200, 403, 403, 200),
    **{f"POST /schedules/{{subject}}/{action}": CHANGES for action in ("run", "pause", "resume", "remove")},
    "GET /nodes": FOR_PEOPLE,
    "GET /nodes/{node}": FOR_PEOPLE,
    "GET /reservations": FOR_PEOPLE,
    "GET /events": FOR_PEOPLE,
    "GET /containers/{container_id}/output": (401, 403, 200, 403, 403, 200),
    "GET /containers/{container_id}/file": (401, 403, 200, 403, 403, 200),
    "GET /proxy/{rest}": (401, 403, 307, 403, 403, 307),
    "GET /metrics": FOR_PEOPLE,
    "GET /sign-in": (200,) * 6,
    "POST /sign-in": (401, 303, 303, 403, 403, 303),
    "POST /sign-out": (303,) * 6,
    "GET /{path}": (404,) * 6,
    "GET /static/{path}": (200,) * 6,
}
SECRET = "hush-hush"


@pytest.fixture(scope="module")
def scenario(running_cluster):
    admin = running_cluster.client()
    tokens = {name: admin.create_token(user=name).token for name in ("stranger", "owner")}
    owner = running_cluster.client("owner")
    app = start(owner, f"echo {SECRET} | tee note > {SECRET}; echo {SECRET} $CLEW_TOKEN; exec sleep 600")
    container = owner.get_containers(app)[0].container_id
    tokens["container"] = eventually(lambda: b"".join(owner.read_output(container)).split())[1].decode()
    tokens |= {"nobody": "", "agent": admin.create_token(agent="spare").token, "admin": running_cluster.token}
    ids = {"application_id": app, "container_id": container, "rest": app, "node": "node1", "path": "console.js"}
    ids["schedule"] = add_schedule(owner, SECRET)
    return SimpleNamespace(url=running_cluster.url, owner=owner, tokens=tokens, ids=ids)


def new_subject(owner, path):
    """A schedule or an application to which the path's form applies. No node can run it, so nothing else changes it."""
    job = Submission(command=["true"], queue="default", array="0-1", labels=["nowhere"])
    if path.startswith("/apps"):
        app = owner.submit_application(job)
        if path.endswith("rerun"):
            owner.kill_application(app)
        return app
    schedule = owner.add_schedule(f"s{owner.get_cluster_metrics().position}", "@yearly", job).schedule_id
    if path.endswith("resume"):
        owner.pause_schedule(schedule)
    return schedule


def state_of(owner):
    apps = [(app.state, app.queue, app.task_counts) for app in owner.get_applications()]
    return apps, [schedule.state for schedule in owner.list_schedules()]


def test_the_table_has_every_route():
    service = SimpleNamespace(server=SimpleNamespace(runtime=SimpleNamespace(uptime=int)))
    served = {
        f"{method} {route.path_format}"
        for route in routes(service)
        for method in getattr(route, "methods", {"GET"}) - {"HEAD"}
    }

    assert served == set(TABLE)


@pytest.mark.parametrize("means", ["bearer", "session"])
@pytest.mark.parametrize("route", TABLE)
def test_each_caller_gets_what_is_theirs(scenario, visitor, route, means):
    method, path = route.split()
    for name, expected in zip(CALLERS, TABLE[route], strict=True):
        token, ids, http = scenario.tokens[name], scenario.ids, visitor(scenario.url)
        if token and means == "bearer":
            http.headers["Authorization"] = f"Bearer {token}"
        elif token and http.post("/sign-in", data={"token": token}).status_code == 403:
            # With no session, an agent or a container is nobody.
            expected = expected if path == "/sign-in" else TABLE[route][0]
        if "{subject}" in path:
            ids = {"subject": new_subject(scenario.owner, path)}
            before = state_of(scenario.owner)
        form = {"token": token, "queue": "prod", "task": "0", "position": "1"} if method == "POST" else None
        query = {"path": "note"} if path.endswith("/file") else None

        response = http.request(method, path.format(**ids), data=form, params=query)

        assert response.status_code == expected, name
        if name not in ("owner", "admin"):
            assert SECRET not in response.text, name
        elif path.startswith(("/apps/{", "/containers", "/schedules/{")) and method == "GET":
            assert SECRET in response.text, name
        if "{subject}" in path:
            assert (state_of(scenario.owner) != before) == (expected == 303), name
            for app in scenario.owner.get_applications(states="ACCEPTED"):
                scenario.owner.kill_application(app.application_id)


@pytest.mark.parametrize(
    "path", ["/", "/apps", "/apps/{application_id}", "/events", "/events?subject={application_id}"]
)
def test_the_past_is_as_private_as_the_present(scenario, visitor, path):
    position = scenario.owner.get_cluster_metrics().position
    http = visitor(scenario.url, scenario.tokens["stranger"])

    response = http.get(f"{path.format(**scenario.ids)}{'&' if '?' in path else '?'}at={position}")

    assert response.status_code in (200, 403)
    assert SECRET not in response.text
    assert scenario.ids["container_id"] not in response.text
