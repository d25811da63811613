"""Real file systems that are small enough to fill."""

import subprocess
from contextlib import contextmanager

import pytest


@contextmanager
def small_disk(path, size="64m", inodes=0):
    """Mount a tmpfs of this size. `inodes=0` means no limit on their number."""
    path.mkdir(parents=True, exist_ok=True)
    mount = ["mount", "-t", "tmpfs", "-o", f"size={size},nr_inodes={inodes}", "clew-test", path]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("This user may not mount a file system.")
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


def write(name, megabytes):
    """A shell command that writes a file of this size."""
    return f"head -c {megabytes}M /dev/zero > {name}"
