import json

import pytest

from clew import Resource, Submission
from clew.adapters.yarn import listing
from tests.adapters.yarn.rest.client import RestClient, definition, submission
from tests.processes import eventually
from tests.shared_data import shared_path

UNMANAGED = {"unmanaged-AM": True}


def entries(**values):
    return {"entry": [{"key": key, "value": value} for key, value in values.items()]}


def test_a_command_runs_with_its_files_and_variables_and_its_output_is_at_the_link(ann, tmp_path):
    (tmp_path / "go.sh").write_text('#!/bin/sh\necho "$MODE $TRIES $1"\n')
    spec = {
        "commands": {"command": ["./run.sh", "{{CONTAINER_ID}}", "1><LOG_DIR>/stdout 2><LOG_DIR>/stderr"]},
        "environment": entries(MODE="a<CPS>b", TRIES=3),
        "local-resources": entries(**{"run.sh": {"resource": (tmp_path / "go.sh").as_uri(), "type": "FILE"}}),
    }

    app = ann.ended(ann.submit(am_container_spec=spec))

    assert (app["state"], app["finalStatus"], app["progress"], app["allocatedMB"]) == ("FINISHED", "SUCCEEDED", 100, -1)
    container_id = app["amContainerLogs"].split("/")[-2]
    assert ann.get(f"{app['amContainerLogs']}/stdout").text == f"a:b 3 {container_id}\n"


def test_a_failing_command_is_tried_twice(ann):
    app = ann.ended(ann.submit("exit 3"))

    attempts = ann.get(f"/apps/{app['id']}/appattempts").json()["appAttempts"]["appAttempt"]
    assert [(each["id"], each["appAttemptState"]) for each in attempts] == [(1, "FAILED"), (2, "FAILED")]
    assert app["state"] == "FAILED" and "exited with code 3" in app["diagnostics"]


def test_a_submission_means_the_same_however_loosely_it_is_written(ann, cluster):
    gpu = {"resourceInformation": {"name": "yarn.io/gpu", "value": "2"}}
    body = submission(ann.new_id(), resource={"memory": "512", "vCores": "2", "resourceInformations": gpu})
    body |= {"priority": "4", "unmanaged-AM": "false", "queue": None, "am-black-listing-requests": {"x": 1}}
    text = json.dumps({"application-submission-context": body | {"application-name": "Zoë"}}, ensure_ascii=False)

    reply = ann.post(
        "/apps", content=text.encode("utf-8-sig"), headers={"Content-Type": "application/json; charset=UTF-8"}
    )

    app = cluster.client().get_application_report(reply.headers["Location"].rpartition("/")[2])
    assert (app.name, app.pending, app.priority) == ("Zoë", Resource(512, 2, gpus=2), 4)


def test_acls_in_a_submission_let_others_in(ann, callers):
    spec = {"application-acls": entries(MODIFY_APP="bob,eve ops")}
    app_id = ann.submit(am_container_spec=spec, **UNMANAGED)

    assert callers("tom").kill(app_id).status_code == 403
    assert callers("eve").kill(app_id).json() == {"state": "KILLED"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"queue": "team"}, "root.team"),
        ({"queue": "closed"}, "may not submit"),
        ({"application-id": "application_9999999999999_0001"}, "did not issue"),
        ({"am-container-spec": {}}, "no command"),
        ({"am-container-spec": {"commands": {"command": "a\0b"}}}, "NUL"),
        ({"am-container-spec": {"commands": {"command": "true"}, "environment": {"A": "b"}}}, "environment"),
        ({"resource": {"memory": -1}}, "whole number"),
        ({"resource": {"memory": 10**30}}, "memory"),
        ({"resource": {"memory": "1g"}}, "resource.memory"),
        ({"max-app-attempts": 10**6}, "number of attempts"),
        ({"reservation-id": "reservation_1_0001"}, "does not exist"),
        ({"application-name": "x" * 10**6}, "larger than the limit"),
    ],
)
def test_a_bad_submission_is_refused_with_its_cause_and_leaves_nothing(ann, change, cause):
    before = ann.ids()

    reply = ann.post("/apps", json=submission(ann.new_id()) | change)

    error = reply.json()["RemoteException"]
    assert (reply.status_code, error["javaClassName"]) == (400, "org.apache.hadoop.yarn.webapp.BadRequestException")
    assert cause in error["message"]
    assert ann.ids() == before


