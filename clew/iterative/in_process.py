"""Runs a job with no cluster, for unit tests."""

from contextlib import ExitStack
from typing import Any

from clew.iterative.computables import MasterContext, WorkerContext
from clew.iterative.job import Job, Outcome
from clew.iterative.plan import Classes
from clew.iterative.sides import MasterSide, Order, WorkerSide

_APP_ID = "in-process"


def run_in_process(job: Job) -> Outcome:
    """The workers take turns in this thread, and an exception from the user's code is raised as it is.

    Splits, interceptors, pickling and combining are those of a cluster, so the result is the same.
    """
    job.require_valid()
    classes, shares = Classes.of(job), job.shares()
    known: dict[str, Any] = {"total_iterations": job.iterations, "app_id": _APP_ID, "workers": len(shares)}
    master = MasterSide(classes.master, MasterContext(props=dict(job.props), **known))
    workers = {
        number: WorkerSide(
            classes.worker, WorkerContext(props=dict(job.props), container_id=number, splits=share, **known)
        )
        for number, share in enumerate(shares, 1)
    }
    sides: list[MasterSide | WorkerSide] = [master, *workers.values()]
    order = Order(1, None)
    with ExitStack() as running:
        for side in sides:
            running.enter_context(side.application(order))
        while not order.ending:
            sent = order.packed()
            order = master.step(order, ((number, each.step(Order.unpacked(sent))) for number, each in workers.items()))
        for side in sides:
            side.obey(Order.unpacked(order.packed()))
    return Outcome(
        application_id=_APP_ID, iterations=order.iteration, halted=master.context.halted, result=order.master_result
    )
