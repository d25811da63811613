"""Cgroup layouts as directories of plain files, since one machine has its memory controller under one version only."""

import os

import pytest

from clew.adapters.agent import parent_cgroup
from clew.adapters.agent.supervision.cgroup import Cgroup


@pytest.fixture(autouse=True)
def no_systemd(tmp_path, monkeypatch):
    monkeypatch.setattr(parent_cgroup, "_SYSTEMD", tmp_path / "systemd")


def lay_out(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)


def version_2(root, group, files):
    mounts = f"30 24 0:26 / {root}/cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
    lay_out(root, {"cgroup": f"0::{group}\n", "mountinfo": mounts, **files})


def group_files(group, members):
    files = {"controllers": "memory", "subtree_control": "", "procs": members, "type": "domain"}
    return {f"cg/{group}/cgroup.{name}": content for name, content in files.items()}


def test_version_2_limits_come_from_every_ancestor(tmp_path):
    limits = {"cg/a/memory.max": "1024", "cg/a/b/memory.max": "max"}
    version_2(tmp_path, "/a/b", limits | {"cg/a/cpu.max": "max 100000", "cg/a/b/cpu.max": "250000 100000"})

    assert parent_cgroup.memory_limits(proc=tmp_path) == [1024]
    assert parent_cgroup.cpu_limits(proc=tmp_path) == [2.5]


def test_version_1_limits_are_found_from_inside_docker(tmp_path):
    lay_out(
        tmp_path,
        {
            "cgroup": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/\n",
            "mountinfo": f"1 0 0:1 /docker/abc {tmp_path}/memory ro - cgroup cgroup rw,memory\n"
            f"2 0 0:2 /docker/abc {tmp_path}/cpu ro - cgroup cgroup rw,cpu,cpuacct\n",
            "memory/memory.limit_in_bytes": "2048",
            "cpu/cpu.cfs_quota_us": "50000",
            "cpu/cpu.cfs_period_us": "100000",
        },
    )

    assert parent_cgroup.memory_limits(proc=tmp_path) == [2048]
    assert parent_cgroup.cpu_limits(proc=tmp_path) == [0.5]


def test_a_machine_without_cgroups_has_no_limits_and_no_parent(tmp_path):
    assert parent_cgroup.memory_limits(proc=tmp_path) == []
    assert parent_cgroup.parent_for_containers(proc=tmp_path) is None


@pytest.mark.parametrize(
    ("group", "members", "control"),
    [("/unit", "{me}", "+memory"), ("/unit/clew-agent", "", "+memory"), ("/unit", "{me} 1", "")],
    ids=["alone", "started in the leaf", "among others"],
)
def test_version_2_is_delegated_only_in_a_group_of_the_agents_own(tmp_path, group, members, control):
    version_2(tmp_path, group, group_files("unit", members.format(me=os.getpid())))

    parent_cgroup.parent_for_containers(proc=tmp_path)

    assert (tmp_path / "cg/unit/cgroup.subtree_control").read_text() == control


@pytest.mark.parametrize("group", ["system.slice/clew.service", "user.slice/user@1.service/app.slice/a.scope", "own"])
def test_nothing_is_enabled_in_a_group_that_systemd_has_not_delegated(tmp_path, caplog, group):
    version_2(tmp_path, f"/{group}", group_files(group, str(os.getpid())) | {"systemd": ""})

    with caplog.at_level("INFO"):
        assert parent_cgroup.parent_for_containers(proc=tmp_path) is None

    assert (tmp_path / "cg" / group / "cgroup.subtree_control").read_text() == ""
    assert "Delegate=yes" in caplog.text


def test_a_named_parent_sets_the_nodes_limits_in_place_of_the_agents_own_group(tmp_path):
    version_2(tmp_path, "/agent", {"cg/agent/memory.max": "1024", "cg/jobs/memory.max": "4096"})

    assert parent_cgroup.memory_limits("/jobs", tmp_path) == [4096]


def test_a_version_2_group_is_limited_and_measured_without_its_page_cache(tmp_path):
    (tmp_path / "cgroup.controllers").touch()
    group = Cgroup.at(str(tmp_path / "job"))

    lay_out(tmp_path / "job", {"memory.max": "max", "memory.high": "max", "memory.current": "1020"})
    assert group.set_memory_limit(4096)
    assert not group.set_memory_limit(1000)
    lay_out(tmp_path / "job", {"memory.stat": "anon 100\nfile 900\nshmem 20\n", "memory.events": "oom 0\noom_kill 1\n"})

    assert (tmp_path / "job/memory.max").read_text() == "4096"
    assert (tmp_path / "job/memory.high").read_text() == "max"
    assert group.memory_used() == 120
    assert not group.killed_at_limit()
    lay_out(tmp_path / "job", {"memory.events": "oom 1\noom_kill 1\n"})
    assert group.killed_at_limit()
