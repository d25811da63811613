"""A job that ends while the server or the agent is down shows how long it really ran."""

import re
import sys
import time

import psutil
import pytest

from clew import Submission
from clew.core.values.units import format_duration
from tests.adapters.agent.harness import running as is_alive
from tests.processes import Processes, eventually, running

JOB = """
import os, pathlib, sys, time
start, folder = time.monotonic(), pathlib.Path(sys.argv[1])
(folder / "new").write_text(f"{os.getppid()}")
(folder / "new").rename(folder / "started")
while not (folder / "go").exists():
    time.sleep(0.01)
print(time.monotonic() - start)
"""


@pytest.mark.parametrize("down", ["server", "agent"])
def test_the_outage_is_not_part_of_the_run(tmp_path, down):
    with Processes(tmp_path) as cluster:
        daemon, client = {"server": cluster.add_server(), "agent": cluster.add_agent()}[down], cluster.client()
        submitted = time.monotonic()
        app = client.submit_application(Submission(command=[sys.executable, "-c", JOB, str(tmp_path)]))
        running(client, app)
        eventually((tmp_path / "started").exists)
        supervisor = psutil.Process(int((tmp_path / "started").read_text()))

        daemon.kill()
        (tmp_path / "go").touch()
        eventually(lambda: not is_alive(supervisor))
        at_most = time.monotonic() - submitted
        daemon.start()

        report = client.wait_for_application(app, 60)
        (attempt,), (container,) = client.get_application_attempts(app), client.get_containers(app)
        at_least = float(b"".join(client.read_output(container.container_id)))
        assert report.run_ms == attempt.run_ms == container.run_ms
        assert report.run_ms < report.finish_time - report.launch_time
        assert at_least * 1000 - 1 <= report.run_ms <= at_most * 1000 + 1
        for command in ("app status", "app attempts", "container list", "audit"):
            assert re.search(rf"\b{format_duration(report.run_ms)}\b", cluster.clew(*command.split(), app).stdout)
