"""An iterative job that 0.1.0 submitted and checkpointed finishes under today's code."""

import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import clew
from clew.iterative import Split, SubmittedJob, pickling
from tests.iterative.gates import JOBS, Gates
from tests.processes import CLEW, Processes, eventually
from tests.released import released_clew, released_python

JOB = """
import clew
from clew.iterative import MasterComputable, WorkerComputable

VERSION = clew.__version__

class Worker(WorkerComputable):
    def compute(self, context):
        return VERSION

class Master(MasterComputable):
    def compute(self, context):
        # The first result is kept as it is, so that the checkpoint holds classes of Clew's that 0.1.0 pickled.
        first = [clew.Resource(1, 2), clew.ApplicationId(context.app_id), clew.iterative.Split("a", 0, 1)]
        return [*(context.last_master_result or [first]), (VERSION, context.worker_results)]
"""


class Installation:
    """The Python of a node, whose Clew is 0.1.0 until it is upgraded."""

    def __init__(self, folder):
        self.folder, self.python = folder, folder / "python"
        old = subprocess.check_output([*released_python(), "-c", "import clew; print(clew.__path__[0])"], text=True)
        self._install("first", old.strip())

    def upgrade(self, in_place):
        """In place, as pip does it, running processes find the new files where the old ones were."""
        self._install("first" if in_place else "second", Path(clew.__file__).parent)

    def _install(self, name, package):
        link = self.folder / name / "clew"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(package)
        command = shlex.join(["env", f"PYTHONPATH={link.parent}", released_python()[0]])
        self.python.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        self.python.chmod(0o755)


@pytest.mark.parametrize("in_place", [True, False], ids=["upgraded in place", "installed beside the old one"])
def test_a_job_resumes_from_the_checkpoint_that_0_1_0_saved(tmp_path, in_place):
    old, gates, node = released_clew(), Gates(tmp_path), Installation(tmp_path / "installation")
    (tmp_path / "job.py").write_text(JOB)
    with Processes(tmp_path) as cluster:
        daemons = cluster.add_server(program=old), cluster.add_agent(program=old)
        client = cluster.client()
        app = cluster.clew(
            *("iterate", "--detach", "--worker", "job:Worker", "--master", "job:Master", "--workers", 2, "-c", 4),
            *("--master-interceptor", f"{JOBS}:Gate", "--worker-interceptor", f"{JOBS}:Gate"),
            *(f"-D{name}={value}" for name, value in gates.props({0: "2", 1: "3"}).items()),
            *("--python", node.python, "--memory", "256M", "--checkpoint-every", "100ms", "--attempts", 1),
            program=old,
            cwd=tmp_path,
        ).stdout.strip()
        old_master = psutil.Process(gates.reached(0, 2))
        gates.open(0, 2)
        gates.reached(1, 3)
        eventually(lambda: "after iteration 2" in str(client.audit(app)))

        node.upgrade(in_place)
        for daemon in daemons:
            daemon.stop()
            daemon.program = CLEW
            daemon.start()
        client.upgrade()
        # Losing its supervisor aborts the master, which does not use up the job's only attempt.
        old_master.parent().kill()
        eventually(lambda: [each.state for each in client.get_application_attempts(app)] == ["FAILED", "RUNNING"])
        gates.open(1, 3)

        first, *versions = SubmittedJob(client, app).wait(120).result
        assert first == [clew.Resource(1, 2), clew.ApplicationId(app), Split("a", 0, 1)]
        # Upgraded in place, the old workers cannot import the client to find the new master, and are replaced.
        workers = clew.__version__ if in_place else "0.1.0"
        assert versions == [("0.1.0", ["0.1.0"] * 2)] * 2 + [(clew.__version__, [workers] * 2)] * 2


def test_every_public_class_that_0_1_0_pickled_is_found():
    code = """
import pickle, sys, clew, clew.iterative
public = {(each.__name__, name): getattr(each, name) for each in (clew, clew.iterative) for name in each.__all__}
sys.stdout.buffer.write(pickle.dumps({key: value for key, value in public.items() if isinstance(value, type)}))
"""
    classes = pickling.loads(subprocess.check_output([*released_python(), "-c", code]))

    assert len(classes) > 80
    assert classes == {(module, name): getattr(sys.modules[module], name) for module, name in classes}
