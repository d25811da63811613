"""Run a job without a cluster, for unit tests."""

from contextlib import ExitStack
from typing import Any

from clew.iterative.computables import MasterContext, WorkerContext
from clew.iterative.job import Job, Outcome
from clew.iterative.job_spec import JobClasses
from clew.iterative.runners import Broadcast, MasterRunner, WorkerRunner

_APP_ID = "in-process"


def run_in_process(job: Job) -> Outcome:
    """The workers take turns in this thread, and an exception from the user's code is raised as it is.

    Splits, interceptors, pickling and combining are those of a cluster, so the result is the same.
    """
    job.require_valid()
    classes, shares = JobClasses.of(job), job.shares()
    common: dict[str, Any] = {"total_iterations": job.iterations, "app_id": _APP_ID, "workers": len(shares)}
    master = MasterRunner(classes.master, MasterContext(props=dict(job.props), **common))
    workers = {
        number: WorkerRunner(
            classes.worker, WorkerContext(props=dict(job.props), container_id=number, splits=share, **common)
        )
        for number, share in enumerate(shares, 1)
    }
    runners: list[MasterRunner | WorkerRunner] = [master, *workers.values()]
    broadcast = Broadcast(1, None)
    with ExitStack() as running:
        for runner in runners:
            running.enter_context(runner.application(broadcast))
        while not broadcast.ending:
            sent = broadcast.packed()
            broadcast = master.step(
                broadcast, ((number, each.step(Broadcast.unpacked(sent))) for number, each in workers.items())
            )
        for runner in runners:
            runner.update_context(Broadcast.unpacked(broadcast.packed()))
    return Outcome(
        application_id=_APP_ID,
        iterations=broadcast.iteration,
        halted=master.context.halted,
        result=broadcast.master_result,
    )
