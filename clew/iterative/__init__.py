"""Iterative master/worker jobs that survive failures.

In each iteration every worker computes a result from its part of the input and the master's last result, and the
master then computes its next one from theirs. This library uses only the public names of `clew`.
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
