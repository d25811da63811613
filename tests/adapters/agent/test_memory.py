"""Memory limits and live resizing, under cgroups and under the watcher."""

import json

from clew.core.containers.exits import ExitStatus
from clew.core.resources import Resource
from tests.adapters.agent.harness import python, until

# Holds some MiB, and at the signal shows its status file and takes some more.
HOLDER = """
import os, time
held = b"x" * ({first} << 20)
print("holding")
while not os.path.exists("go"):
    time.sleep(0.01)
print(open(os.environ["CLEW_STATUS_FILE"]).read(), end="")
more = b"x" * ({then} << 20)
print("holding more")
time.sleep(600)
"""


def holder(node, limit, first, then=0):
    job = node.launch(python(HOLDER.format(first=first, then=then)), memory_mb=limit)
    node.lines(job, 1)
    return job


def resize(node, job, memory_mb, version, **options):
    node.link.amend(job, resource=Resource(memory_mb), version=version, **options)
    return node.status(job, lambda status: version in (status.version, status.refused_version))


def measured(node, job):
    """A fresh status, since memory figures otherwise wait for the routine report."""
    order = node.link.containers[job]
    return resize(node, job, order.resource.memory_mb, order.version + 1)


def test_the_limit_covers_the_sum_of_all_processes(either_node):
    hogs = python("import os, time; os.fork(); os.fork(); held = b'x' * (30 << 20); time.sleep(600)")

    status = either_node.ended(either_node.launch(hogs, memory_mb=64))

    assert (status.started, status.exit_status) == (True, ExitStatus.KILLED_EXCEEDED_PMEM)
    assert "64 MiB" in status.diagnostics
    assert "--memory" in status.diagnostics
    assert status.peak_memory_mb >= 64


def test_the_limit_covers_an_orphan_and_the_child_of_a_thread(either_node):
    hogs = python(
        "import os, threading, time\n"
        "def hog(): held = b'x' * (40 << 20); time.sleep(600)\n"
        "if not os.fork(): os._exit(0) if os.fork() else hog()\n"
        "threading.Thread(target=lambda: time.sleep(600) if os.fork() else hog()).start()"
    )

    assert either_node.ended(either_node.launch(hogs, memory_mb=72)).exit_status == ExitStatus.KILLED_EXCEEDED_PMEM


def test_memory_shared_after_a_fork_counts_once(either_node):
    sharers = python("import os, time; held = b'x' * (50 << 20); os.fork(); os.fork(); print(); time.sleep(600)")
    job = either_node.launch(sharers, memory_mb=128)
    either_node.lines(job, 4)

    status = measured(either_node, job)

    assert status.exit_status is None
    assert 50 <= status.memory_mb < 100


def test_a_child_between_vfork_and_exec_is_not_counted_again(either_node):
    # Opening a named pipe holds the child in its parent's address space.
    spawner = python(
        "import os\n"
        "held = b'x' * (130 << 20); os.mkfifo('pipe'); print(os.getpid())\n"
        "os.posix_spawnp('true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, 'pipe', os.O_RDONLY, 0)])"
    )
    job = either_node.launch(spawner, memory_mb=200)
    until(either_node.processes(job, 1)[0].children)

    status = measured(either_node, job)

    assert status.exit_status is None
    assert 130 <= status.memory_mb < 200
    either_node.link.amend(job, stop_grace_ms=0)
    either_node.ended(job)


def test_a_job_that_keeps_starting_subprocesses_stays_within_its_limit(either_node):
    looper = python("import subprocess; held = b'x' * (130 << 20)\nfor _ in range(500): subprocess.run(['true'])")

    status = either_node.ended(either_node.launch(looper, memory_mb=200))

    assert status.exit_status == 0
    assert status.peak_memory_mb < 200


def test_the_peak_of_a_brief_job_is_known(either_node):
    status = either_node.ended(either_node.launch(python("b'x' * (100 << 20)")))

    assert status.exit_status == 0
    assert 100 <= status.peak_memory_mb < 150


def test_being_killed_by_someone_else_is_not_blamed_on_memory(either_node):
    assert either_node.ended(either_node.launch("kill -KILL $$")).exit_status == 137


def test_an_increase_raises_the_real_limit_and_tells_the_process(either_node):
    job = holder(either_node, limit=48, first=10, then=80)

    assert resize(either_node, job, 256, version=1).version == 1

    either_node.signal(job)
    told = json.loads(either_node.lines(job, 3)[1])
    assert (told["resource"]["memory_mb"], told["version"]) == (256, 1)
    status = measured(either_node, job)
    assert status.exit_status is None
    assert status.memory_mb >= 90


def test_a_decrease_lowers_the_real_limit(either_node):
    job = holder(either_node, limit=256, first=10, then=80)

    assert resize(either_node, job, 48, version=1).version == 1

    either_node.signal(job)
    assert either_node.ended(job).exit_status == ExitStatus.KILLED_EXCEEDED_PMEM


def test_a_decrease_below_use_is_refused_and_changes_nothing(either_node):
    job = holder(either_node, limit=256, first=60, then=20)

    refusal = resize(either_node, job, 32, version=1)

    assert (refusal.version, refusal.refused_version) == (0, 1)
    assert refusal.memory_mb >= 60
    either_node.signal(job)
    assert json.loads(either_node.lines(job, 3)[1])["resource"]["memory_mb"] == 256
    modest = resize(either_node, job, 128, version=2)
    assert (modest.version, modest.refused_version, modest.exit_status) == (2, None, None)


def test_a_forced_decrease_below_use_kills(either_node):
    job = holder(either_node, limit=256, first=60)

    resize(either_node, job, 32, version=1, force=True)

    status = either_node.ended(job)
    assert (status.version, status.exit_status) == (1, ExitStatus.KILLED_EXCEEDED_PMEM)
    assert "by force to 32 MiB" in status.diagnostics


def test_the_limit_holds_while_no_agent_runs(either_node):
    job = holder(either_node, limit=48, first=10, then=80)

    with either_node.stopped():
        either_node.signal(job)
        either_node.wait_for_supervisor(job)

    assert either_node.ended(job).exit_status == ExitStatus.KILLED_EXCEEDED_PMEM
