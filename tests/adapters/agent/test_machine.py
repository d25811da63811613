"""What a node offers, and how it says that it cannot."""

import os
import socket
import subprocess
import threading

import psutil
import pytest
from msgspec.structs import replace

from clew.adapters.agent import machine
from clew.adapters.agent.agent import Agent
from clew.adapters.agent.settings import AgentSettings
from clew.core.containers.exits import ExitStatus
from clew.core.errors import InvalidRequestError
from clew.core.resources import Resource
from tests.adapters.agent.harness import until, wait_for


def test_what_is_not_stated_is_detected(tmp_path):
    node = machine.describe(AgentSettings(work_dir=tmp_path), "instance", gpus=0)

    assert node.name == node.host == socket.gethostname()
    assert 0 < node.capacity.memory_mb <= psutil.virtual_memory().total >> 20
    assert 0 < node.capacity.vcores <= os.cpu_count()


def test_the_node_registers_as_it_was_told(unstarted):
    node = unstarted.start(memory_mb=4096, vcores=3, gpus=2, labels=("ssd",), rack="/r7")
    node.link.wait(lambda: node.link.reports)

    (told,) = node.link.registrations

    assert (told.name, told.capacity, told.labels, told.rack) == ("n1", Resource(4096, 3, gpus=2), ("ssd",), "/r7")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"memory_mb": -1}, "memory_mb = -1"),
        ({"gpus": -1}, "--gpus is -1"),
        ({"max_processes": 2**23}, "--max-processes is 8,388,608"),
        ({"cpu_limit": "quota", "cgroups": False}, "needs cgroups"),
        ({"cgroup_parent": "jobs"}, "from the root of the cgroup hierarchy"),
        ({"cgroup_parent": "/no-such-group"}, "Cannot use --cgroup-parent"),
        ({"keep_output_ms": -1}, "cannot be negative"),
        ({"run_as": "no-such-user"}, "no such account"),
        ({"work_dir": f"{os.devnull}/agent"}, "Give another --work-dir"),
    ],
)
def test_bad_settings_are_refused_at_once(unstarted, settings, words):
    with pytest.raises(InvalidRequestError, match=words):
        Agent(replace(unstarted.settings, **settings), unstarted.link)


def test_an_agent_listens_on_no_port_and_leaves_nothing_open(unstarted):
    me, threads = psutil.Process(), set(threading.enumerate())
    before = (me.num_fds(), me.net_connections(), me.children())
    node = unstarted.start()
    node.output(node.launch("true"))
    assert set(me.net_connections()) <= set(before[1])

    node.stop()

    until(lambda: set(threading.enumerate()) <= threads)
    assert me.num_fds() <= before[0]
    assert set(me.children()) <= set(before[2])


@pytest.fixture
def small_disk(unstarted):
    unstarted.work_dir.mkdir()
    mount = f"mount -t tmpfs -o size=1m clew-test {unstarted.work_dir}"
    if subprocess.run(mount, shell=True, capture_output=True).returncode:
        pytest.skip("This user may not mount a file system.")
    yield unstarted.start()
    unstarted.close()
    subprocess.run(["umount", "--lazy", unstarted.work_dir], check=True)


def test_a_full_disk_is_reported_and_loses_no_exit_code(small_disk):
    node = small_disk
    job = node.launch(f"{wait_for()}; yes | head -c 2000000; exit 3")
    node.status(job)

    node.signal(job)

    status = node.ended(job)
    assert status.exit_status == 3
    assert "stdout is cut" in status.diagnostics
    assert node.ended(node.launch("true")).exit_status == ExitStatus.DISKS_FAILED
    assert "Free some space" in node.link.reports[-1].problem
    (node.directory(job) / "stdout").unlink()
    node.link.wait(lambda: node.link.reports[-1].problem is None)
    assert node.output(node.launch("echo again")) == "again\n"
