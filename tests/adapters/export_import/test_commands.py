"""`clew import`, `clew export` and `clew simulate`, as people type them."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from tests.adapters.traces.samples import HEADER, imported, job
from tests.processes import CLEW, clean_env, run_clew

TRACE = HEADER + job(1, 0, 100, 8, queue=1) + job(2, 0, 100, 4, queue=2, wait=160) + job(3, 0, -1, 1)


@pytest.fixture
def clew(tmp_path):
    env = clean_env(CLEW_HOME=str(tmp_path / "home"), TZ="UTC")
    return lambda *arguments, check=True: run_clew(*arguments, env=env, cwd=tmp_path, check=check)


def test_a_trace_is_imported_piped_out_and_simulated(clew, tmp_path):
    (tmp_path / "trace.swf").write_text(TRACE)

    told = clew("import", "trace.swf", "--log", "sqlite:///trace.db").stdout
    events = clew("export", "-", "--log", "sqlite:///trace.db").stdout.splitlines()
    table = clew("simulate", "--log", "sqlite:///trace.db", "--nodes", "3x4cores").stdout

    assert "2, from 2001-09-09 01:46:40 to 2001-09-09 01:51:00" in told
    assert "1: its run time is unknown or below zero (job 3, line 5)" in told
    assert json.loads(events[0])["origin"] == "IMPORTED"
    assert [line.split() for line in table.splitlines()[-2:]] == [
        ["root.2", "simulated", "1", "0ms", "0ms", "0ms", "0ms", "33.3%", "0", "100%"],
        ["recorded", "1", "2m40s", "2m40s", "2m40s", "2m40s", "19.2%", "0", "50%"],
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["export", "backup.jsonl.gz"], "End the name backup.jsonl.gz in .avro, .jsonl or .parquet"),
        (["import", "missing.swf", "--log", "sqlite:///new.db"], "missing.swf cannot be read: No such file"),
        (["simulate", "trace.swf", "--log", "sqlite:///new.db"], "To keep the run, use --output URL"),
    ],
)
def test_a_mistake_gets_a_sentence_and_makes_nothing(arguments, message, clew, tmp_path):
    done = clew(*arguments, check=False)

    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (1, "", [])
    assert message in done.stderr


def test_a_terminal_is_shown_progress_and_standard_output_only_the_result(tmp_path):
    _, url = imported(tmp_path, TRACE)
    terminal, its_other_end = pty.openpty()
    command = [*CLEW, "simulate", "--log", url, "--json"]

    with subprocess.Popen(
        command, env=clean_env(TERM="xterm"), stdout=subprocess.PIPE, stderr=its_other_end
    ) as process:
        os.close(its_other_end)
        shown = b""
        with suppress(OSError):
            while data := os.read(terminal, 4096):
                shown += data
        os.close(terminal)

        assert json.load(process.stdout)["jobs"] == 2
    assert b"Simulating" in shown
