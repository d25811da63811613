"""The signal that warns of a stop reaches the program that handles it, once, and kills nothing."""

import json
import shlex
import subprocess

import pytest

from clew.adapters.agent.supervision.messages import SignalRequest
from clew.adapters.agent.supervision.processes import descendants
from clew.adapters.agent.supervision.warning_signals import WarningSignals
from clew.core.nodes.protocol import SignalOrder
from tests.adapters.agent.harness import LONG, python, wait_for

# At USR1 or TERM it prints the signal's name and its status file. It ends when there is a file named `go`.
PROGRAM = shlex.join(
    python(
        "import os, signal, time\n"
        "def show(number, frame):\n"
        "    print(signal.Signals(number).name, open(os.environ['CLEW_STATUS_FILE']).read().strip())\n"
        "signal.signal(signal.SIGUSR1, show)\n"
        "signal.signal(signal.SIGTERM, show)\n"
        "print('ready')\n"
        "while not os.path.exists('go'): time.sleep(0.02)\n"
    )
)
USR1 = SignalOrder(7, "USR1", False)


def words(node, job):
    """Let the job end, and return the first word of each line that it printed."""
    node.signal(job)
    return [line.split()[0] for line in node.output(job).splitlines()]


@pytest.mark.parametrize(
    ("shell", "script", "after"),
    [
        ("sh", f"exec {PROGRAM}", []),
        ("sh", f"{PROGRAM} | cat; echo after", ["after"]),
        ("bash", f"{PROGRAM}; echo after", ["after"]),
        ("bash", f"trap 'echo cleaned' EXIT; {PROGRAM}; echo after", ["after", "cleaned"]),
    ],
    ids=["alone", "in a pipeline", "under bash", "under a trap on EXIT"],
)
def test_it_reaches_the_program_and_the_shell_survives(node, shell, script, after):
    job = node.launch((shell, "-c", script))
    node.lines(job, 1)

    node.link.amend(job, signal=USR1)

    node.lines(job, 2)
    assert words(node, job) == ["ready", "SIGUSR1", *after]
    assert node.ended(job).exit_status == 0


@pytest.mark.parametrize("command_only", [False, True])
def test_it_reaches_a_script_that_traps_both_it_and_exit(node, command_only):
    child = PROGRAM if command_only else "echo ready"
    job = node.launch(("bash", "-c", f"trap 'echo cleaned' EXIT; trap 'echo trapped' USR1; {child} & {wait_for()}"))
    node.lines(job, 1)

    node.link.amend(job, signal=SignalOrder(7, "USR1", command_only))

    assert node.lines(job, 2) == ["ready", "trapped"]
    assert "SIGUSR1" not in words(node, job)


def test_a_child_that_bash_has_just_forked_is_not_taken_for_the_handler():
    warnings, chosen = WarningSignals(), set()
    warnings.request(SignalRequest(1, "USR1", False))
    script = "trap : EXIT; trap : USR1; echo; while :; do /bin/true; done"

    with subprocess.Popen(["bash", "-c", script], stdout=subprocess.PIPE) as shell:
        try:
            shell.stdout.readline()
            for _ in range(5000):
                chosen |= warnings.targets([shell.pid, *descendants(shell.pid)], shell.pid)
        finally:
            shell.kill()

    assert chosen == {shell.pid}


def test_it_waits_until_the_program_has_a_handler(node):
    job = node.launch(f"echo waiting; until grep -q 123 $CLEW_STATUS_FILE; do sleep 0.02; done; {PROGRAM}")
    node.lines(job, 1)

    node.link.amend(job, signal=USR1, drain_at=123)

    node.lines(job, 3)
    assert sorted(words(node, job)) == ["SIGUSR1", "ready", "waiting"]


def test_each_warning_is_sent_once_though_the_agent_restarts_and_the_status_file_says_why(node):
    job = node.launch(PROGRAM)
    node.lines(job, 1)
    node.link.amend(job, signal=USR1, time_limit_at=1)
    node.lines(job, 2)

    with node.stopped():
        node.link.amend(job, version=1)
    node.status(job, lambda status: status.version == 1)
    with node.stopped():
        node.link.amend(job, signal=SignalOrder(8, "USR1", False), preempt_at=2, drain_at=3)
    node.lines(job, 3)
    node.link.amend(job, stop_grace_ms=LONG)

    statuses = [json.loads(line.split()[1]) for line in node.lines(job, 4)[1:]]
    assert words(node, job) == ["ready", "SIGUSR1", "SIGUSR1", "SIGTERM"]
    assert [(each["time_limit_at"], each["preempt_at"], each["drain_at"]) for each in statuses[:2]] == [
        (1, None, None),
        (1, 2, 3),
    ]
    assert [each["kill_at"] is not None for each in statuses] == [False, False, True]
