"""A shipped folder is, to the tools in a job, like the original."""

import os
import socket
import subprocess

from clew import LocalCluster, Submission
from tests.limits.checks import output_of

DATES = "find project -newermt 2000-01-01 -printf '%p %y %T@\\n' | sort"


def test_files_directories_and_links_keep_their_dates_to_the_nanosecond(tmp_path):
    project = tmp_path / "project"
    (project / "src").mkdir(parents=True)
    (project / "link").symlink_to("src/main.c")
    for nanoseconds, name in enumerate(("src/main.o", "src/main.c")):
        (project / name).write_text(name)
        os.utime(project / name, ns=(0, 1_700_000_000_000_000_000 + nanoseconds))
    here = subprocess.check_output(DATES, shell=True, cwd=tmp_path, text=True)

    with LocalCluster() as cluster:
        there = output_of(cluster.client(), Submission(command=["sh", "-c", DATES], files=[project]))

    assert there == here
    assert len(here.splitlines()) == 5


def test_a_read_only_folder_with_a_socket_and_caches_arrives_writable_without_them(tmp_path, monkeypatch):
    (tmp_path / "__pycache__").mkdir()
    (tmp_path / "data").touch(0o444)
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("editor.socket")

    with LocalCluster() as cluster:
        job = Submission(command=["find", "project", "-perm", "-u+w"], files=[".#project"])
        assert output_of(cluster.client(), job).split() == ["project", "project/data"]