@pytest.mark.parametrize(
    "body", [b"", b"[]", b"{", b"\xff\xfe{\x00", b'{"a":' * 50_000, b'{"queue": "\\ud800"}'], ids=len
)
@pytest.mark.parametrize("path", ["/apps", "/reservation/submit", "/reservation/delete"])
def test_a_body_that_is_no_json_object_is_a_bad_request(ann, path, body):
    assert ann.post(path, content=body, headers={"Content-Type": "application/json"}).status_code == 400


@pytest.mark.parametrize(
    "change",
    [{"deadline": 10**30}, {"arrival": -(10**30)}, {"recurrence-expression": "daily"}, {"reservation-requests": {}}],
)
def test_a_reservation_that_makes_no_sense_is_a_bad_request(ann, change):
    body = {"reservation-id": ann.new_reservation_id(), "queue": "plan", "reservation-definition": definition(**change)}

    assert ann.reservation("submit", body).status_code == 400


def test_filters_combine_and_look_through_finished_applications(callers):
    zoe = callers("zoe")
    first = zoe.submit(application_name="load", queue="etl", application_tags={"tag": ["Night"]}, **UNMANAGED)
    zoe.kill(first)
    ended = zoe.app(first)["finishedTime"]
    eventually(lambda: zoe.get(f"/scheduler/app-activities/{first}").json()["appActivities"]["timestamp"] > ended)
    second = zoe.submit(application_name="load more", application_type="Spark", **UNMANAGED)

    def ids(**filters):
        return zoe.ids(user="zoe", **filters)

    assert ids() == ids(startedTimeEnd=2**63 - 1) == [second, first]
    assert ids(limit=1) == ids(state="accepted") == ids(applicationTypes="a,SPARK") == [second]
    assert ids(startedTimeBegin=ended + 1) == ids(finishedTimeEnd=ended - 1) == [second]
    assert ids(name="load") == ids(name="load", limit=1) == ids(queue="team") == ids(applicationTags="NIGHT") == [first]
    assert ids(finalStatus="KILLED") == ids(startedTimeEnd=ended) == ids(finishedTimeBegin=ended) == [first]
    assert ids(states=["killed", "NEW_SAVING,accepted"]) == [second, first]
    assert ids(states="NEW_SAVING") == ids(name="LOAD") == ids(name="load", state="RUNNING") == []
    assert "timeouts" not in zoe.look(f"/apps/{first}", deSelects="timeouts").json()["app"]
    counts = zoe.look("/appstatistics", states="accepted,killed", applicationTypes="Spark").json()["appStatInfo"]
    assert [tuple(row.values()) for row in counts["statItem"]] == [("ACCEPTED", "spark", 1), ("KILLED", "spark", 0)]


def test_a_listing_holds_every_live_application_and_older_finished_ones_only_if_asked(callers, monkeypatch):
    monkeypatch.setattr(listing, "MAX_FINISHED", 3)
    monkeypatch.setattr(listing, "_PAGE", 2)
    max_ = callers("max")
    ids = [max_.submit(**UNMANAGED) for _ in range(10)][::-1]
    for app_id in ids[:5]:
        max_.kill(app_id)

    assert sorted(max_.ids(user="max")) == sorted(ids[:3] + ids[5:])
    assert sorted(max_.ids(user="max", limit=100)) == sorted(ids)


