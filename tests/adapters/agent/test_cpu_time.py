"""The CPU time in a container's status, with and without cgroups."""

import shlex

import psutil

from clew.adapters.agent.container_handle import send_to_supervisor
from clew.adapters.agent.supervision.messages import Abort, ContainerPaths, read_state
from clew.core.containers.exits import ExitStatus
from tests.adapters.agent.harness import SLOWDOWN, python, until

BURN_MS = 200 * SLOWDOWN
"""Well above what it costs to start a process."""
BURN = f"""
import os, signal, time
def burn():
    while time.process_time() < {BURN_MS / 1000}: pass
    os.write(1, b'burnt\\n')
"""


def burning(source):
    return python(BURN + source)


def paths_of(node, job):
    return ContainerPaths(str(node.directory(job)))


def test_children_orphans_and_killed_processes_all_count_once(either_node):
    child = shlex.join(burning("burn()"))
    daemon = shlex.join(burning("if not os.fork(): os.setsid(); burn(); time.sleep(600)"))
    job = either_node.launch(f"{child}; {daemon}; ({child} &); sleep 600")
    either_node.lines(job, 3)

    either_node.link.amend(job, stop_grace_ms=0)

    assert 3 * BURN_MS <= either_node.ended(job).cpu_ms < 6 * BURN_MS


def test_a_running_container_reports_its_live_and_its_finished_processes(either_node):
    job = either_node.launch(burning("if not os.fork(): burn(); os._exit(0)\nos.wait(); burn(); time.sleep(600)"))

    # A live process's time is known only to the clock tick.
    status = either_node.status(job, lambda status: status.cpu_ms >= 1.8 * BURN_MS)

    assert status.exit_status is None
    assert status.cpu_ms < 3 * BURN_MS


def test_the_children_of_a_process_that_ignores_them_count(either_node):
    job = either_node.launch(
        burning(
            "signal.signal(signal.SIGCHLD, signal.SIG_IGN)\n"
            "if not os.fork():\n    burn()\n    while not os.path.exists('go'): time.sleep(0.05)\n    os._exit(0)\n"
            "try: os.wait()\nexcept ChildProcessError: burn()"
        )
    )
    either_node.lines(job, 1)
    until(lambda: (progress := read_state(paths_of(either_node, job))) and progress.cpu_ms >= 0.9 * BURN_MS)

    either_node.signal(job)

    assert 1.7 * BURN_MS <= either_node.ended(job).cpu_ms < 3 * BURN_MS


def test_waiting_uses_no_time_and_one_container_is_not_charged_for_another(either_node):
    busy = either_node.ended(either_node.launch(burning("burn()")))
    idle = either_node.ended(either_node.launch("sleep 0.3"))

    assert idle.cpu_ms < BURN_MS <= busy.cpu_ms


def test_the_time_is_unknown_once_the_supervisor_is_lost(node):
    job = node.launch("echo $PPID; sleep 600")

    psutil.Process(int(node.lines(job, 1)[0])).kill()

    status = node.ended(job)
    assert (status.exit_status, status.cpu_ms) == (ExitStatus.ABORTED, None)


def test_a_container_that_the_node_stops_ends_with_the_status_that_it_names(node):
    job = node.launch(burning("burn(); time.sleep(600)"))
    node.lines(job, 1)

    send_to_supervisor(paths_of(node, job), Abort("It filled the disk.", 0, ExitStatus.DISKS_FAILED.name))

    status = node.ended(job)
    assert (status.exit_status, status.diagnostics) == (ExitStatus.DISKS_FAILED, "It filled the disk.")
    assert status.cpu_ms >= BURN_MS
