"""Real servers, agents and brokers are killed and paused under steady submissions, and no promise is broken."""

import http.client
import json
import signal
import time
from contextlib import closing, suppress

import pytest

from clew import UnavailableError
from clew.adapters.client.transport import leads
from clew.adapters.log.kafka.client_factory import KafkaClientFactory
from tests.faults.traffic import Traffic, of_type
from tests.processes import Processes, eventually
from tests.tools.jars import own_cluster

pytestmark = pytest.mark.kafka


class Faults:
    def __init__(self, kafka, cluster, traffic):
        self.kafka, self.cluster, self.traffic = kafka, cluster, traffic
        self.client = cluster.client()
        self.cluster_id = self.client.get_cluster_metrics().cluster_id

    def leader(self):
        return eventually(lambda: [each for each in self.cluster.servers if leads(each.url, self.cluster_id)])[0]

    def kill_the_leader(self):
        leader = self.leader()
        leader.kill()
        self.traffic.wait_until_flowing()
        successor = self.leader()
        leader.start()
        assert self.leader() is successor

    def pause_the_leader_past_a_takeover(self):
        leader = self.leader()
        with closing(http.client.HTTPConnection(leader.url.removeprefix("http://"), timeout=60)) as connection:
            connection.connect()
            leader.signal(signal.SIGSTOP)
            try:
                # This is the first thing that it sees on waking, while it still believes that it leads.
                body = json.dumps({"spec": {"name": "stale", "launch": {"command": ["true"]}}})
                connection.request("POST", "/v1/applications", body, {"Authorization": f"Bearer {leader.token}"})
                self.traffic.wait_until_flowing()
            finally:
                leader.signal(signal.SIGCONT)
            assert connection.getresponse().status in (307, 503)
        eventually(leader.is_ready)

    def restart_the_broker(self):
        (broker,) = self.kafka.brokers
        broker.kill()
        with pytest.raises(UnavailableError, match="Kafka"):
            self.cluster.client(patience=0).create_token(user="unlucky")
        broker.start()

    def kill_the_partitions_leader(self):
        def in_sync():
            with suppress(UnavailableError), connection.translate_errors(), connection.admin() as admin:
                described = admin.describe_topics(["clew.events", "clew.requests", "__transaction_state"])
                partitions = {topic["name"]: topic["partitions"][0] for topic in described}
                return all(len(each["isr_nodes"]) == 3 for each in partitions.values()) and partitions["clew.events"]

        connection = KafkaClientFactory(self.kafka.address.split(","))
        broker = self.kafka.brokers[eventually(in_sync, 120)["leader_id"] - 1]
        broker.kill()
        self.traffic.wait_until_flowing()
        broker.start()

    def kill_an_agent(self):
        agent = self.cluster.agents["node1"]
        agent.kill()
        agent.start()


def run_with_faults(kafka, folder, faults):
    with Processes(folder, f"kafka://{kafka.address}/clew") as cluster:
        for _ in range(2):
            cluster.add_server()
        for _ in range(2):
            cluster.add_agent()
        with Traffic(cluster) as traffic:
            injector = Faults(kafka, cluster, traffic)
            survivor = injector.client.submit_application(traffic.job("survivor", seconds=3600))
            traffic.wait_until_flowing()
            for fault in faults:
                started = time.monotonic()
                try:
                    fault(injector)
                    traffic.wait_until_flowing()
                except AssertionError as error:
                    error.add_note("\n".join(f"{each.url}:\n{each.output[-3000:]}" for each in cluster.servers))
                    raise
                print(f"{fault.__name__}: over in {time.monotonic() - started:.1f} s", flush=True)
            entries = traffic.finish()

        assert [each.state for each in injector.client.get_containers(survivor)] == ["RUNNING"]
        assert "stale" not in {entry.spec.name for entry in of_type(entries, "ApplicationSubmitted")}
        for daemon in [*cluster.servers, *cluster.agents.values()]:
            daemon.require_alive()
            assert "Traceback" not in daemon.output
        print(
            f"{len(faults)} faults, {len(of_type(entries, 'LeaderElected'))} terms, {len(entries):,} events; "
            f"{len(traffic.by_http):,} submissions by HTTP and {len(traffic.by_topic):,} by topic, each obeyed once."
        )


EACH_PROCESS = [Faults.kill_the_leader, Faults.pause_the_leader_past_a_takeover, Faults.kill_an_agent]


@pytest.mark.timeout(400)
def test_each_fault_once_on_one_broker(tmp_path):
    with own_cluster() as kafka:
        run_with_faults(kafka, tmp_path, [*EACH_PROCESS, Faults.restart_the_broker])


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_each_fault_three_times_on_three_brokers(tmp_path):
    with own_cluster(3) as kafka:
        run_with_faults(kafka, tmp_path, 3 * [*EACH_PROCESS, Faults.kill_the_partitions_leader])
