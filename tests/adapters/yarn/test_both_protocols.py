"""The same request means the same thing, and gets the same answer, by REST and by RPC."""

import time

import pytest

from clew import Resource, Submission
from clew.adapters.yarn.rpc import convert
from clew.adapters.yarn.rpc.messages.containers import ApplicationAccessType, LocalResourceType
from tests.adapters.yarn.rest.client import RestClient
from tests.adapters.yarn.rpc.client import RemoteError, RpcClient
from tests.adapters.yarn.rpc.cluster import YarnCluster
from tests.processes import eventually


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """It has no node unless a test adds one, so applications only wait."""
    with YarnCluster(tmp_path_factory.mktemp("yarn")) as cluster:
        cluster.add_server()
        yield cluster


@pytest.fixture(scope="module")
def ann(cluster):
    return cluster.client().create_token(user="ann").token


@pytest.fixture
def rest(cluster, ann):
    with RestClient(cluster.servers[0].url, token=ann) as client:
        yield client
    cluster.clear()


@pytest.fixture
def rpc(cluster, ann):
    with RpcClient(cluster.servers[0]) as client:
        yield client.log_in(ann)


def entries(**values):
    return {"entry": [{"key": key, "value": value} for key, value in values.items()]}


def json_launch(**more):
    return {"commands": {"command": ["sleep", "600"]}, **more}


def message_launch(**more):
    return {"command": ["sleep", "600"], **more}


def file_message(name, kind):
    return {"key": name, "value": {"resource": {"scheme": "file", "file": f"/opt/{name}"}, "type": kind}}


def submit_by_rest(rest, application_id, fields):
    reply = rest.post("/apps", json={"application-id": application_id, "am-container-spec": json_launch()} | fields)
    assert reply.status_code == 202, reply.text


def submit_by_rpc(rpc, application_id, fields):
    context = {"application_id": convert.application_id(application_id), "am_container_spec": message_launch()}
    rpc.call("submitApplication", application_submission_context=context | fields)


def logged_spec(cluster, application_id):
    [submitted] = cluster.client().events(subject=application_id, types=["ApplicationSubmitted"])
    return submitted.fields["spec"]


UNNAMED = {"name": "N/A", "queue": "default", "application_type": "YARN"}
# For each case: the JSON's fields, the protobuf message's fields, and fields of the spec that both must give.
SUBMISSIONS = {
    "nothing but a command": ({}, {}, UNNAMED | {"resource": {"memory_mb": 1024, "vcores": 1}, "priority": None}),
    "empty names": (
        {"application-name": "", "queue": "", "application-type": ""},
        {"application_name": "", "queue": "", "application_type": ""},
        UNNAMED,
    ),
    "names": (
        {"application-name": "load", "queue": "prod", "application-type": "Spark", "priority": 3},
        {"application_name": "load", "queue": "prod", "application_type": "Spark", "priority": {"priority": 3}},
        {"name": "load", "queue": "prod", "application_type": "Spark", "priority": 3},
    ),
    "tags": (
        {"application-tags": {"tag": ["b", "Night", "night"]}},
        {"application_tags": ["night", "Night", "b"]},
        {"tags": ["b", "night"]},
    ),
    "two labels": (
        {"app-node-label-expression": "ssd && gpu"},
        {"node_label_expression": "ssd && gpu"},
        {"labels": ["ssd", "gpu"]},
    ),
    "the master's labels": (
        {"am-container-node-label-expression": "ssd&&gpu"},
        {"am_container_resource_request": [{"node_label_expression": "ssd&&gpu"}]},
        {"labels": ["ssd", "gpu"]},
    ),
    "the application's label and the master's": (
        {"app-node-label-expression": "ssd", "am-container-node-label-expression": "gpu"},
        {"node_label_expression": "ssd", "am_container_resource_request": [{"node_label_expression": "gpu"}]},
        {"labels": ["ssd"]},
    ),
    "an unmanaged master with a container's settings": (
        {"unmanaged-AM": True, "resource": {"memory": 64}, "am-container-node-label-expression": "gpu"},
        {
            "unmanaged_am": True,
            "resource": {"memory": 64},
            "am_container_resource_request": [{"node_label_expression": "gpu"}],
        },
        {"kind": "UNMANAGED", "labels": []},
    ),
    "no memory": (
        {"resource": {"memory": 0, "vCores": 2}},
        {"resource": {"memory": 0, "virtual_cores": 2}},
        {"resource": {"memory_mb": 1024, "vcores": 2}},
    ),
    "vcores left out": (
        {"resource": {"memory": 64}},
        {"resource": {"memory": 64}},
        {"resource": {"memory_mb": 64, "vcores": 1}},
    ),
    "amounts by name": (
        {
            "resource": {
                "resourceInformations": {
                    "resourceInformation": [{"name": "memory-mb", "value": 64}, {"name": "yarn.io/gpu", "value": 2}]
                }
            }
        },
        {"resource": {"resource_value_map": [{"key": "memory-mb", "value": 64}, {"key": "yarn.io/gpu", "value": 2}]}},
        {"resource": {"memory_mb": 64, "vcores": 1, "gpus": 2}},
    ),
    "retries": (
        {
            "max-app-attempts": 5,
            "attempt-failures-validity-interval": 9000,
            "keep-containers-across-application-attempts": True,
        },
        {
            "max_app_attempts": 5,
            "attempt_failures_validity_interval": 9000,
            "keep_containers_across_application_attempts": True,
        },
        {"attempts": 5, "failure_window_ms": 9000, "keep_containers": True},
    ),
    "numbers that mean unset": (
        {"max-app-attempts": -1, "attempt-failures-validity-interval": 0},
        {"max_app_attempts": -1, "attempt_failures_validity_interval": 0, "application_timeouts": [{"timeout": -1}]},
        {"attempts": None, "failure_window_ms": None, "lifetime_ms": None},
    ),
    "ACLs": (
        {"am-container-spec": json_launch(**{"application-acls": entries(VIEW_APP="*", MODIFY_APP="bob ops")})},
        {
            "am_container_spec": message_launch(
                application_acls=[
                    {"access_type": ApplicationAccessType.VIEW_APP, "acl": "*"},
                    {"access_type": ApplicationAccessType.MODIFY_APP, "acl": "bob ops"},
                ]
            )
        },
        {"modify_acl": {"users": ["bob"], "groups": ["ops"], "everyone": False}},
    ),
    "files and variables in another order": (
        {
            "am-container-spec": json_launch(
                environment=entries(B="{{A}}", A=1),
                **{
                    "local-resources": entries(
                        **{
                            "run.sh": {"resource": "file:///opt/run.sh"},
                            "lib.zip": {"resource": "file:///opt/lib.zip", "type": "ARCHIVE"},
                        }
                    )
                },
            )
        },
        {
            "am_container_spec": message_launch(
                environment=[{"key": "A", "value": "1"}, {"key": "B", "value": "{{A}}"}],
                local_resources=[
                    file_message("lib.zip", LocalResourceType.ARCHIVE),
                    file_message("run.sh", LocalResourceType.FILE),
                ],
            )
        },
        {"kind": "MASTER"},
    ),
}


