import pytest

from tests.adapters.agent.controllers import require_controller
from tests.adapters.agent.harness import AgentHarness


@pytest.fixture
def unstarted(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    harness = AgentHarness(tmp_path / "agent")
    yield harness
    harness.close()


@pytest.fixture
def node(unstarted):
    return unstarted.start()


@pytest.fixture(params=["cgroups", "watcher"])
def either_node(request, unstarted):
    """A node under each way of enforcing memory."""
    cgroups = request.param == "cgroups"
    if cgroups:
        require_controller("memory")
    return unstarted.start(cgroups=cgroups)
