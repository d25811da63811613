"""Two agents that each take themselves for the same node."""

import signal
import subprocess

import psutil
import pytest

from clew import Submission
from clew.adapters.client.agent_link import HttpLink
from clew.core.errors import ConflictError
from clew.core.nodes.protocol import NodeDescription
from clew.core.resources import Resource
from tests.adapters.agent import harness
from tests.processes import CLEW, Daemon, Processes, eventually, running
from tests.released import released_clew


@pytest.fixture(scope="module")
def own_cluster(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("copies")) as cluster:
        cluster.add_server()
        yield cluster


@pytest.mark.parametrize("written_by", ["this release", pytest.param("0.1.0", marks=pytest.mark.slow)])
def test_a_second_agent_on_a_copy_is_refused_and_nothing_runs_twice(own_cluster, tmp_path, written_by):
    def submit(then):
        command = ["sh", "-c", f"echo $CLEW_CONTAINER_ID >> {starts}; {then}"]
        return client.submit_application(Submission(command=command, tasks=2))

    name, program = f"cloned{len(written_by)}", released_clew() if written_by == "0.1.0" else CLEW
    client, agent, starts = own_cluster.client(), own_cluster.add_agent(name, program=program), tmp_path / "starts"
    before = submit(f"until [ -e {tmp_path}/go ]; do sleep 0.02; done")
    running(client, before, 2)
    subprocess.run(["cp", "-a", agent.folder, tmp_path / "copy"], check=True)
    env = {each: agent.env[each] for each in ("CLEW_SERVER", "CLEW_TOKEN")}

    copy = Daemon(tmp_path / "copy", agent.arguments, env).start()

    try:
        assert copy.process.wait(60) != 0
    finally:
        copy.kill()
    assert f'Another agent serves as "{name}"' in copy.output
    (tmp_path / "go").touch()
    for app in (before, submit("true")):
        assert client.wait_for_application(app, timeout=60).state == "FINISHED"
    assert len(starts.read_text().split()) == 4
    agent.stop()


@pytest.mark.parametrize("session", ["another boot", ""], ids=["this release", "0.1.0"])
def test_a_clone_of_the_whole_disk_is_refused_though_its_instance_is_the_same(own_cluster, session):
    name = f"imaged{len(session)}"
    agent = own_cluster.add_agent(name)
    instance = next(agent.home.rglob("identity.json")).read_text().split('"')[3]
    clone = HttpLink(own_cluster.urls, node=name, token=agent.env["CLEW_TOKEN"])
    clone.session = session

    with pytest.raises(ConflictError, match="cloned from one image"):
        clone.register(NodeDescription(name=name, instance=instance, host="elsewhere", capacity=Resource()))
    with pytest.raises(ConflictError):
        clone.orders(0)

    clone.transport.close()
    assert own_cluster.client().get_node_report(name).host == "127.0.0.1"
    agent.require_alive()
    agent.stop()


def test_a_clone_takes_the_place_of_a_silent_agent_which_is_then_refused(own_cluster):
    node = NodeDescription(name="silent", instance="1", host="127.0.0.1", capacity=Resource(1, 0))
    links = [HttpLink(own_cluster.urls, node="silent", token=own_cluster.servers[0].token) for _ in range(2)]
    for number, link in enumerate(links):
        link.session = f"boot {number}"
        link.register(node)

    assert links[1].orders(0).containers == ()
    with pytest.raises(ConflictError):
        links[0].orders(0)
    for link in links:
        link.transport.close()


@pytest.mark.slow
def test_an_agent_that_a_copy_replaced_while_it_hung_stops_its_containers_and_exits(own_cluster, tmp_path):
    def started(count):
        lines = eventually(lambda: len(lines := pids.read_text().split()) >= count and lines)
        return psutil.Process(int(lines[count - 1]))

    client, agent = own_cluster.client(), own_cluster.add_agent("hung", "--label", "hung")
    (pids := tmp_path / "pids").touch()
    client.submit_application(Submission(command=["sh", "-c", f"echo $$ >> {pids}; exec sleep 600"], labels=["hung"]))
    first = started(1)
    agent.signal(signal.SIGSTOP)
    subprocess.run(["cp", "-a", agent.folder, own_cluster.folder / "copy"], check=True)
    env = {each: agent.env[each] for each in ("CLEW_SERVER", "CLEW_TOKEN")}
    own_cluster.agents["copy"] = Daemon(own_cluster.folder / "copy", agent.arguments, env).start()
    retry = started(2)

    agent.signal(signal.SIGCONT)

    assert agent.process.wait(60) != 0
    assert not harness.running(first) and harness.running(retry)
    own_cluster.clear()
    own_cluster.agents["copy"].stop()
