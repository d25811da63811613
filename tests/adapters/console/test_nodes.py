"""The pages and commands that say what happened to a node."""

import re

from playwright.sync_api import expect

from clew import Resource
from clew.adapters.console.login_tickets import link
from tests.adapters.console.jobs import start, words
from tests.processes import Processes, clean_env, eventually, run_clew

DRAINED = "drained-worker-with-a-long-name"


def test_a_killed_agent_and_a_drained_node_each_show_their_cause_and_the_jobs_that_lost_containers(open_tab, tmp_path):
    with Processes(tmp_path) as cluster:
        server = cluster.add_server("--node-timeout", "5s")
        agent, admin = cluster.add_agent("dead", "--label", "a"), cluster.client()
        cluster.add_agent(DRAINED, "--label", "b")
        admin.kill_application(start(admin, name="bystander", labels=["a"]))
        etl = start(admin, name="etl", tasks=2, labels=["a"])
        start(admin, name="training", labels=["b"])
        tab = open_tab(viewport={"width": 390, "height": 700})
        tab.goto(link(server.url, server.token))
        tab.goto(f"{server.url}/nodes")

        admin.drain_node(DRAINED, 0, "New disk")
        agent.kill()

        expect(tab.locator("#node-dead")).to_contain_text("Its agent stopped sending heartbeats.")
        expect(tab.locator(f"#node-{DRAINED}")).to_contain_text("Drained: New disk")
        expect(tab.locator("#node-dead time")).to_be_in_viewport(ratio=1)
        for node, job, loss in ("dead", "etl", r"task 0,\s+task 1"), (DRAINED, "training", "task 0"):
            tab.goto(f"{server.url}/nodes")
            tab.get_by_role("link", name=node, exact=True).click()
            expect(tab.locator("#lost tbody th a")).to_have_text([job])
            expect(tab.locator("#lost .fill")).to_have_text(re.compile(rf"{loss}\s+{node} was (lost|drained)"))
        tab.goto(f"{server.url}/events?subject=dead")
        expect(tab.get_by_text("ended with status -100")).to_have_count(2)
        ends = [line for line in cluster.clew("audit", "dead").stdout.splitlines() if "status -100" in line]
        assert [f'of {etl} "etl"' in line for line in ends] == [True, True]
        assert re.search(r"Reason +Its agent stopped", cluster.clew("node", "status", "dead").stdout)
        assert [each["task"] for each in cluster.json("container", "list", "--node", "dead", "--lost")] == [1, 0]


def test_the_past_lists_only_the_jobs_that_had_a_container_on_the_node_then(cluster, visitor, tmp_path):
    admin, http = cluster.client(), visitor(cluster.url, cluster.token)
    other = cluster.add_node(Resource(8192, 8))
    script = f"[ $CLEW_TASK_INDEX = 0 ] || exec sleep 600; until [ -e {tmp_path}/end ]; do sleep 0.1; done"
    app = start(admin, script, name="spread", queue="prod", tasks=2, resource=Resource(1024, 5))
    node, during = admin.get_containers(app)[0].assigned_node, admin.get_cluster_metrics().position
    (tmp_path / "end").touch()
    eventually(lambda: admin.get_containers(app)[0].exit_status == 0)
    afterwards = admin.get_cluster_metrics().position
    admin.kill_application(app)
    admin.drain_node(other)

    def listed(*options):
        env = clean_env(CLEW_HOME=str(tmp_path), CLEW_SERVER=cluster.url, CLEW_TOKEN=cluster.token)
        return run_clew(
            "app", "list", "--node", node, "--search", "spread", "--count", *options, env=env
        ).stdout.strip()

    assert [listed("--at", during), listed("--at", afterwards), listed("--at", afterwards, "--all")] == ["1", "0", "1"]
    for position, expected in (during, True), (afterwards, False):
        assert ("spread" in words(http.get(f"/nodes/{node}?at={position}"))) is expected
        assert ("spread" in words(http.get(f"/apps?node={node}&state=running&at={position}"))) is expected


def test_a_stranger_is_told_that_containers_are_left_out(cluster, visitor):
    node = cluster.client().get_containers(start(cluster.client("alice"), name="secret"))[0].assigned_node

    page = visitor(cluster.url, cluster.client().create_token(user="bob").token).get(f"/nodes/{node}")

    assert "secret" not in page.text and "that you may not view are left out" in words(page, "running")


def test_a_node_that_is_unknown_or_had_not_joined_says_so(cluster, visitor):
    http = visitor(cluster.url, cluster.token)

    assert [http.get(f"/nodes/{name}").status_code for name in ("nod1", "prod")] == [404, 404]
    assert "had joined by this time" in words(http.get("/nodes/node1?at=1", follow_redirects=True))
