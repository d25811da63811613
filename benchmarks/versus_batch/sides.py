"""The systems that are compared. Each has one node, and writes each task's output to files."""

import os
import shutil
import socket
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import ClassVar

from clew import Resource, Submission
from tests.processes import Processes, eventually
from tests.released import ROOT, environment_in, released_python

SLOTS = 16
TASK = "/bin/true"
_HYPERQUEUE = "hyperqueue==0.27.0"
_HYPERQUEUE_FOLDER = ROOT / ".cache" / _HYPERQUEUE


class Side(ExitStack, ABC):
    """A system that runs from its construction, in a folder of its own, until its block ends."""

    title: ClassVar[str]
    durability: ClassVar[str]
    most_tasks: ClassVar[int | None] = None
    """Set for a side so slow that it gets fewer tasks, and one round."""
    commands: Mapping[str, Sequence[str]] = {}
    """The commands that list jobs and that run one."""
    env: Mapping[str, str] | None = None
    python: Sequence[str] = ()
    """The Python that its commands run in, if they do."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        try:
            self.start(folder)
        except BaseException:
            self.close()
            raise

    @classmethod
    def prepare(cls) -> str | None:
        """Install it while there is still a network, or return what is missing."""
        return None

    @abstractmethod
    def start(self, folder: Path) -> None: ...

    @abstractmethod
    def run_tasks(self, count: int) -> None:
        """Run the tasks as one job, and return when all have succeeded."""

    @abstractmethod
    def run(self, command: list[str]) -> None:
        """Run one command as a job, and return when it has ended."""


class Clew(Side):
    title = "Clew"
    durability = "every submission, grant, start and end, and the node's record of each launch, synced to disk"

    agent_options: ClassVar[Sequence[str]] = ()

    def install(self, folder: Path) -> list[str]:
        """An editable install's import hook doubles the time of a bare start, which would flatter the ratios."""
        (environment_in(folder / "venv") / "clew.pth").write_text(str(ROOT))
        return [str(folder / "venv/bin/python"), "-P"]

    def start(self, folder: Path) -> None:
        self.python = self.install(folder)
        cluster, program = self.enter_context(Processes(folder)), [*self.python, "-m", "clew"]
        self.callback(cluster.add_server(program=program).stop)
        cluster.add_agent(None, *self.agent_options, memory=f"{SLOTS}G", vcores=SLOTS, program=program)
        self._client, self.env = cluster.client(), cluster.env()
        self.commands = {"list": [*program, "app", "list"], "run": [*program, "run", "--", "true"]}

    def run_tasks(self, count: int) -> None:
        self._run(Submission(command=[TASK], tasks=count, resource=Resource(1024, 1)))

    def run(self, command: list[str]) -> None:
        self._run(Submission(command=command))

    def _run(self, submission: Submission) -> None:
        report = self._client.wait_for_application(self._client.submit_application(submission))
        assert report.final_status == "SUCCEEDED", report.diagnostics


class Forking(Clew):
    """A container that changes account is started by fork, as is every container under cgroup v2."""

    title = "Clew, changing account"
    durability = ""
    agent_options = ("--run-as", "nobody")

    @classmethod
    def prepare(cls) -> str | None:
        return None if os.geteuid() == 0 else "it needs root"


class Released(Clew):
    title = "Clew 0.1.0"
    durability = ""

    @classmethod
    def prepare(cls) -> None:
        released_python()

    def install(self, folder: Path) -> list[str]:
        return list(released_python())


class _LookedError(Exception):
    """Carries a job's status out of HyperQueue's wait."""


