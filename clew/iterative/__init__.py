"""Iterative master/worker jobs that survive failures.

In each iteration every worker computes a result from its part of the input and the master's last result. The master
then computes its next result from theirs. It checkpoints that result, so a job resumes after its master fails.

Start with `computables.py`, the classes that a user writes, and `in_process.py`, which runs a whole job in one short
function. On a cluster, `submission.py` submits the job, and its containers run `master.py` and `worker.py`. This
package uses only the public names of `clew`.

A job can outlive an upgrade, so these must not change: the module names `master` and `worker` (logged commands run
them) and `job` (older clients unpickle its `Outcome`), and the encodings of `JobSpec`, `Checkpoint` and `Broadcast`.
"""

from clew.iterative.computables import (
    Combinable,
    Context,
    Interceptor,
    LoadingWorker,
    MasterComputable,
    MasterContext,
    WorkerComputable,
    WorkerContext,
)
from clew.iterative.in_process import run_in_process
from clew.iterative.job import Job, JobFailedError, Outcome, Stragglers
from clew.iterative.splits import Split
from clew.iterative.submission import SubmittedJob, run, submit

__all__ = [
    "Combinable",
    "Context",
    "Interceptor",
    "Job",
    "JobFailedError",
    "LoadingWorker",
    "MasterComputable",
    "MasterContext",
    "Outcome",
    "Split",
    "Stragglers",
    "SubmittedJob",
    "WorkerComputable",
    "WorkerContext",
    "run",
    "run_in_process",
    "submit",
]
