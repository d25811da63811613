import pytest

from clew.adapters.agent import own_cgroup
from tests.adapters.agent.stage import Stage


@pytest.fixture
def unstarted(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    stage = Stage(tmp_path / "agent")
    yield stage
    stage.close()


@pytest.fixture
def node(unstarted):
    return unstarted.start()


@pytest.fixture(params=["cgroups", "watcher"])
def either_node(request, unstarted):
    """A node under each way of enforcing memory."""
    cgroups = request.param == "cgroups"
    if cgroups and not own_cgroup.parent_for_containers():
        pytest.skip("This user may not make memory cgroups.")
    return unstarted.start(cgroups=cgroups)