class HyperQueue(Side):
    title = "HyperQueue"
    durability = "nothing, since its Python package runs the server without a journal"

    @classmethod
    def prepare(cls) -> None:
        if not _HYPERQUEUE_FOLDER.exists():
            subprocess.run([sys.executable, "-m", "pip", "install", "-qt", _HYPERQUEUE_FOLDER, _HYPERQUEUE], check=True)

    def start(self, folder: Path) -> None:
        sys.path.append(str(_HYPERQUEUE_FOLDER))
        self._job, clusters = import_module("hyperqueue").Job, import_module("hyperqueue.cluster")
        cluster = clusters.LocalCluster(f"{folder}/server", worker_config=clusters.WorkerConfig(cores=SLOTS))
        self._client = self.enter_context(cluster).client()

    def run_tasks(self, count: int) -> None:
        self._run([[TASK]] * count)

    def run(self, command: list[str]) -> None:
        self._run([command])

    def _run(self, commands: list[list[str]]) -> None:
        job = self._job()
        for command in commands:
            job.program(command)
        job_id = self._client.submit(job).id
        while not (status := self._status(job_id))["completed"]:
            time.sleep(0.02)
        assert status["finished"] == len(commands), status

    def _status(self, job_id: int) -> dict[str, int]:
        """Its own wait looks once a second, which would round its time up. So that is left at its first look."""

        def leave(jobs: dict[int, dict[str, int]]) -> None:
            raise _LookedError(jobs[job_id])

        try:
            self._client.connection.wait_for_jobs([job_id], leave)
        except _LookedError as looked:
            return dict(looked.args[0])
        raise AssertionError("HyperQueue did not report on the job.")


class Slurm(Side):
    title = "Slurm"
    durability = "jobs and their states, within seconds after the reply, in files that are synced"
    most_tasks = 300

    @classmethod
    def prepare(cls) -> str | None:
        usable = os.geteuid() == 0 and all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged")))
        return None if usable else "it needs root, and Debian's slurmctld, slurmd, slurm-client and munge"

    def start(self, folder: Path) -> None:
        key, munge, host = folder / "munge.key", folder / "munge.socket", socket.gethostname().partition(".")[0]
        key.touch(0o600)
        key.write_bytes(os.urandom(128))
        settings = f"""
            ClusterName=bench
            SlurmctldHost={host}(127.0.0.1)
            SlurmUser=root
            AuthInfo=socket={munge}
            StateSaveLocation={folder}/state
            SlurmdSpoolDir={folder}/spool
            SlurmctldPidFile={folder}/slurmctld.pid
            SlurmdPidFile={folder}/slurmd.pid
            ProctrackType=proctrack/linuxproc
            TaskPlugin=task/none
            MpiDefault=none
            SelectType=select/cons_tres
            SelectTypeParameters=CR_Core
            SlurmdParameters=config_overrides
            SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
            NodeName={host} NodeAddr=127.0.0.1 CPUs={SLOTS}
            PartitionName=all Nodes={host} Default=YES
        """
        (folder / "slurm.conf").write_text("\n".join(settings.split("\n            ")))
        self.env = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
        self.commands = {"list": ["squeue"], "run": ["srun", "true"]}
        files = (f"--{each}-file={folder}/munge.{each}" for each in ("key", "pid", "seed"))
        self._daemon("munged", "-F", "-f", f"--socket={munge}", *files)
        eventually(munge.exists)
        self._daemon("slurmctld", "-D")
        self._daemon("slurmd", "-D")
        eventually(lambda: "idle" in self._call("sinfo", check=False))

    def run_tasks(self, count: int) -> None:
        self._call("sbatch", f"--array=1-{count}", "--wrap", TASK)
        while self._call("squeue", "--noheader"):
            time.sleep(0.2)
        assert self._call("squeue", "--noheader", "--states=FAILED") == ""

    def run(self, command: list[str]) -> None:
        self._call("srun", *command)

    def _daemon(self, *command: str) -> None:
        daemon = subprocess.Popen(command, env=self.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.enter_context(daemon)
        self.callback(daemon.terminate)

    def _call(self, *command: str, check: bool = True) -> str:
        return subprocess.run(command, env=self.env, capture_output=True, text=True, check=check).stdout


class Xargs(Side):
    """The limit: no scheduler, and no files."""

    title = "`xargs`"
    durability = "nothing"

    def start(self, folder: Path) -> None:
        pass

    def run_tasks(self, count: int) -> None:
        subprocess.run(["xargs", "-n1", f"-P{SLOTS}", TASK], input=b"task\n" * count, check=True)

    def run(self, command: list[str]) -> None:
        subprocess.run(command, check=True)


SIDES: dict[str, type[Side]] = {
    "clew": Clew,
    "forking": Forking,
    "released": Released,
    "hyperqueue": HyperQueue,
    "slurm": Slurm,
    "xargs": Xargs,
}