def test_an_attempt_or_a_container_is_found_only_under_its_own_application(ann):
    one, other = ann.submit(), ann.submit()
    attempt, foreign = ann.launched(one), ann.launched(other)
    path = f"/apps/{one}/appattempts/{attempt['appAttemptId']}"

    assert ann.get(f"{path}/containers/{attempt['containerId']}").status_code == 200
    assert ann.get(f"{path}/containers/{foreign['containerId']}").status_code == 404
    assert ann.get(path.replace(one, other)).status_code == 404


def test_the_scheduler_and_the_metrics_count_what_runs_and_what_waits(callers, cluster):
    ann = callers("ann")
    eventually(lambda: not ann.get("/metrics").json()["clusterMetrics"]["allocatedMB"])
    cluster.client("ann").submit_application(Submission(command=["sleep", "600"], tasks=6, queue="etl"))

    eventually(lambda: ann.get("/metrics").json()["clusterMetrics"]["containersAllocated"] == 4)

    metrics = ann.get("/metrics").json()["clusterMetrics"]
    wanted = {"appsRunning": 1, "containersPending": 2, "allocatedMB": 4096, "availableMB": 4096, "totalMB": 8192}
    assert {name: metrics[name] for name in wanted} == wanted
    root = ann.get("/scheduler").json()["scheduler"]["schedulerInfo"]
    default, _, team = root["queues"]["queue"]
    etl = team["queues"]["queue"][1]
    assert (root["usedCapacity"], default["capacity"], team["capacity"], team["usedCapacity"]) == (50, 50, 25, 200)
    assert (etl["capacity"], etl["absoluteCapacity"], etl["numContainers"], etl["pendingContainers"]) == (
        50,
        12.5,
        4,
        2,
    )
    assert [(user["username"], user["resourcesUsed"]["vCores"]) for user in etl["users"]["user"]] == [("ann", 4)]


def test_a_delegation_token_stands_for_its_owner_until_it_is_cancelled(ann, callers, cluster):
    issued = ann.post("/delegation-token", json={"renewer": "bob"}).json()
    named = {"Hadoop-YARN-RM-Delegation-Token": issued["token"]}
    with RestClient(cluster.url) as holder:
        holder.headers["X-Hadoop-Delegation-Token"] = issued["token"]
        assert holder.get("/userinfo").json()["requestedUser"] == "ann"

        renewed = callers("bob").post("/delegation-token/expiration", headers=named).json()
        assert issued["expiration-time"] <= renewed["expiration-time"] < issued["max-validity"]

        assert ann.delete("/delegation-token", headers=named).status_code == 200
        assert holder.get("/userinfo").status_code == 401
    assert (
        ann.delete("/delegation-token", headers=named).status_code == ann.delete("/delegation-token").status_code == 400
    )


def test_a_path_may_end_with_a_slash(ann):
    assert [ann.get(path, follow_redirects=True).status_code for path in ("/", "/apps/", "/nodes/")] == [200] * 3


def kinds(value, path=""):
    if isinstance(value, dict):
        return {kind for key in value for kind in kinds(value[key], f"{path}.{key}")}
    if isinstance(value, list):
        return {kind for item in value for kind in kinds(item, f"{path}[]")}
    return {(path, "number" if type(value) in (int, float) else type(value))}


@pytest.mark.vectors
@pytest.mark.parametrize(
    ("sample", "path"),
    [
        ("info-eagle", "/info"),
        ("metrics-datadog", "/metrics"),
        ("apps-datadog", "/apps"),
        ("apps-running-2.x", "/apps"),
        ("node-2.6", "/nodes/node1:8041"),
        ("appattempts-manual", "/apps/{}/appattempts"),
    ],
)
def test_a_reply_has_every_field_that_a_real_one_has(ann, sample, path):
    real = json.loads(shared_path(f"data/rest/{sample}.json").read_text())
    app_id = ann.ended(ann.submit("true"))["id"]

    assert kinds(real) - kinds(ann.get(path.format(app_id)).json()) == set()
