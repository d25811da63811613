"""Runs the shell commands of a deployment on this machine."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.processes import clean_env, end_containers

ROOT = Path(__file__).parents[2]
# This machine lacks the deployment's accounts.
OWN_ACCOUNT = "--run-as root" if os.geteuid() == 0 else ""


def replaced(text, replacements):
    for old, new in replacements.items():
        text = text.replace(old, str(new))
    return text


class Shell(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.callback(end_containers, folder)

    def start(self, place, command, **env):
        """In the folder `place`, which has its own CLEW_HOME, and collects its own errors."""
        place = self.folder / place
        place.mkdir(exist_ok=True)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = clean_env(**{"PATH": path, "CLEW_HOME": str(place / "home")} | env)
        with (place / "errors").open("a") as errors:
            process = subprocess.Popen(
                command, cwd=place, env=env, stdout=subprocess.PIPE, stderr=errors, text=True, start_new_session=True
            )
        self.enter_context(process)
        self.callback(kill, process)
        return process

    def run(self, place, command, **env):
        process = self.start(place, command, **env)
        output, _ = process.communicate(timeout=120)
        assert process.returncode == 0, self.errors(place)
        return output

    def errors(self, place):
        return (self.folder / place / "errors").read_text()


def kill(process):
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
