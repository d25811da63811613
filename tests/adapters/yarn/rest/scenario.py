"""One script, played against Hadoop's ResourceManager and against Clew.

Both have one node of 8 GiB and 8 vcores, ACLs on, and the queues default (40%), other (20%) and plan (40%, reservable).
Each step gives its name, its reply, and the fields whose values should be the same on both.
"""

import time
from datetime import UTC, datetime

from tests.adapters.yarn.rest.client import SIZE, RestClient, definition, submission
from tests.processes import eventually

QUEUES = {
    "root.queues": "default,other,plan",
    "root.default.capacity": 40,
    "root.other.capacity": 20,
    "root.other.maximum-capacity": 50,
    "root.plan.capacity": 40,
    "root.plan.reservable": "true",
    "root.acl_administer_queue": " ",
    "root.acl_submit_applications": " ",
    "root.default.acl_submit_applications": "*",
    "root.plan.acl_submit_applications": "*",
    "root.other.acl_submit_applications": "ann",
    "maximum-am-resource-percent": 1,
}
UNKNOWN = "application_1_0001"
APP = """user name queue state finalStatus progress trackingUI applicationType applicationTags priority allocatedMB
allocatedVCores reservedMB runningContainers unmanagedApplication clusterUsagePercentage"""
METRICS = """appsSubmitted appsCompleted appsPending appsRunning appsFailed appsKilled availableMB allocatedMB totalMB
availableVirtualCores allocatedVirtualCores totalVirtualCores containersAllocated containersPending totalNodes
activeNodes lostNodes"""
NODE = "state rack numContainers usedMemoryMB availMemoryMB usedVirtualCores availableVirtualCores"
QUEUE = "type queueName queuePath state maxCapacity absoluteMaxCapacity numApplications numContainers"


def play(url):
    with RestClient(url, user="ann") as ann, RestClient(url, user="bob") as bob:
        yield from _empty_cluster(ann)
        yield from _one_application(ann, bob)
        yield from _endings(ann)
        yield from _refused_submissions(ann, bob)
        yield from _reservations(ann)
        yield "new token", ann.post("/delegation-token", json={"renewer": "bob"}), ""


def _empty_cluster(ann):
    yield "info", ann.get("/info"), "state haState"
    yield "user info", ann.get("/userinfo"), "requestedUser"
    yield "idle metrics", ann.get("/metrics"), METRICS
    yield "no applications", ann.get("/apps"), ""
    yield "nodes", ann.get("/nodes"), NODE
    yield "no lost nodes", ann.look("/nodes", states="lost,unhealthy"), ""
    yield "nodes in no such state", ann.look("/nodes", states="asleep"), ""
    yield "node", ann.get(f"/nodes/{ann.get('/nodes').json()['nodes']['node'][0]['id']}"), NODE
    yield "unknown node", ann.get("/nodes/nowhere:1"), ""
    yield "labels", ann.get("/get-node-labels"), ""
    yield "unknown path", ann.get("/nothing/here"), ""
    for path in ("", "/state", "/queue", "/priority", "/timeouts", "/appattempts"):
        yield f"unknown application{path}", ann.get(f"/apps/{UNKNOWN}{path}"), ""
    yield "malformed id", ann.get("/apps/application_x"), ""
    yield "kill unknown", ann.kill(UNKNOWN), ""


