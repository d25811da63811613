"""What a container sees, and how its start can fail."""

import json
import os
import socket
from pathlib import Path

import psutil
import pytest

from clew.core.nodes.protocol import Stream
from tests.adapters.agent.harness import python, until, wait_for


def environment(node, **launch):
    output = node.output(node.launch(("env", "-0"), **launch))
    return dict(entry.split("=", 1) for entry in output.split("\0") if entry)


def test_a_command_runs_and_leaves_its_output_and_exit_code(either_node):
    job = either_node.launch("echo out; echo err >&2; cat; exit 3")

    status = either_node.ended(job)

    assert (status.started, status.exit_status, status.diagnostics) == (True, 3, "")
    assert either_node.output(job) == "out\n"
    assert either_node.output(job, Stream.STDERR) == "err\n"


def test_death_by_a_signal_is_128_plus_its_number(node):
    status = node.ended(node.launch("kill -PIPE $$"))

    assert status.exit_status == 141
    assert "signal 13" in status.diagnostics


def test_the_environment_holds_nothing_else_of_the_agents(unstarted, monkeypatch):
    monkeypatch.setenv("CLEW_TOKEN", "the agent's own")
    for name in [name for name in os.environ if name.startswith("HADOOP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HADOOP_HOME", "/opt/hadoop")
    node = unstarted.start()

    env = environment(node, env={"GREETING": "héllo\nthere", "CUDA_VISIBLE_DEVICES": "0,1"})

    directory = node.directory("container_1")
    inherited = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "HADOOP_HOME")
    assert env.pop("CLEW_PROCESS_MARK")
    assert [env.pop(name) for name in list(env) if name.endswith("_THREADS")] == ["1"] * 7
    assert env == {name: os.environ[name] for name in inherited if name in os.environ} | {
        "CLEW_SERVER": "the-server",
        "CLEW_WORK_DIR": f"{directory}/work",
        "CLEW_NODE": "n1",
        "CLEW_STATUS_FILE": f"{directory}/status.json",
        "CUDA_VISIBLE_DEVICES": "",
        "PYTHONUNBUFFERED": "1",
        "GREETING": "héllo\nthere",
    }


def test_the_submitters_variables_reach_neither_the_disk_nor_the_supervisor(node):
    job = node.launch(f"echo $PPID; echo $$; {wait_for()}", env={"SECRET": "swordfish"})
    supervisor, shell = node.processes(job, 2)

    assert shell.environ()["SECRET"] == "swordfish"
    assert "swordfish" not in str([supervisor.environ(), supervisor.cmdline(), shell.cmdline()])
    files = [path for path in node.work_dir.rglob("*") if path.is_file()]
    assert files
    assert not [path for path in files if b"swordfish" in path.read_bytes() or path.stat().st_mode & 0o077]


@pytest.mark.skipif(not psutil.LINUX, reason="ReadHandler /proc.")
def test_a_container_inherits_no_descriptors_and_no_ignored_signals(node):
    job = node.launch(("sleep", "600"))
    node.status(job)
    (process,) = [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(node.directory(job) / "work")]
    ignored = node.launch(("grep", "-E", "SigIgn|SigBlk", "/proc/self/status"))

    assert [int(line.split()[1], 16) & (2**31 - 1) for line in node.output(ignored).splitlines()] == [0, 0]
    until(lambda: sorted(os.listdir(f"/proc/{process.pid}/fd")) == ["0", "1", "2"])


def test_multiprocessing_has_room_for_its_socket_however_deep_the_directory(node):
    job = node.launch(python("import multiprocessing; print(multiprocessing.Manager().list([1]))"))

    assert node.output(job) == "[1]\n"


def test_a_large_environment_arrives_whole(node):
    env = {f"BIG_{number}": "x" * 100_000 for number in range(5)}

    assert environment(node, env=env).items() >= env.items()


def test_it_starts_in_its_own_directory_or_in_chdir(node, tmp_path):
    own, elsewhere = node.launch("pwd -P"), node.launch("pwd -P", chdir=str(tmp_path))

    assert Path(node.output(own).strip()) == node.directory(own) / "work"
    assert Path(node.output(elsewhere).strip()) == tmp_path


@pytest.mark.parametrize(
    ("content", "executable", "command", "exit_status", "words"),
    [
        (b"", True, "no-such-program", 127, '"no-such-program" was not found'),
        (b"#!/bin/sh\n", True, "tool", 127, 'Write it as "./tool"'),
        (b"#!/bin/sh\r\n", True, "./tool", 127, "CRLF"),
        (b"#!/bin/sh\n", False, "./tool", 126, "chmod +x"),
        (b"echo hello\n", True, "./tool", 126, "#!/bin/sh"),
        (b"", True, "nul\0", 125, "null"),
    ],
)
def test_a_program_that_cannot_run_is_explained(node, content, executable, command, exit_status, words):
    status = node.ended(node.launch((command,), files=(node.ship("tool", content, executable=executable),)))

    assert (status.started, status.exit_status) == (False, exit_status)
    assert words in status.diagnostics


def test_a_missing_chdir_is_explained(node):
    status = node.ended(node.launch("true", chdir="/no/such/place"))

    assert (status.started, status.exit_status) == (False, 125)
    assert '"/no/such/place"' in status.diagnostics


def test_long_diagnostics_are_cut_and_marked(node):
    status = node.ended(node.launch("true", chdir="/" + "é" * 50_000))

    assert len(status.diagnostics.encode()) < 4096
    assert "cut" in status.diagnostics


def test_the_status_file_gives_the_size_and_follows_a_preemption_notice(node):
    job = node.launch('cat "$CLEW_STATUS_FILE"; until grep 1234 "$CLEW_STATUS_FILE"; do sleep 0.02; done')
    node.lines(job, 1)

    node.link.amend(job, preempt_at=1234)

    first = {"resource": {"memory_mb": 1024, "vcores": 1}, "version": 0}
    first |= dict.fromkeys(["preempt_at", "time_limit_at", "drain_at", "kill_at"])
    assert [json.loads(line) for line in node.lines(job, 2)] == [first, first | {"preempt_at": 1234}]


def test_each_container_gets_a_port_of_its_own(node):
    serve = python(
        "import os, socket, time\n"
        "server = socket.create_server(('127.0.0.1', int(os.environ['PORT'])))\n"
        "print(os.environ['ALSO']); time.sleep(600)"
    )
    jobs = [node.launch(serve, port_variables=("PORT", "ALSO"), env={"PORT": "1"}) for _ in range(2)]

    ports = [int(node.lines(job, 1)[0]) for job in jobs]

    assert ports == [node.status(job).port for job in jobs]
    assert ports[0] != ports[1]
    socket.create_connection(("127.0.0.1", ports[0])).close()


def test_a_burst_of_containers_all_run(node):
    jobs = [node.launch(f"exit {number}") for number in range(60)]

    assert [node.ended(job).exit_status for job in jobs] == list(range(60))
