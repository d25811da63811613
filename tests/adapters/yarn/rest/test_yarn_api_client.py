"""The `yarn-api-client` package, unchanged, under each way of authenticating."""

import pytest
from yarn_api_client import ResourceManager
from yarn_api_client.auth import SimpleAuth
from yarn_api_client.errors import APIError

from clew import LocalCluster
from tests.adapters.yarn.rest.client import definition, submission
from tests.processes import Processes, eventually


def bearer(token):
    def sign(request):
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    return sign


@pytest.fixture(scope="module", params=["token", "simple"])
def rm(request, queue_file):
    with LocalCluster(queues=queue_file, auth=request.param) as cluster:
        token = cluster.client().create_token(user="ann").token if request.param == "token" else None
        yield ResourceManager([cluster.url], auth=bearer(token) if token else SimpleAuth("ann"))


def submit(rm, *command, **more):
    app_id = rm.cluster_new_application().data["application-id"]
    rm.cluster_submit_application(submission(app_id, *command, **more))
    return app_id


def test_an_application_is_submitted_listed_moved_and_killed(rm):
    app_id = submit(rm, application_name="nap", application_type="Sleep", application_tags={"tag": "night"})

    found = rm.cluster_applications(states=["ACCEPTED"], application_types=["sleep"], application_tags=["night"])
    assert [(app["id"], app["user"], app["name"]) for app in found.data["apps"]["app"]] == [(app_id, "ann", "nap")]

    assert rm.cluster_change_application_queue(app_id, "etl").data == {"queue": "root.team.etl"}
    assert rm.cluster_change_application_priority(app_id, 3).data == {"priority": 3}
    rm.cluster_update_application_timeout(app_id, "LIFETIME", "2099-01-01T09:00:00.250+02:00")
    timeout = rm.cluster_application_timeout(app_id, "LIFETIME").data["timeout"]
    assert timeout["expiryTime"] == "2099-01-01T07:00:00.250+0000"

    assert rm.cluster_application_kill(app_id).data == {"state": "KILLED"}
    assert rm.cluster_application(app_id).data["app"]["finalStatus"] == "KILLED"


def test_a_monitor_follows_an_application_down_to_its_container_and_up_to_its_queue(rm):
    eventually(lambda: not rm.cluster_metrics().data["clusterMetrics"]["allocatedMB"])
    app_id = submit(rm, queue="root.team.etl")

    def attempt():
        [only] = rm.cluster_application_attempts(app_id).data["appAttempts"]["appAttempt"]
        return only["containerId"] and only

    ids = app_id, eventually(attempt)["appAttemptId"]
    [container] = rm.cluster_application_attempt_containers(*ids).data["container"]
    assert rm.cluster_node(container["nodeId"]).data["node"]["usedMemoryMB"] == container["allocatedMB"] == 1024
    assert rm.cluster_application_attempt_info(*ids).data["amContainerId"] == container["containerId"]
    partition = rm.cluster_queue_partition(rm.cluster_scheduler_queue("etl"), "")
    assert (partition["absoluteUsedCapacity"], partition["absoluteMaxCapacity"]) == (12.5, 50)
    assert "has not registered" in rm.application_activities(app_id).data["appActivities"]["diagnostic"]
    rm.cluster_application_kill(app_id)


def test_a_reservation_is_made_changed_used_and_given_up(rm):
    reservation_id = rm.cluster_new_reservation().data["reservation-id"]
    named = {"reservation-id": reservation_id}

    rm.cluster_submit_reservation(named | {"queue": "plan", "reservation-definition": definition(1)})
    rm.cluster_update_reservation(named | {"reservation-definition": definition(2)})
    [listed] = rm.cluster_reservations("plan", include_resource_allocations=True).data["reservations"]
    assert [each["resource"]["memory"] for each in listed["resource-allocations"]] == [2048]

    app_id = submit(rm, queue="plan", reservation_id=reservation_id)
    assert rm.cluster_get_application_queue(app_id).data == {"queue": "root.plan"}
    rm.cluster_application_kill(app_id)

    rm.cluster_delete_reservation(reservation_id)
    assert rm.cluster_reservations("plan", reservation_id).data == {}


def test_a_refusal_reaches_the_caller_with_its_reason(rm):
    with pytest.raises(APIError, match=r"400.*Did you mean.*root\.plan"):
        submit(rm, queue="plam")
    with pytest.raises(APIError, match=r"501.*clew queue apply"):
        rm.cluster_modify_scheduler_conf_mutation({})


def test_a_standby_sends_clients_to_the_leader(tmp_path):
    with Processes(tmp_path) as cluster:
        leader, standby = cluster.add_server("--auth", "simple"), cluster.add_server("--auth", "simple")
        rm = ResourceManager([standby.url, leader.url], auth=SimpleAuth("ann"))

        app_id = submit(rm)

        assert rm.get_active_endpoint() == standby.url
        assert rm.cluster_information().data["clusterInfo"]["haState"] == "STANDBY"
        assert rm.cluster_application(app_id).data["app"]["user"] == "ann"
        reply = rm.session.get(f"{standby.url}/ws/v1/cluster/apps?limit=1", allow_redirects=False)
        assert (reply.status_code, reply.headers["Location"]) == (307, f"{leader.url}/ws/v1/cluster/apps?limit=1")
        assert reply.text.startswith("This is standby RM.")
        assert [rm.session.get(f"{each.url}/isActive").status_code for each in (leader, standby)] == [200, 405]
        # A bearer token would not survive the redirects, so its holder is made to choose the leader.
        assert ResourceManager([standby.url, leader.url], auth=bearer("any")).get_active_endpoint() == leader.url