def _one_application(ann, bob):
    yield "new application", (new := ann.post("/apps/new-application")), "memory"
    app_id = new.json()["application-id"]
    app = f"/apps/{app_id}"
    yield "issued id is no application yet", ann.get(app), ""
    labels = {"application_name": "nap", "application_type": "Sleep", "application_tags": {"tag": ["B", "a"]}}
    body = submission(app_id, queue="default", priority=0, **labels)
    yield "submit", ann.post("/apps", json=body), ""
    attempt = ann.launched(app_id)
    yield "submit again", ann.post("/apps", json=body), ""
    yield "submit something else under that id", ann.post("/apps", json=submission(app_id, "true")), ""
    yield "application", ann.get(app), APP
    yield "application for a stranger", bob.get(app), APP
    yield "application without some fields", ann.look(app, deSelects="timeouts,resourceRequests,resourceInfo"), ""
    yield "attempts", ann.get(f"{app}/appattempts"), "id appAttemptState finishedTime"
    yield "attempts for a stranger", bob.get(f"{app}/appattempts"), ""
    attempt_path = f"{app}/appattempts/{attempt['appAttemptId']}"
    container_path = f"{attempt_path}/containers/{attempt['containerId']}"
    eventually(lambda: "RUNNING" in ann.get(container_path).text)
    yield "attempt", ann.get(attempt_path), "appAttemptState rpcPort"
    yield "unknown attempt", ann.get(f"{attempt_path}9"), ""
    container = "allocatedMB allocatedVCores priority containerState containerExitStatus finishedTime"
    yield "containers", ann.get(f"{attempt_path}/containers"), container
    yield "container", ann.get(container_path), container
    yield "unknown container", ann.get(f"{container_path}9"), ""
    yield "container for a stranger", bob.get(container_path), ""
    yield "busy metrics", ann.get("/metrics"), METRICS
    yield "busy nodes", ann.get("/nodes"), NODE
    yield "scheduler", ann.get("/scheduler"), QUEUE
    yield "statistics", ann.get("/appstatistics"), "state type count"
    yield "statistics of a type", ann.look("/appstatistics", states="accepted", applicationTypes="SLEEP"), "type count"
    yield from _filters(ann)
    yield from _changes(ann, bob, app)
    yield "kill", ann.kill(app_id), ""
    ann.ended(app_id)
    eventually(lambda: ann.get("/metrics").json()["clusterMetrics"]["allocatedMB"] == 0)
    yield "kill again", ann.kill(app_id), "state"
    yield "killed application", ann.get(app), APP
    yield "killed attempts", ann.get(f"{app}/appattempts"), "id appAttemptState"
    yield "containers of a killed attempt", ann.get(f"{attempt_path}/containers"), ""
    yield "move after the end", ann.put(f"{app}/queue", json={"queue": "default"}), ""
    yield "priority after the end", ann.put(f"{app}/priority", json={"priority": 1}), "priority"


def _filters(ann):
    for name, (hit, miss) in {
        "states": ("accepted,running", "NEW_SAVING"),
        "finalStatus": ("UNDEFINED", "FAILED"),
        "user": ("ann", "bob"),
        "queue": ("default", "other"),
        "name": ("nap", "na"),
        "applicationTypes": ("x,SLEEP", "x"),
        "applicationTags": ("b", "c"),
        "startedTimeBegin": (1, 2**50),
        "finishedTimeEnd": (2**50, None),
        "finishedTimeBegin": (0, 1),
    }.items():
        yield f"filter {name} that matches", ann.look("/apps", **{name: hit}), "name"
        if miss:
            yield f"filter {name} that does not", ann.look("/apps", **{name: miss}), "name"
    for name, value in {
        "states": "asleep",
        "finalStatus": "fine",
        "limit": "0",
        "startedTimeBegin": "-1",
        "finishedTimeEnd": "soon",
        "deSelects": "user",
        "queue": "nowhere",
    }.items():
        yield f"bad filter {name}", ann.look("/apps", **{name: value}), ""
    yield "filter that ends before it begins", ann.look("/apps", startedTimeBegin=9, startedTimeEnd=1), ""
    yield "statistics of two types", ann.look("/appstatistics", applicationTypes="a,b"), ""


def _changes(ann, bob, app):
    in_an_hour = datetime.fromtimestamp(time.time() + 3600, UTC).strftime("%Y-%m-%dT%H:%M:%S.000+0000")
    changes = {
        "queue": {"queue": "other"},
        "priority": {"priority": 7},
        "timeout": {"timeout": {"type": "LIFETIME", "expiryTime": in_an_hour}},
    }
    yield "state", ann.get(f"{app}/state"), "state"
    yield "no timeouts", ann.get(f"{app}/timeouts"), "type expiryTime remainingTimeInSeconds"
    for name, body in (changes | {"state": {"state": "KILLED"}}).items():
        yield f"change of {name} by a stranger", bob.put(f"{app}/{name}", json=body), ""
    for name, body in changes.items():
        yield f"change of {name}", ann.put(f"{app}/{name}", json=body), "queue priority type"
    yield "queue", ann.get(f"{app}/queue"), "queue"
    yield "priority", ann.get(f"{app}/priority"), "priority"
    yield "timeout", ann.get(f"{app}/timeouts/LIFETIME"), "type"
    yield "no such kind of timeout", ann.get(f"{app}/timeouts/NAP"), ""
    for name, time_text in {"that is no time": "soon", "in the past": "2001-01-01T00:00:00.000+0000"}.items():
        body = {"timeout": {"type": "LIFETIME", "expiryTime": time_text}}
        yield f"timeout {name}", ann.put(f"{app}/timeout", json=body), ""
    yield "move to an unknown queue", ann.put(f"{app}/queue", json={"queue": "nowhere"}), ""
    yield "change to the present state", ann.put(f"{app}/state", json={"state": "ACCEPTED"}), "state"
    yield "change to another state", ann.put(f"{app}/state", json={"state": "FINISHED"}), ""


