"""What real cgroups enforce besides memory, and what happens when they are taken away."""

import os
import time
from pathlib import Path

import psutil
import pytest

from clew.adapters.agent.settings import CpuLimit
from clew.core.containers.exits import ExitStatus
from clew.core.resources import Resource
from tests.adapters.agent.controllers import group_of, require_controller
from tests.adapters.agent.harness import python, until, wait_for
from tests.adapters.agent.test_memory import holder

ONE_CORE = min(os.sched_getaffinity(0))
SPINNER = python(f"import os; os.sched_setaffinity(0, [{ONE_CORE}]); print(os.getpid())\nwhile True: pass")


def launch(node, command, vcores, **options):
    with node.link.changed:
        job = node.launch(command, **options)
        node.link.amend(job, resource=Resource(1024, vcores))
    return job


def resize(node, job, vcores):
    version = node.link.containers[job].version + 1
    node.link.amend(job, resource=Resource(1024, vcores), version=version)
    node.status(job, lambda status: status.version == version)


def cpu_ratio(node, first, second):
    """Over a span of their own CPU time, so that other load on the machine makes no difference."""
    processes = [node.processes(job, 1)[0] for job in (first, second)]
    before = [sum(process.cpu_times()[:2]) for process in processes]

    def used():
        return [sum(process.cpu_times()[:2]) - start for process, start in zip(processes, before, strict=True)]

    until(lambda: sum(used()) >= 1.2)
    return used()[0] / max(used()[1], 0.01)


def quota(node, job):
    """In CPUs, as the kernel shows it."""
    group = group_of(node, job, "cpu")
    text = " ".join(file.read_text() for file in sorted(group.glob("cpu.cfs_[pq]*"), reverse=True))
    limit, period = (text or (group / "cpu.max").read_text()).split()
    return int(limit) / int(period) if limit.isdigit() else None


@pytest.fixture
def weighing(unstarted):
    require_controller("cpu")
    return unstarted


def test_a_contended_core_is_divided_by_vcores_also_after_a_resize(weighing):
    node = weighing.start()
    big, small = launch(node, SPINNER, vcores=3), launch(node, SPINNER, vcores=1)

    assert 2.4 < cpu_ratio(node, big, small) < 3.75

    resize(node, big, vcores=1)
    resize(node, small, vcores=2)
    assert 1.6 < cpu_ratio(node, small, big) < 2.5


def test_a_container_of_no_vcores_gets_little_of_a_contended_core(weighing):
    node = weighing.start()

    assert cpu_ratio(node, launch(node, SPINNER, vcores=1), launch(node, SPINNER, vcores=0)) > 6


def test_by_default_nothing_caps_a_container(weighing):
    node = weighing.start()

    assert quota(node, launch(node, wait_for(), vcores=1)) is None


def test_with_no_cpu_limit_a_container_gets_no_weight(weighing):
    node = weighing.start(cpu_limit=CpuLimit.NONE)

    with pytest.raises(KeyError):
        group_of(node, launch(node, wait_for(), vcores=1), "cpu")


def test_a_quota_caps_a_container_on_an_idle_core_and_follows_a_resize(weighing):
    node = weighing.start(cpu_limit=CpuLimit.QUOTA)
    job = launch(node, SPINNER, vcores=0)
    (process,) = node.processes(job, 1)
    began, before = time.monotonic(), sum(process.cpu_times()[:2])

    until(lambda: sum(process.cpu_times()[:2]) >= before + 0.15)

    # A tenth of a CPU needs about 1.5 s for that. Other load can only make it take longer.
    assert time.monotonic() - began > 0.7
    resize(node, job, vcores=1)
    assert quota(node, job) == 1


def test_the_limit_on_processes_refuses_forks_and_is_named_in_the_diagnostics(unstarted):
    require_controller("pids")
    node = unstarted.start(max_processes=10)
    forker = python(
        "import os, time\n"
        "for made in range(50):\n"
        "    try:\n        if not os.fork(): time.sleep(600)\n"
        "    except BlockingIOError: break\n"
        "print(made); raise SystemExit(1)"
    )

    job = node.launch(forker)

    assert node.output(job) == "9\n"
    assert node.ended(job).exit_status == 1
    assert "--max-processes is 10" in node.ended(job).diagnostics
    assert node.ended(node.launch("true")).diagnostics == ""


