from prometheus_client.parser import text_string_to_metric_families

from clew import Resource, Submission
from tests.adapters.console.jobs import start
from tests.processes import Processes, eventually


def scrape(http, token):
    response = http.get("/metrics", headers={"Authorization": f"Bearer {token}"})
    families = list(text_string_to_metric_families(response.raise_for_status().text))
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_tell_of_use_waits_fairness_latency_and_refusals(cluster, visitor):
    admin, http = cluster.client(), visitor(cluster.url)
    start(admin, queue="prod", tasks=2, resource=Resource(1024, 4))
    admin.submit_application(Submission(command=["true"], queue="default", resource=Resource(1024, 4)))
    assert http.get("/metrics", headers={"Authorization": "Bearer wrong"}).status_code == 401

    seen = scrape(http, cluster.token)

    assert seen["clew_queue_used", "root.prod", "vcores"] == 8
    assert seen["clew_queue_used", "root", "memory_bytes"] == 2 * 2**30
    assert seen["clew_queue_min", "root.prod", "vcores"] == 4
    assert seen["clew_queue_pending", "root.default", "vcores"] == 4
    assert seen["clew_queue_applications", "root.default", "waiting"] == 1
    assert seen["clew_queue_wait_seconds_count", "root.prod"] == 1
    assert seen["clew_queue_longest_wait_seconds", "root.default"] > 0
    assert seen["clew_queue_longest_wait_seconds", "root.prod"] == 0
    assert seen["clew_unfairness_ratio", "vcores", "weighted"] == 0.5
    assert seen["clew_nodes", "RUNNING"] == seen["clew_applications", "RUNNING"] == seen["clew_leader",] == 1
    assert seen["clew_refusals_total", "AuthenticationError"] == 1
    assert seen["clew_commit_seconds_count",] > 0
    assert seen["clew_scheduling_seconds_count",] > 0


def test_every_metric_is_clews_and_is_documented(cluster, visitor, pytestconfig):
    start(cluster.client())
    text = visitor(cluster.url, cluster.token).get("/metrics").text
    names = {line.split()[2] for line in text.splitlines() if line.startswith("# TYPE") and "_created" not in line}
    manual = (pytestconfig.rootpath / "docs/operating/metrics.md").read_text()

    assert len(names) > 20
    assert [name for name in names if not name.startswith("clew_") or f"`{name}`" not in manual] == []


def test_a_standby_shows_pages_and_its_lag_and_sends_changes_to_the_leader(tmp_path, visitor):
    with Processes(tmp_path) as cluster:
        leader, standby = cluster.add_server(), cluster.add_server()
        app = cluster.client().submit_application(Submission(command=["true"]))
        position, http = cluster.client().get_cluster_metrics().position, visitor(standby.url, leader.token)

        def caught_up():
            seen = scrape(http, leader.token)
            return seen["clew_log_position",] >= position and seen["clew_standby_lag_seconds",] == 0

        eventually(caught_up)
        assert scrape(http, leader.token)["clew_leader",] == 0
        assert http.get(f"/apps/{app}").status_code == 200
        refused = http.post(f"/apps/{app}/kill")
        assert (refused.status_code, f'href="{leader.url}/apps/{app}"' in refused.text) == (503, True)
