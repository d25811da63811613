"""Follows a page's examples as a reader would: in order, in one shell, beside a new `clew up`."""

import getpass
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack

from clew import Client
from tests.deployment.shell import OWN_ACCOUNT, kill
from tests.manual.pages import ROOT
from tests.processes import Daemon, clean_env, end_containers, eventually, free_port

_USER = "alice"
_NODE = "--name node1 --advertise 127.0.0.1 --memory 8G --vcores 8 --gpus 0 --no-images --stop-containers"
_END = "<end of the example>"
_VARYING = {
    "cluster timestamp": r"(?<=_)\d{13}(?=_)",
    "time": r"(\d{4}-\d\d-\d\d[ T])?\d\d:\d\d(:\d\d)?(\.\d+)?Z?",
    "cluster id": r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",
    # The kernel reports a memory kill in other words than polling does, which an agent without cgroups uses.
    "memory kill": r"needed more than|used [\d,]+ MiB, and|(?<= limit )(of|is)(?= \d)",
    "duration": r"\b(\d+(\.\d+)?(ms|s|m|h))+\b",
}


def comparable(output):
    """The output without what differs from run to run. Columns' widths follow their contents, so spacing goes too."""
    for name, pattern in _VARYING.items():
        output = re.sub(pattern, f"<{name}>", output)
    return [" ".join(line.split()) for line in output.strip().splitlines()]


def follow(page, folder, log_url=None):
    """Run the page's examples. Returns each `console` block with the transcript that it really gave."""
    transcripts = []
    up = next((block for block in page.blocks if block.runs and re.match(r"clew up\b", block.code)), None)
    with Terminal(folder) as terminal:
        terminal.start_cluster(up.code if up else "clew up", log_url)
        for block in page.blocks:
            if block.file_name:
                terminal.save(block.file_name, block.code)
            elif not block.runs or block is up:
                continue
            elif block.language == "console":
                transcript = "".join(f"$ {command}\n{terminal.run(command)}" for command, _ in block.transcript)
                transcripts.append((block, transcript))
            elif block.language == "python":
                terminal.save("example.py", block.code)
                terminal.run("python example.py", check=True)
            else:
                terminal.run(block.code, check=True)
    return transcripts


class Terminal(ExitStack):
    """A shell in a folder that has the project's examples. The manual's ports stand for free ones."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.cwd = folder, folder / "work"
        self.address = f"127.0.0.1:{free_port()}"
        self.path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
        shutil.copytree(ROOT / "examples", self.cwd / "examples")

    def start_cluster(self, command, log_url):
        command = command.replace("examples/", f"{self.cwd}/examples/").replace("8032", str(free_port()))
        command = command.replace("$PWD", str(self.cwd))
        options = [*_NODE.split(), *OWN_ACCOUNT.split(), "--port", self.address.partition(":")[2]]
        options += ["--log", log_url] if log_url else []
        options += shlex.split(command, comments=True)[2:]
        up = Daemon(self.folder / "up", ["up", *options], {"LOGNAME": _USER, "PATH": self.path}).start()
        self.callback(end_containers, self.folder)
        self.callback(up.stop)
        eventually(lambda: up.require_alive() or "Registered" in up.output)

        token = (up.home / "token").read_text().strip()
        self._client = self.enter_context(Client(f"http://{self.address}", token=token))
        account = {"HOME": str(self.cwd), "USER": _USER, "LOGNAME": getpass.getuser()}
        self._shell = subprocess.Popen(
            ["bash", "-o", "pipefail"],
            cwd=self.cwd,
            env=clean_env(
                CLEW_HOME=str(up.home), PATH=self.path, PYTHONPATH=str(ROOT), COLUMNS="200", TZ="UTC", **account
            ),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.enter_context(self._shell)
        self.callback(kill, self._shell)

    def save(self, name, text):
        (self.cwd / name).write_text(self._localised(text))

    def run(self, script, check=False):
        """Returns all that the script printed. With `check`, each of its commands must succeed."""
        eventually(self._is_settled)
        errexit = "set -e" if check else "set +e"
        self._shell.stdin.write(f'{errexit}; {{ {self._localised(script)}\n}} </dev/null; echo "{_END}"\n')
        self._shell.stdin.flush()
        output = ""
        while _END not in output:
            line = self._shell.stdout.readline()
            assert line, f"This example failed:\n{script}\n{output}"
            # `clew run` explains any wait of half a second, which a busy machine can cause.
            output += "" if line.startswith("Waiting (application_") else line
        return output.partition(_END)[0].replace(self.address, "127.0.0.1:8088")

    def _localised(self, text):
        return text.replace("127.0.0.1:8088", self.address)

    def _is_settled(self):
        """A reader types more slowly than a container starts."""
        live = self._client.get_applications(states=["ACCEPTED", "RUNNING"])
        return all(each.state != "NEW" for app in live for each in self._client.get_containers(app.application_id))