def test_processes_that_keep_replacing_each_other_can_be_killed(unstarted):
    require_controller("pids")
    node = unstarted.start(max_processes=40)
    # Each process lives only until it has forked, so any list of them is out of date at once.
    hopper = python(
        "import os; print('ready')\n"
        "while os.path.exists(os.environ['CLEW_STATUS_FILE']):\n"
        "    try:\n        if os.fork(): os._exit(0)\n"
        "    except BlockingIOError: pass"
    )
    job = node.launch(("sh", "-c", '"$@"; sleep 600', "sh", *hopper))
    node.lines(job, 1)

    node.link.amend(job, stop_grace_ms=0)

    assert node.ended(job).exit_status == 137


def test_no_cgroup_outlives_its_container_even_if_the_supervisor_is_killed(weighing):
    node = weighing.start()
    ended, orphaned = node.launch(wait_for()), node.launch("echo $PPID; sleep 600")
    groups = [group_of(node, job, controller) for job in (ended, orphaned) for controller in ("cpu", "cpuacct")]
    assert all(map(Path.is_dir, groups))

    node.signal(ended)
    node.processes(orphaned, 1)[0].kill()

    assert [node.ended(job).exit_status for job in (ended, orphaned)] == [0, ExitStatus.ABORTED]
    assert not any(map(Path.exists, groups))


def test_a_container_whose_cgroup_is_taken_away_runs_on_under_its_memory_limit(unstarted):
    require_controller("memory")
    node = unstarted.start()
    job = holder(node, limit=48, first=10, then=80)
    group = group_of(node, job, "memory")
    (pid,) = (group / "cgroup.procs").read_text().split()
    # Version 2 has processes only in leaves, and the tests run in this one.
    outside = group.parent / "clew-agent" if (group / "cgroup.type").exists() else group.parent

    (outside / "cgroup.procs").write_text(pid)
    group.rmdir()

    until(lambda: "without the memory cgroup" in (node.directory(job) / "supervisor.log").read_text())
    assert psutil.pid_exists(int(pid))
    node.signal(job)
    assert node.ended(job).exit_status == ExitStatus.KILLED_EXCEEDED_PMEM


def test_a_decrease_that_the_kernel_cannot_reclaim_is_refused_and_kills_nothing(unstarted):
    require_controller("memory")
    node = unstarted.start()
    # Data in pipes is the kernel's memory: it is charged to the container, but belongs to no process.
    filler = python(
        "import os, time\n"
        "pipes = [os.pipe() for _ in range(450)]\n"
        "for _, sink in pipes: os.write(sink, bytes(65536))\n"
        "print('full')\n"
        "while not os.path.exists('go'): time.sleep(0.01)"
    )
    job = node.launch(filler, memory_mb=256)
    node.lines(job, 1)

    node.link.amend(job, resource=Resource(20), version=1)

    refusal = node.status(job, lambda status: 1 in (status.version, status.refused_version))
    assert (refusal.version, refusal.refused_version) == (0, 1)
    assert refusal.memory_mb < 20
    node.signal(job)
    assert node.ended(job).exit_status == 0


@pytest.mark.parametrize(
    ("vcores", "env", "counts"),
    [
        (3, {}, "3 3 3"),
        (0, {}, "1 1 1"),
        (3, {"MKL_NUM_THREADS": "7"}, "3 7 3"),
        (3, {"OMP_NUM_THREADS": "8,2"}, "8,2 8 8"),
        (3, {"OMP_NUM_THREADS": "many"}, "many 3 3"),
    ],
)
def test_thread_pools_are_sized_by_vcores_unless_the_submitter_chose(node, vcores, env, counts):
    job = launch(node, "echo $OMP_NUM_THREADS $MKL_NUM_THREADS $OPENBLAS_NUM_THREADS", vcores, env=env)

    assert node.output(job) == f"{counts}\n"
