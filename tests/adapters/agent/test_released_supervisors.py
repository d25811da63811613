"""Today's agent takes over the containers that 0.1.0's agent started."""

import json
import subprocess
from pathlib import Path

import pytest

from clew.adapters.agent import spawner
from clew.core.containers.exits import ExitStatus
from clew.core.resources import Resource
from tests.adapters.agent.harness import ME, running, wait_for
from tests.released import released_python

OLD_AGENT = """
import sys, threading
from pathlib import Path
from clew.adapters.agent.agent import Agent
from clew.adapters.agent.settings import AgentSettings
from clew.core.nodes.protocol import ContainerOrder, LaunchOrder, Orders
from clew import Resource

launch = LaunchOrder(user=sys.argv[2], command=("sh", "-c", sys.argv[3]))
order = ContainerOrder(container_id="old", resource=Resource(64, gpus=1), launch=launch)

class Link:
    def container_env(self): return {}
    def register(self, node): pass
    def blob(self, digest): pass
    def report(self, status):
        if status.containers: agent.stop()
    def orders(self, after):
        if after >= 1: threading.Event().wait()
        return Orders(cluster_id="cluster-a", epoch=1, position=1, containers=(order,))

agent = Agent(AgentSettings(work_dir=Path(sys.argv[1]), name="n1", gpus=2), Link())
agent.run()
"""


@pytest.fixture
def upgraded(unstarted):
    script = f"echo $PPID; echo $$; {wait_for()}; exit 7"
    subprocess.run([*released_python(), "-c", OLD_AGENT, unstarted.work_dir, ME, script], check=True, timeout=150)
    unstarted.launch(script, memory_mb=64, gpus=1, container_id="old")
    return unstarted.start(gpus=2)


def test_an_old_container_keeps_its_gpu_takes_a_resize_and_ends_with_no_cpu_time(upgraded):
    assert upgraded.output(upgraded.launch("echo $CUDA_VISIBLE_DEVICES", gpus=1)) == "1\n"

    upgraded.link.amend("old", resource=Resource(128, 2, gpus=1), version=1)
    upgraded.status("old", lambda status: status.version == 1)
    upgraded.signal("old")

    status = upgraded.ended("old")
    assert (status.exit_status, status.cpu_ms, status.run_ms) == (7, None, None)


def test_an_old_agent_can_start_todays_fork_server_as_it_would_after_an_upgrade_in_place(unstarted):
    upgrade = f"import clew.adapters.agent.spawner as old; old.__file__ = {spawner.__file__!r}"
    script = f"{wait_for()}; exit 7"
    command = [*released_python(), "-c", upgrade + OLD_AGENT, unstarted.work_dir, ME, script]
    subprocess.run(command, check=True, timeout=150)
    unstarted.launch(script, memory_mb=64, gpus=1, container_id="old")

    unstarted.start(gpus=2).signal("old")

    status = unstarted.ended("old")
    assert status.exit_status == 7
    assert status.cpu_ms is not None, "Only today's supervisor measures it."


def test_an_old_containers_processes_and_cgroup_go_when_its_supervisor_is_killed(upgraded):
    supervisor, shell = upgraded.processes("old", 2)
    record = json.loads((upgraded.directory("old") / "launch.json").read_text())

    supervisor.kill()

    assert upgraded.ended("old").exit_status == ExitStatus.ABORTED
    assert not running(shell)
    assert not (record["cgroup"] and Path(record["cgroup"]).exists())