@pytest.mark.parametrize(("as_json", "as_message", "expected"), SUBMISSIONS.values(), ids=SUBMISSIONS)
def test_a_submission_gives_the_same_spec_and_environment(cluster, rest, rpc, as_json, as_message, expected):
    by_rest, by_rpc = rest.new_id(), rest.new_id()

    submit_by_rest(rest, by_rest, as_json)
    submit_by_rpc(rpc, by_rpc, as_message)

    spec = logged_spec(cluster, by_rest)
    assert spec == logged_spec(cluster, by_rpc)
    assert {name: spec[name] for name in expected} == expected
    # The environment is sealed, but an id can be used again only with the same one.
    submit_by_rpc(rpc, by_rest, as_message)
    submit_by_rest(rest, by_rpc, as_json)


def test_labels_and_tags_are_reported_in_yarns_form(cluster, rest, rpc, ann):
    job = Submission(command=["true"], labels=["gpu", "ssd"], tags=["Night", "b"])
    application_id = cluster.client(ann).submit_application(job)

    as_json = rest.app(application_id)
    message = rpc.call("getApplicationReport", application_id=convert.application_id(application_id)).application_report

    assert as_json["appNodeLabelExpression"] == message.app_node_label_expression == "gpu&&ssd"
    assert as_json["applicationTags"].split(",") == list(message.application_tags) == ["b", "night"]


def test_a_lifetime_set_by_one_protocol_is_read_by_the_other(rest, rpc):
    application_id = rest.submit()
    named = {"application_id": convert.application_id(application_id)}
    year = time.gmtime().tm_year + 2

    timeout = {"application_timeout_type": 1, "expire_time": f"{year}-01-01T09:00:00.250+0100"}
    [set_by_rpc] = rpc.call("updateApplicationTimeouts", **named, application_timeouts=[timeout]).application_timeouts
    read_by_rest = rest.get(f"/apps/{application_id}/timeouts/LIFETIME").json()["timeout"]
    assert set_by_rpc.expire_time == read_by_rest["expiryTime"] == f"{year}-01-01T08:00:00.250+0000"

    timeout = {"type": "LIFETIME", "expiryTime": f"{year}-02-01T09:00:00Z"}
    set_by_rest = rest.put(f"/apps/{application_id}/timeout", json=timeout).json()["timeout"]
    [read_by_rpc] = rpc.call("getApplicationReport", **named).application_report.app_timeouts
    assert set_by_rest["expiryTime"] == read_by_rpc.application_timeout.expire_time == f"{year}-02-01T09:00:00.000+0000"


