import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.shared_data import unavailable
from tools.broker import NO_BROKER_EXIT, broker
from tools.jar_cluster import BrokerError, can_run_jars, free_ports, is_free

ROOT = Path(__file__).parents[2]


def run_tool(tmp_path, *arguments, **variables):
    environment = {**os.environ, "TMPDIR": str(tmp_path), "DOCKER_HOST": f"unix://{tmp_path}/none", **variables}
    command = [sys.executable, "-m", "tools.broker", *arguments]
    return subprocess.Popen(
        command, cwd=ROOT, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def test_a_broker_named_in_the_environment_is_used_as_it_is(monkeypatch):
    monkeypatch.setenv("CLEW_TEST_KAFKA", "127.0.0.1:1234")

    with broker() as address:
        assert address == "127.0.0.1:1234"


def test_a_busy_port_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(BrokerError, match="is in use"):
        broker(busy.getsockname()[1]).__enter__()


def test_with_no_way_to_run_a_broker_it_says_what_to_install(tmp_path):
    tool = run_tool(tmp_path, "--port=0", PATH=str(tmp_path))

    assert "install Maven and Java 17" in tool.communicate()[1]
    assert tool.returncode == NO_BROKER_EXIT


@pytest.mark.kafka
def test_the_broker_listens_on_loopback_alone_and_leaves_nothing_behind(tmp_path):
    if not can_run_jars():
        unavailable("Install Maven and Java 17 or newer.")
    port = next(free_ports())
    with run_tool(tmp_path, f"--port={port}") as tool:
        try:
            assert tool.stdout.readline() == f"127.0.0.1:{port}\n"
            (java,) = psutil.Process(tool.pid).children()
            hosts = {each.laddr.ip for each in java.net_connections() if each.status == psutil.CONN_LISTEN}
        finally:
            tool.send_signal(signal.SIGINT)
        errors = tool.communicate()[1]

    assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}
    assert (tool.returncode, "Traceback" in errors) == (0, False)
    assert not java.is_running()
    assert is_free(port)
    assert list(tmp_path.iterdir()) == []
