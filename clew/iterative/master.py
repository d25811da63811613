"""The program in the master's container."""

import sys
import threading
from collections.abc import Callable
from typing import Any

from clew import ClewError, Client, InvalidRequestError, Master, Registration
from clew.iterative.barrier import Barrier
from clew.iterative.computables import MasterComputable, MasterContext
from clew.iterative.crew import Crew, has_failed
from clew.iterative.hub import Hub, listen
from clew.iterative.job import JobFailedError, Outcome
from clew.iterative.ledger import Ledger
from clew.iterative.outcomes import write_outcome
from clew.iterative.plan import Plan, side_classes, work_dir
from clew.iterative.sides import MasterSide, Order, users_traceback

_WORKERS_EXIT_WITHIN = 2.0


class AbortedError(Exception):
    """One of the master's other threads cannot go on. Its error is the argument."""


def main() -> int:
    plan = Plan.unpack()
    with Master() as master:
        own = master.own_container()
        host = (own and own.host) or ""
        listener = listen(host)
        port = listener.getsockname()[1]
        registration = master.register(host, port)
        ledger = Ledger(master, plan.iterations, plan.checkpoint_every)
        barrier = Barrier(len(plan.shares), plan.stragglers)
        crew = Crew(master, registration, plan, ledger, barrier, f"{host}:{port}")
        hub = Hub(ledger.secret, barrier, crew, plan.stragglers, len(plan.shares))
        for work in (crew.tend_for_ever, ledger.keep_for_ever, lambda: hub.accept_until_closed(listener)):
            threading.Thread(target=_watched, args=[work, barrier], daemon=True).start()
        try:
            outcome = _iterate(plan, registration, ledger, barrier)
        except AbortedError as aborted:
            return _give_up(master, aborted.args[0])
        except BaseException as error:
            return _fail(master, plan, registration.application_id, users_traceback(error))
        ledger.tell_progress(outcome.iterations)
        # Otherwise their containers would be stopped, and would not show that they succeeded.
        crew.wait_until_gone(_WORKERS_EXIT_WITHIN)
        master.finish(
            "SUCCEEDED", f"{'Halted after' if outcome.halted else 'Ran to'} iteration {outcome.iterations:,}."
        )
    return 0


def _iterate(plan: Plan, registration: Registration, ledger: Ledger, barrier: Barrier) -> Outcome:
    context: MasterContext[Any, Any] = MasterContext(
        total_iterations=plan.iterations, app_id=registration.application_id, workers=len(plan.shares), props=plan.props
    )
    side = MasterSide(side_classes(MasterComputable, plan.master_classes), context)
    done, packed = ledger.newest
    if done:
        print(f"Going on from the checkpoint after iteration {done:,}.", file=sys.stderr)
    order = Order.unpacked(packed)
    with side.application(order):
        while not order.ending:
            order = side.step(order, barrier.gather(packed))
            packed = order.packed()
            if not order.ending:
                ledger.newest = order.iteration - 1, packed
        side.obey(order)
        list(barrier.gather(packed, ending=True))
    outcome = Outcome(
        application_id=context.app_id, iterations=order.iteration, halted=context.halted, result=order.master_result
    )
    write_outcome(outcome, work_dir())
    return outcome


def _watched(work: Callable[[], None], barrier: Barrier) -> None:
    try:
        work()
    except BaseException as error:
        barrier.abort(AbortedError(error))


def _give_up(master: Master, error: BaseException) -> int:
    """A worker that keeps failing, or a refused request, would be the same in another attempt."""
    if not isinstance(error, JobFailedError | InvalidRequestError):
        raise error
    master.finish("FAILED", str(error))
    return 1


def _fail(master: Master, plan: Plan, application_id: str, traceback: str) -> int:
    """The user's code has raised. The cluster starts another attempt, unless this is the last and gives the verdict."""
    print(traceback, file=sys.stderr)
    with Client() as client:
        earlier = sum(each.purpose == "MASTER" and has_failed(each) for each in client.get_containers(application_id))
    if earlier + 1 >= plan.attempts:
        master.finish("FAILED", f"The master failed in attempt {earlier + 1} of {plan.attempts}. {traceback}")
    return 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ClewError as problem:
        sys.exit(str(problem))