def test_a_finished_application_keeps_its_priority_without_an_error(rest, rpc):
    application_id = rest.submit(priority=2)
    rest.kill(application_id)

    by_rest = rest.put(f"/apps/{application_id}/priority", json={"priority": 7}).json()
    by_rpc = rpc.call(
        "updateApplicationPriority",
        application_id=convert.application_id(application_id),
        application_priority={"priority": 7},
    )

    assert by_rest["priority"] == by_rpc.application_priority.priority == 2


@pytest.fixture
def node(cluster):
    """A node with a label, which has shut down when the test ends."""
    agent = cluster.add_agent("fast", "--label", "ssd")
    yield agent
    agent.stop()
    eventually(lambda: cluster.client().get_node_report("fast").state != "RUNNING")


def test_a_label_is_listed_only_while_a_node_in_service_has_it(cluster, rest, rpc, node):
    def labels():
        by_rest = [each["name"] for each in rest.get("/get-node-labels").json().get("nodeLabelInfo", [])]
        return by_rest, [each.name for each in rpc.call("getClusterNodeLabels").node_labels]

    assert labels() == (["ssd"], ["ssd"])

    node.stop()
    eventually(lambda: cluster.client().get_node_report("fast").state != "RUNNING")

    assert labels() == ([], [])


def test_a_reservation_gives_the_same_definition_and_listing(cluster, rest, rpc, node):
    arrival = int(time.time() + 3600) * 1000
    window = {"arrival": arrival, "deadline": arrival + 120_000}
    by_rest, by_rpc = rest.new_reservation_id(), rest.new_reservation_id()

    def reserve_by_rest(reservation_id, interpreter):
        stage = {"capability": {"memory": 64}, "num-containers": 1, "duration": 60_000}
        requests = {"reservation-request-interpreter": interpreter, "reservation-request": stage}
        definition = window | {"reservation-requests": requests}
        body = {"reservation-id": reservation_id, "queue": "prod", "reservation-definition": definition}
        return rest.reservation("submit", body)

    def reserve_by_rpc(reservation_id, interpreter):
        stage = {"capability": {"memory": 64}, "num_containers": 1, "duration": 60_000}
        definition = window | {"reservation_requests": {"interpreter": interpreter, "reservation_resources": [stage]}}
        named = convert.reservation_id(reservation_id)
        rpc.call("submitReservation", reservation_id=named, queue="prod", reservation_definition=definition)

    def listings():
        as_json = rest.look("/reservation/list", queue="prod", **{"end-time": 0}).json()["reservations"]
        messages = rpc.call("listReservations", queue="prod", end_time=0).reservations
        return [
            {each["reservation-id"] for each in as_json},
            {convert.reservation_text(each.reservation_id) for each in messages},
        ]

    assert "4 is not a reservation request interpreter" in reserve_by_rest(by_rest, 4).text
    with pytest.raises(RemoteError, match="4 is not a reservation request interpreter"):
        reserve_by_rpc(by_rpc, 4)
    assert reserve_by_rest(by_rest, 2).status_code == 202
    reserve_by_rpc(by_rpc, 2)

    one, other = (each.definition for each in cluster.client().list_reservations())
    assert one == other
    assert (one.interpreter, one.period_ms, one.stages[0].capability) == ("R_ORDER", 0, Resource(64, 1))
    assert listings() == [{by_rest, by_rpc}] * 2
    rest.reservation("delete", {"reservation-id": by_rpc})
    assert listings() == [{by_rest}] * 2


def test_a_queues_maxima_are_bounded_by_its_parents(cluster, rest, rpc, node, tmp_path):
    admin, queues = cluster.client(), tmp_path / "queues.toml"
    queues.write_text("""
        queues.team.max = { memory = "1G", vcores = 2 }
        queues."team.etl".max = { memory = "3G" }
    """)
    before = admin.get_queue_config()
    admin.configure_queues(queues)
    try:
        root = rest.get("/scheduler").json()["scheduler"]["schedulerInfo"]
        message = rpc.call("getQueueInfo", queue_name="root.team.etl").queue_info
    finally:
        admin.configure_queues(before)

    [team] = (each for each in root["queues"]["queue"] if each["queueName"] == "team")
    [etl] = team["queues"]["queue"]
    assert (etl["maxEffectiveCapacity"]["memory"], etl["maxEffectiveCapacity"]["vCores"]) == (1024, 2)
    assert (etl["maxCapacity"], etl["absoluteMaxCapacity"], etl["userLimitFactor"]) == (100, 25, 1)
    assert (message.queue_statistics.available_memory_mb, message.queue_statistics.available_vcores) == (1024, 2)
