"""Remove trees of files that containers have written."""

import logging
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from clew.adapters.agent.disk_usage import DiskUsage

log = logging.getLogger(__name__)


class Removable(NamedTuple):
    name: str
    usage: DiskUsage
    remove: Callable[[], object]


def remove_trees(*paths: str | Path) -> str | None:
    """Return an error message if removal failed.

    This uses `rm`, which follows no links and, unlike `shutil.rmtree`, handles any depth.
    """
    if os.geteuid() != 0:
        unlock = ["find", *paths, "-type", "d", "!", "-perm", "-700", "-exec", "chmod", "u+rwx", "{}", ";"]
        subprocess.run(unlock, env={"PATH": os.defpath}, capture_output=True)
    removal = subprocess.run(["rm", "-rf", *paths], env={"PATH": os.defpath}, capture_output=True)
    if not removal.returncode:
        return None
    problem = removal.stderr[:500].decode(errors="replace").strip()
    log.warning("Could not remove %s: %s", paths[0], problem)
    return problem or f"rm exited with {removal.returncode}"
