"""Hadoop's own clients and commands, unchanged, with the files that `clew yarn-config` and `clew token` write."""

import re

import pytest

from clew import Client, Resource, Submission
from tests.adapters.yarn.rpc.cluster import YarnCluster

CLI = "org.apache.hadoop.yarn.client.cli."


def facts(done):
    return dict(line.split(": ", 1) for line in done.stdout.splitlines())


def size(memory, vcores):
    return f"<memory:{memory}, vCores:{vcores}>"


def test_every_call_of_yarn_client(cluster):
    seen = facts(cluster.java("EveryClientCall", credentials=cluster.credentials("ann")))

    app = seen["submitApplication"]
    attempt, master = (
        f"{app.replace('application', 'appattempt')}_000001",
        f"{app.replace('application', 'container')}_01_000001",
    )
    may_submit = ",".join(
        f"root{queue}[SUBMIT_APPLICATIONS]" for queue in (".default", ".prod", ".research.vision", ".research", "")
    )
    refusals = {
        "signalToContainer": "YARNFeatureNotEnabledException Clew does not support signalling a container.",
        "failApplicationAttempt": "YARNFeatureNotEnabledException Clew does not support failing an attempt.",
        "unknown application": "ApplicationNotFoundException",
        "unknown attempt": "ApplicationAttemptNotFoundException",
        "unknown container": "ContainerNotFoundException",
        "unknown queue": 'YarnException Queue "prd" does not exist. Did you mean "root.prod"?',
        "oversized reservation": "YarnException Stage 1 needs",
        "cancel again": "InvalidToken",
    }
    assert {name: seen.pop(name)[: len(start)] for name, start in refusals.items()} == refusals
    assert seen == {
        "createApplication": size(4096, 4),
        "submitApplication": app,
        "submitApplication again": app,
        "getApplicationReport": f"true ann root.default 3 [nightly] ACCEPTED UNDEFINED {size(256, 1)}",
        "getApplications": "true",
        "getApplications by type": app,
        "getApplications by state": "0",
        "getApplications by all": app,
        "getApplicationAttempts": attempt,
        "getApplicationAttemptReport": f"LAUNCHED {master}",
        "getContainers": master,
        "getContainerReport": f"RUNNING {size(256, 1)}",
        "moveApplicationAcrossQueues": "root.prod",
        "getQueueInfo applications": app,
        "updateApplicationPriority": "7",
        "updateApplicationTimeouts": "2099-01-01T08:00:00.250+0000",
        "killApplication": "KILLED KILLED Killed by ann: no longer needed",
        "getAMRMToken": "YARN_AM_RM_TOKEN null",
        "getYarnClusterMetrics": "2",
        "getNodeReports": f"fast{size(4096, 4)},plain{size(4096, 4)}",
        "getNodeReports lost": "0",
        "getClusterNodeLabels": "ssd",
        "getNodeToLabels": "fast[ssd]",
        "getLabelsToNodes": "fast",
        "getResourceTypeInfo": "memory-mb,vcores",
        "getQueueInfo": "prod root.prod RUNNING 60 1.0 null",
        "getAllQueues": "root.default,root.prod,root.research,root.research.vision",
        "getRootQueueInfos": "default,prod,research",
        "getChildQueueInfos": "vision",
        "getQueueAclsInfo": may_submit,
        "submitReservation": f"ann nightly {size(512, 1)} 60000",
        "updateReservation": f"ann nightly {size(1024, 2)} 60000",
        "listReservations": "1",
        "deleteReservation": "true",
        "getRMDelegationToken": "RM_DELEGATION_TOKEN ann ann",
        "renew": "24",
    }


def test_a_java_master_starts_resizes_and_stops_containers(cluster, tmp_path):
    (shipped := tmp_path / "my data #1.txt").write_text("shipped\n")

    seen = facts(cluster.java("UnmanagedMaster", shipped, credentials=cluster.credentials("ann")))

    app, brief = cluster.client().get_application_report(seen.pop("application")), seen.pop("brief")
    assert seen.pop("start twice") != "nothing"
    assert seen == {
        "register": "root.default",
        "granted": "1/5/256,2/5/256,3/5/256",
        "status": "RUNNING",
        "updated": "1/INCREASE_RESOURCE/512,2/DECREASE_RESOURCE/128",
        "ended": "-100,-105,7",
        "allocate after finish": "0",
    }
    assert (app.final_status, app.diagnostics, app.tracking_url) == ("SUCCEEDED", "All done.", "http://127.0.0.1:4040")
    assert cluster.clew("container", "logs", brief).stdout == f"shipped\nhello {brief}\n1\n"


def test_hadoops_commands_list_show_move_and_kill(cluster):
    admin, port, credentials = cluster.client(), cluster.servers[0].rpc_port, cluster.credentials("ops", "--admin")
    app = admin.submit_application(Submission(command=["sleep", "600"], name="sleeper", resource=Resource(256, 1)))

    def yarn(command, *arguments):
        return cluster.java(CLI + command, *arguments, credentials=credentials).stdout

    assert re.search(
        rf"{app}\s+sleeper\s+YARN\s+\S+\s+root.default\s+RUNNING", yarn("ApplicationCLI", "application", "-list")
    )
    assert "Successfully completed move." in yarn(
        "ApplicationCLI", "application", "-movetoqueue", app, "-queue", "prod"
    )
    assert "Queue : root.prod\n" in yarn("ApplicationCLI", "application", "-status", app)
    assert re.findall(rf"(\w+):{port}\s+RUNNING", yarn("NodeCLI", "-list")) == ["fast", "plain"]
    assert "Memory-Capacity : 4096MB" in yarn("NodeCLI", "-status", f"fast:{port}")
    assert re.search(
        r"Queue Path : root.prod\s+State : RUNNING\s+Capacity : 60\.0", yarn("QueueCLI", "-status", "prod")
    )
    assert f"Killing application {app}" in yarn("ApplicationCLI", "application", "-kill", app)
    assert admin.get_application_report(app).diagnostics == "Killed by ops."


def test_a_client_with_no_credentials_is_told_at_once_how_to_get_them(cluster):
    done = cluster.java(f"{CLI}NodeCLI", "-list", check=False)

    assert done.returncode != 0
    assert "AccessControlException: This server needs a token" in done.stderr
    assert "--credentials FILE" in done.stderr


@pytest.mark.slow
def test_under_simple_authentication_a_client_is_who_it_says(tmp_path):
    (shipped := tmp_path / "data").write_text("shipped\n")
    with YarnCluster(tmp_path) as cluster:
        server = cluster.add_server("--auth", "simple")
        with Client(server.url) as owner:
            (server.home / "token").write_text(owner.create_token(user="ops", admin=True).token)
        cluster.add_agent()

        seen = facts(cluster.java("UnmanagedMaster", shipped, HADOOP_USER_NAME="bob"))

        app = cluster.client().get_application_report(seen["application"])
        assert (app.user, app.final_status) == ("bob", "SUCCEEDED")
