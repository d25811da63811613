"""Released versions of Clew, installed from git history, so that today's code is tested against the real thing."""

import fcntl
import subprocess
import sys
import sysconfig
import tempfile
import venv
from functools import cache
from pathlib import Path

from tests.shared_data import unavailable

ROOT = Path(__file__).parents[1]
COMMITS = {"0.1.0": "c86ff3c"}


@cache
def released_python(version="0.1.0"):
    """The command that starts a Python whose `clew` is that release. It shares this environment's libraries."""
    folder = Path(sys.prefix, f"clew-{version}")
    with Path(f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            _install(COMMITS[version], folder)
            (folder / "installed").touch()
    # Without -P, Python would prefer the `clew` in the working directory.
    return [str(folder / "bin" / "python"), "-P"]


def released_clew(version="0.1.0"):
    """The command that starts that release's `clew`."""
    return [*released_python(version), "-m", "clew"]


def environment_in(folder):
    """Make a virtual environment that has this one's libraries, and not its Clew. Returns its folder for packages."""
    venv.create(folder, clear=True, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return packages


def _install(commit, folder):
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        unavailable(f"Commit {commit} is not in this checkout's history. Run `git fetch --unshallow`.")
    packages = environment_in(folder)
    with tempfile.TemporaryDirectory() as source:
        subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", packages, source], check=True)
