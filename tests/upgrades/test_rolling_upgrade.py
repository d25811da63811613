"""A real 0.1.0 cluster on Kafka is upgraded under load, step by step as docs/operating/upgrade.md says."""

import json
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from clew import Resource, Submission
from clew.adapters.avro.event_codec import decode, formats
from clew.adapters.avro.registry import PREFIX_BYTES
from clew.adapters.client.transport import leads
from clew.core.formats.versions import FORMAT_LEVEL, VERSION
from tests.adapters.history.logs import read_all
from tests.faults.traffic import of_type, repeated
from tests.processes import CLEW, Processes, eventually, run_clew, running
from tests.released import released_clew, released_python

pytestmark = [pytest.mark.kafka, pytest.mark.slow, pytest.mark.timeout(900)]

BURN = [sys.executable, "-c", "import time\nwhile time.process_time() < 0.5: pass"]


class OldSender:
    """A program of 0.1.0's, which submits by topic and by HTTP throughout."""

    def __init__(self, cluster):
        self._acknowledged = cluster.folder / "acknowledged"
        self._acknowledged.touch()
        script = Path(__file__).with_name("steady_sender.py")
        command = [*released_python(), script, cluster.log_url, cluster.folder / "starts"]
        with self._acknowledged.open("w") as output:
            self._process = subprocess.Popen(command, env=cluster.env(), stdin=subprocess.PIPE, stdout=output)

    @property
    def acknowledged(self):
        """The application of each request id."""
        return dict(line.split() for line in self._acknowledged.read_text().split("\n")[:-1])

    def wait_until_flowing(self, client):
        """Until a job that was sent after this call, each way, has run."""
        enough = len(self.acknowledged) + 4
        eventually(lambda: self._process.poll() is not None or len(self.acknowledged) >= enough, 240)
        assert self._process.poll() is None
        for app in list(self.acknowledged.values())[-2:]:
            assert client.wait_for_application(app, 120).final_status == "SUCCEEDED"

    def finish(self):
        self._process.stdin.close()
        assert self._process.wait(240) == 0

    def close(self):
        self._process.kill()
        self._process.wait()


@contextmanager
def gate(starts, opened):
    """The command of a job that notes its start and runs until the block ends."""
    yield ["sh", "-c", 'echo "$CLEW_CONTAINER_ID" >> "$0"; until [ -e "$1" ]; do sleep 0.2; done', starts, opened]
    opened.touch()


def upgrade_and_restart(daemon):
    assert daemon.stop() == 0
    daemon.program = CLEW
    daemon.start()


def test_a_busy_cluster_of_0_1_0_is_upgraded_and_nothing_is_lost_or_run_twice(tmp_path, kafka_url):
    old, starts = released_clew(), tmp_path / "starts"
    (tmp_path / "input.txt").write_text("shipped under 0.1.0")
    with Processes(tmp_path, kafka_url) as cluster:
        leader, standby = cluster.add_server(program=old), cluster.add_server(program=old)
        agents = [cluster.add_agent(name, "--label", name, program=old) for name in ("one", "two")]
        client = cluster.client()
        cluster_id = client.get_cluster_metrics().cluster_id

        def submit(command, node, memory_mb, **rest):
            size = Resource(memory_mb, 1)
            return client.submit_application(Submission(command=command, resource=size, labels=[node], **rest))

        with closing(OldSender(cluster)) as sender:
            with gate(starts, tmp_path / "open") as until_open:
                survivors = [submit(until_open, node, 3072) for node in ("one", "two")]
                containers = [running(client, app)[0].container_id for app in survivors]
                show = ["sh", "-c", 'echo "$SECRET $(cat input.txt)"']
                waiting = submit(show, "one", 2048, env={"SECRET": "sealed,"}, files=[tmp_path / "input.txt"])
                sender.wait_until_flowing(client)

                upgrade_and_restart(standby)
                sender.wait_until_flowing(client)
                too_soon = cluster.clew("upgrade", "--yes", "--server", leader.url, check=False)
                assert too_soon.returncode == 1 and "runs Clew 0.1.0, which is too old" in too_soon.stderr

                # An old server can still follow the new leader, and it holds up the upgrade.
                assert leader.stop() == 0
                eventually(lambda: leads(standby.url, cluster_id))
                leader.start()
                sender.wait_until_flowing(client)
                refused = cluster.clew("upgrade", "--yes", check=False)
                assert refused.returncode == 1 and f"{leader.url} runs 0.1.0" in refused.stderr
                upgrade_and_restart(leader)

                upgrade_and_restart(agents[0])
                eventually(lambda: list(client.get_upgrade_plan().old_agents) == ["two"])
                sender.wait_until_flowing(client)
                assert cluster.json("status")["format_level"] == 1
                run_clew("verify", "--log", kafka_url, env=cluster.env(), program=old)

                upgraded = cluster.clew("upgrade", input="y\n")
                assert "two (0.1.0)" in upgraded.stderr and "one (" not in upgraded.stderr
                assert cluster.json("status")["format_level"] == FORMAT_LEVEL
                sender.wait_until_flowing(client)

                upgrade_and_restart(agents[1])
                eventually(lambda: client.get_node_report("two").version == VERSION)
                standby.kill()
                sender.wait_until_flowing(client)
                assert [running(client, app)[0].container_id for app in survivors] == containers
                assert client.get_application_report(waiting).state == "ACCEPTED"
            sender.finish()

        for app in [*survivors, waiting, *sender.acknowledged.values()]:
            assert client.wait_for_application(app, 120).final_status == "SUCCEEDED"
        assert cluster.clew("app", "logs", waiting).stdout == "sealed, shipped under 0.1.0\n"
        assert [client.get_container_report(each).cpu_ms for each in containers] == [None, None]

        cluster.clew("run", "--name", "burn", "--", *BURN)
        (burner,) = client.get_applications(search="burn")
        (container,) = cluster.json("container", "list", burner.application_id)
        assert 450 <= container["cpu_ms"] <= container["finish_time"] - container["start_time"] + 50
        usage = {each["key"]: each["cpu_seconds"] for each in cluster.json("usage", "--by", "app")}
        assert usage[burner.application_id] == container["cpu_ms"] / 1000
        assert json.loads(cluster.clew("verify", "--json").stdout)["ok"]

    values = read_all(kafka_url)
    entries = [decode(value, position) for position, value in enumerate(values, 1)]
    submitted = [(each.request_key, each.application_id) for each in of_type(entries, "ApplicationSubmitted")]
    assert sender.acknowledged.items() <= set(submitted)
    assert repeated(key for key, _ in submitted) == repeated(starts.read_text().split()) == []
    assert repeated(each.application_id for each in of_type(entries, "ContainerGranted")) == []
    assert not of_type(entries, "RequestRefused", "RecordsRefused", "NodeLost", "NodeRebooted")
    (raised,) = of_type(entries, "FormatLevelRaised")
    assert {formats()[value[:PREFIX_BYTES]].level for value in values[: raised.position - 1]} == {1}
