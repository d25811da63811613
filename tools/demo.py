"""`make demo`: starts a cluster, runs real jobs on it, looks back at them, and leaves nothing running."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

QUEUES = """
[queues.prod]
weight = 3
reservable = true

[queues.research]
"""


class Terminal:
    def __init__(self, home: Path) -> None:
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("CLEW_")}
        self.env["CLEW_HOME"] = str(home)

    def say(self, text: str) -> None:
        print(f"\n# {text}", flush=True)

    def run(self, line: str, exit_code: int = 0) -> str:
        """Print a command and its output, and return the output."""
        print(f"$ clew {line}", flush=True)
        output = self.run_silently(line, exit_code)
        print(output, end="", flush=True)
        return output.strip()

    def run_silently(self, line: str, exit_code: int = 0) -> str:
        command = [sys.executable, "-m", "clew", *shlex.split(line)]
        done = subprocess.run(command, env=self.env, stdout=subprocess.PIPE, text=True, check=False, timeout=120)
        if done.returncode != exit_code:
            raise subprocess.CalledProcessError(done.returncode, command)
        return done.stdout


@contextmanager
def cluster(terminal: Terminal, folder: Path, log: str) -> Iterator[None]:
    (folder / "queues.toml").write_text(QUEUES)
    options = f"--port 0 --name node1 --memory 8G --vcores 4 --stop-containers --log {shlex.quote(log)}"
    print(f"$ clew up --queues queues.toml {options} &", flush=True)
    command = [sys.executable, "-m", "clew", "up", "--queues", str(folder / "queues.toml"), *shlex.split(options)]
    with (folder / "output").open("w") as output:
        process = subprocess.Popen(command, env=terminal.env, stdout=output, stderr=output)
    try:
        while "Registered" not in (output_so_far := (folder / "output").read_text()):
            if process.poll() is not None:
                sys.exit(output_so_far)
            time.sleep(0.05)
        yield
    finally:
        process.terminate()
        process.wait()


def work(terminal: Terminal) -> tuple[str, str]:
    """Run the jobs. Returns an application that had to wait, and a log position at which it was waiting."""
    terminal.say("Run a command, and then three copies of one.")
    terminal.run("run -- echo hello")
    terminal.run("run --tasks 3 -- sh -c 'echo task $CLEW_TASK_INDEX of $CLEW_TASK_COUNT'")

    terminal.say("Run a sweep, three trials at a time. Trial 4 is bad, and fails alone.")
    trial = "test $CLEW_TASK_INDEX != 4 && echo trial $CLEW_TASK_INDEX converged"
    terminal.run(f"run --name sweep --array 1-6 --max-parallel 3 -- sh -c '{trial}'", exit_code=1)
    terminal.run("app tasks sweep")

    terminal.say("Submit a pipeline. The cluster runs its steps in order, and the last reports on the rest.")
    terminal.run("run --detach --name prepare -- sleep 1")
    terminal.run("run --detach --name train --after prepare -- sh -c 'exit 3'")
    terminal.run("run --detach --name publish --after train -- echo published")
    terminal.run("run --name notify --after-any train,publish -- printenv CLEW_DEPENDENCIES")
    terminal.run("why publish")

    terminal.say("One job takes most of the node, so the next must wait. Ask why.")
    big = terminal.run("run --detach --queue research --name big --memory 6G -- sleep 600")
    urgent = terminal.run("run --detach --queue prod --name urgent --memory 4G -- echo urgent work done")
    terminal.run(f"why {urgent}")
    position = terminal.run_silently("status").partition("Position")[2].split()[0]

    terminal.say("Shrink the first while it runs, and the second starts.")
    terminal.run(f"container resize {big.replace('application', 'container')}_01_000001 --memory 2G")
    terminal.run(f"app wait {urgent}")
    terminal.run(f"app logs {urgent}")
    terminal.run(f"app kill {big}")

    terminal.say("Reserve capacity for tonight.")
    terminal.run("reservation submit --queue prod --containers 2 --memory 2G --start 02:00 --duration 2h")

    terminal.say("Every step was an event.")
    terminal.run(f"events --subject {urgent}")
    return urgent, position


def look_back(terminal: Terminal, log: str, application: str, position: str) -> None:
    source = f"--log {shlex.quote(log)}"
    terminal.say("The server is gone. The log alone still answers, for now and for any past moment.")
    terminal.run(f"app list --all {source}")
    terminal.run(f"why {application} --at {position} {source}")
    terminal.run(f"audit {application} {source}")
    terminal.run(f"usage --by queue {source}")
    terminal.run(f"verify {source}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kafka", action="store_true", help="keep the log on a real Kafka broker")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="clew-demo-")))
        terminal, log = Terminal(folder / "home"), f"sqlite:///{folder / 'events.db'}"
        if parser.parse_args().kafka:
            from tools.broker import broker

            terminal.say("Start a Kafka broker.")
            log = f"kafka://{stack.enter_context(broker())}/demo-{uuid.uuid4().hex[:8]}"
        terminal.say("Start a server and a node.")
        with cluster(terminal, folder, log):
            application, position = work(terminal)
        look_back(terminal, log, application, position)
    terminal.say("Done, with nothing left running. For a cluster of your own: .venv/bin/clew up")


if __name__ == "__main__":
    main()
