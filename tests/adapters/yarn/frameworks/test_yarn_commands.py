"""`yarn logs` and `yarn top`, unchanged, with a token."""

import re

import httpx
import pytest

from clew import Submission
from clew.adapters.yarn.container_logs import MAX_LOG_FILES
from clew.adapters.yarn.rpc import convert
from tests.adapters.yarn.frameworks.estate import Estate
from tests.adapters.yarn.rpc.client import RpcClient
from tests.processes import eventually, output, running
from tools import frameworks, hadoop

VERSIONS = [frameworks.HADOOP_VERSION, pytest.param(hadoop.HADOOP_VERSION, marks=pytest.mark.slow)]
WRITE = "mkdir logs; seq 500000 > logs/syslog; echo kept > 'logs/é +%.log'; touch logs/empty; echo err >&2; echo out"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Estate(tmp_path_factory.mktemp("commands")) as cluster:
        cluster.add_server()
        cluster.add_agent()
        yield cluster


@pytest.fixture
def cluster(shared):
    yield shared
    shared.clear()
    assert "Traceback" not in shared.servers[0].output


def yarn(cluster, *arguments, user="ann", version=frameworks.HADOOP_VERSION):
    variables = {"HADOOP_TOKEN_FILE_LOCATION": str(cluster.credentials(user)), "LC_ALL": "C.UTF-8", "TERM": "xterm"}
    return cluster.start(frameworks.hadoop_home(version) / "bin/yarn", *arguments, **variables)


def start_job(cluster, user="ann", **settings):
    client = cluster.client(cluster.client().create_token(user=user).token)
    app_id = client.submit_application(Submission(command=["sh", "-c", f"{WRITE}; sleep 600"], **settings))
    containers = running(client, app_id, settings.get("tasks", 1))
    eventually(lambda: all(output(client, each) for each in containers))
    return app_id, containers


def logs_in(text):
    assert "\tat org.apache" not in text
    found = re.findall(r"(?s)Container: (\S+) on .*?LogType:(.*?)\n.*?LogContents:\n(.*?)End of LogType", text)
    return {(container, name): content.strip() for container, name, content in found}


@pytest.mark.parametrize("version", VERSIONS)
def test_every_log_is_printed_while_the_application_runs_and_after_it_ends(cluster, version):
    app_id, containers = start_job(cluster, tasks=2)
    written = {"stdout": "out", "stderr": "err", "empty": "", "syslog": "\n".join(map(str, range(1, 500_001)))}
    expected = {(each.container_id, name): text for each in containers for name, text in written.items()}
    expected |= {(each.container_id, "é +%.log"): "kept" for each in containers}

    def yarn_logs(user="ann"):
        return yarn(cluster, "logs", "-applicationId", app_id, user=user, version=version)

    assert logs_in(yarn_logs().finish()) == expected
    cluster.clear()
    assert logs_in(yarn_logs().finish()) == expected
    refused = yarn_logs("bob").finish(255)
    assert (logs_in(refused), "may not view" in refused) == ({}, True)


def test_a_ticket_opens_only_one_applications_logs_and_ends_with_its_token(cluster):
    (_, [container]), (_, [other]) = start_job(cluster), start_job(cluster)
    issued = cluster.client().create_token(user="ann")
    with RpcClient(cluster.servers[0]) as wire:
        wire.log_in(issued.token)
        report = wire.call("getContainerReport", container_id=convert.container_id(container.container_id))

    def get(of=container, path="/stdout?size=-2"):
        return httpx.get(
            f"{report.container_report.node_http_address}/ws/v1/node/containers/{of.container_id}/logs{path}"
        )

    assert logs_in(get().text) == {(container.container_id, "stdout"): "t"}
    assert (get(other).status_code, get(path="/none").status_code) == (401, 404)
    cluster.client().cancel_token(issued.token_id)
    assert get().status_code == 401


def test_log_files_beyond_the_limit_are_said_to_be_omitted(cluster):
    cluster.clew("run", "--", "sh", "-c", f"mkdir logs; cd logs; touch $(seq {MAX_LOG_FILES + 1})")
    app = cluster.newest()

    logs = logs_in(yarn(cluster, "logs", "-applicationId", app.application_id, user=app.user).finish())

    assert len(logs) == MAX_LOG_FILES + 3 and "clew app fetch" in logs[app.outcome_container_id, "omitted"]


def test_the_log_link_shows_the_log_files_too(cluster):
    _, [container] = start_job(cluster)
    server = cluster.servers[0]

    text = httpx.get(
        f"{server.url}/node/containerlogs/{container.container_id}/ann",
        headers={"Authorization": f"Bearer {server.token}"},
    ).text

    assert text.startswith("out\nerr\n\n==> syslog <==\n1\n2\n") and text.endswith("==> é +%.log <==\nkept\n")


@pytest.mark.slow
def test_logs_come_from_a_new_leader_and_a_lost_node_is_named(tmp_path):
    with Estate(tmp_path) as cluster:
        for _ in range(2):
            cluster.add_server("--node-timeout", "5s")
        for _ in range(2):
            cluster.add_agent(vcores=1)
        app_id, containers = start_job(cluster, tasks=2)
        admin = cluster.client()
        cluster.clear()
        cluster.agents["node2"].kill()
        cluster.servers[0].kill()
        eventually(lambda: admin.get_node_report("node2").state == "LOST")
        cluster.servers[0].start()

        logs = logs_in(yarn(cluster, "logs", "-applicationId", app_id).finish())

        by_node = {each.assigned_node: each.container_id for each in containers}
        assert logs[by_node["node1"], "stdout"] == "out"
        assert "node2, which is LOST" in logs[by_node["node2"], "unavailable"]


@pytest.mark.parametrize("version", VERSIONS)
def test_yarn_top_shows_its_counts(tmp_path, version):
    with Estate(tmp_path) as cluster:
        cluster.add_server()
        cluster.add_agent()
        cluster.clew("run", "--queue", "prod", "--", "true")
        cluster.clew("run", "--", "false", check=False)
        start_job(cluster)

        top = yarn(cluster, "top", "-rows", 30, "-cols", 200, version=version)
        top.until(lambda: "application_" in top.output)

    shown = top.output
    assert "1 running, 3 submitted, 0 pending, 1 completed, 0 killed, 1 failed" in shown
    assert "1 active users" in shown and "Containers: 1 allocated, 0 pending, 0 reserved" in shown
    assert "Exception" not in shown and " -1 " not in shown
