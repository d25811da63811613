"""The cgroup controllers that tests on this machine may use."""

import os
from pathlib import Path

import pytest

from clew.adapters.agent import parent_cgroup
from clew.adapters.agent.container_handle import ContainerHandle
from clew.adapters.agent.supervision.messages import ContainerPaths


def require_controller(name):
    """Skip the test without it. The guest machine that exists to run these tests must have them all."""
    parent = parent_cgroup.parent_for_containers()
    if not parent or name not in parent.directories:
        give_up = pytest.fail if os.environ.get("CLEW_TEST_CGROUPS") else pytest.skip
        give_up(f"This user may not make {name} cgroups.")


def group_of(node, job, controller):
    node.status(job)
    return Path(ContainerHandle(job, ContainerPaths(str(node.directory(job)))).record.cgroups[controller])
