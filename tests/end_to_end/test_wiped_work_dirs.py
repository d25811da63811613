"""A work directory is removed under a running job."""

import subprocess

import psutil
import pytest

from clew import Submission
from tests.adapters.agent import harness
from tests.processes import CLEW, Processes, eventually
from tests.released import released_clew


@pytest.fixture(scope="module")
def own_cluster(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("wipes")) as cluster:
        cluster.add_server()
        yield cluster


@pytest.mark.parametrize("agent_is", ["running", "stopped", pytest.param("being upgraded", marks=pytest.mark.slow)])
def test_the_old_process_is_gone_before_its_retry_starts(own_cluster, tmp_path, agent_is):
    def starts(count):
        return eventually(lambda: len(lines := pids.read_text().split()) >= count and lines)

    name, work_dir, pids = agent_is.split()[-1], own_cluster.folder / f"disk {agent_is}", tmp_path / "pids"
    program = released_clew() if agent_is == "being upgraded" else CLEW
    client = own_cluster.client()
    agent = own_cluster.add_agent(name, "--work-dir", work_dir, "--label", name, program=program)
    pids.touch()
    command = ["sh", "-c", f"trap '' TERM; echo $$ >> {pids}; exec sleep 600"]
    app = client.submit_application(Submission(command=command, labels=[name], attempts=1))
    first = psutil.Process(int(starts(1)[0]))

    if agent_is != "running":
        agent.stop()
    work_dir.rename(tmp_path / "gone")
    subprocess.run(["rm", "-rf", tmp_path / "gone"], check=True)
    if agent_is != "running":
        agent.program = CLEW
        agent.start()

    assert len(starts(2)) == 2 and not harness.running(first)
    assert client.get_containers(app)[0].exit_status == -100
    agent.require_alive()
