"""Find the running processes of containers whose directories were deleted while no agent was running."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from clew.adapters.agent.container_handle import LaunchRecord
from clew.adapters.agent.reconciler import ContainerKey
from clew.adapters.agent.supervision.processes import MARK_VARIABLE
from clew.adapters.agent.work_dir import WorkDir


def find_orphans(work_dir: WorkDir) -> dict[ContainerKey, LaunchRecord]:
    """Each such container, with enough of its lost launch record to kill it."""
    orphans = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            env = process.environ()
            root, mark = Path(env.get("CLEW_WORK_DIR", "")).parent, env.get(MARK_VARIABLE)
            key = work_dir.key_of(root)
            # In another mount namespace, the same path can be another agent's directory.
            if mark and key and not root.exists() and not os.path.exists(f"/proc/{process.pid}/root{root}"):
                orphans[key] = LaunchRecord(mark=mark)
    return orphans