def _endings(ann):
    for name, command in {"exits with 3": "exit 3", "exits with 0 unregistered": "true"}.items():
        app_id = ann.submit(command, max_app_attempts=2)
        ann.ended(app_id)
        eventually(lambda: ann.get("/metrics").json()["clusterMetrics"]["allocatedMB"] == 0)
        yield f"master that {name}", ann.get(f"/apps/{app_id}"), "state finalStatus"
        yield f"attempts of a master that {name}", ann.get(f"/apps/{app_id}/appattempts"), "id appAttemptState"
    app_id = ann.submit(application_name="own", application_type="YARN", priority=0, **{"unmanaged-AM": True})
    ann.launched(app_id)
    yield "unmanaged application", ann.get(f"/apps/{app_id}"), APP
    ann.kill(app_id)


def _refused_submissions(ann, bob):
    def submit(caller=ann, **more):
        return caller.post("/apps", json=submission(caller.new_id(), **more))

    yield "submit to an unknown queue", submit(queue="nowhere"), ""
    yield "submit to a parent queue", submit(queue="root"), ""
    yield "submit to a closed queue", submit(bob, queue="other"), ""
    yield "submit more than any node has", submit(resource=SIZE | {"memory": 99_999}), ""
    yield "submit too many tags", submit(application_tags={"tag": list("abcdefghijk")}), ""
    yield "submit under a malformed id", ann.post("/apps", json=submission("application_x")), ""
    headers = {"Content-Type": "application/json"}
    yield "submit what is not JSON", ann.post("/apps", content="{", headers=headers), ""


def _reservations(ann):
    yield "new reservation", (new := ann.post("/reservation/new-reservation")), ""
    named = new.json()["new-reservation"]
    first = named | {"queue": "plan", "reservation-definition": definition()}
    fields = "user reservation-name reservation-request-interpreter num-containers min-concurrency duration"

    def another(**more):
        return ann.reservation("submit", first | {"reservation-id": ann.new_reservation_id()} | more)

    def listed(**more):
        return ann.look("/reservation/list", queue="plan", **more)

    yield "no reservations", listed(), ""
    yield "reserve", ann.reservation("submit", first), ""
    yield "reserve as before Hadoop 3.5", ann.post("/reservation/submit", json=first), ""
    yield "reserve again", ann.reservation("submit", first), ""
    larger = {"reservation-definition": definition(2)}
    yield "reserve something else under that id", ann.reservation("submit", first | larger), ""
    yield "one reservation", listed(**{"include-resource-allocations": "true"}), fields
    yield "reserve where there is no plan", another(queue="default"), ""
    yield "reserve too much", another(**{"reservation-definition": definition(99)}), ""
    yield "reserve in the past", another(**{"reservation-definition": definition(start=1000)}), ""
    yield "update", ann.reservation("update", named | larger), ""
    yield "reserve later", another(**{"reservation-definition": definition(2, int(time.time() + 7200) * 1000)}), ""
    yield "two reservations", listed(), fields
    yield "list where there is no plan", ann.look("/reservation/list", queue="default"), ""
    yield "delete", ann.reservation("delete", named), ""
    yield "delete again", ann.reservation("delete", named), ""
    yield "list after a deletion", listed(**named), ""
    yield "delete unknown", ann.reservation("delete", {"reservation-id": "reservation_1_0001"}), ""
