"""The program that runs in the master's container: `python -m clew.iterative.master`."""

import sys
import threading
from collections.abc import Callable
from typing import Any

from clew import ClewError, Client, InvalidRequestError, Master, Registration
from clew.iterative.barrier import Barrier
from clew.iterative.checkpoints import Checkpointer
from clew.iterative.computables import MasterComputable, MasterContext
from clew.iterative.job import JobFailedError, Outcome
from clew.iterative.job_spec import JobSpec, resolve_classes, work_dir
from clew.iterative.result_files import write_outcome
from clew.iterative.runners import Broadcast, MasterRunner, user_traceback
from clew.iterative.worker_pool import WorkerPool, has_failed
from clew.iterative.worker_server import WorkerServer, listen

_WORKER_EXIT_TIMEOUT = 2.0


class AbortedError(Exception):
    """One of the master's other threads failed. Its error is the argument."""


def main() -> int:
    spec = JobSpec.unpack()
    with Master() as master:
        own = master.own_container()
        host = (own and own.host) or ""
        listener = listen(host)
        port = listener.getsockname()[1]
        registration = master.register(host, port)
        checkpointer = Checkpointer(master, spec.iterations, spec.checkpoint_every)
        barrier = Barrier(len(spec.shares), spec.stragglers)
        pool = WorkerPool(master, registration, spec, checkpointer, barrier, f"{host}:{port}")
        server = WorkerServer(checkpointer.secret, barrier, pool, spec.stragglers, len(spec.shares))
        for work in (pool.run_forever, checkpointer.run_forever, lambda: server.accept_until_closed(listener)):
            threading.Thread(target=_abort_on_error, args=[work, barrier], daemon=True).start()
        try:
            outcome = _iterate(spec, registration, checkpointer, barrier)
        except AbortedError as aborted:
            return _fail_without_retry(master, aborted.args[0])
        except BaseException as error:
            return _fail_attempt(master, spec, registration.application_id, user_traceback(error))
        checkpointer.report_progress(outcome.iterations)
        # Wait for the workers to exit. Otherwise `finish` would stop their containers, which would then look killed.
        pool.wait_for_exits(_WORKER_EXIT_TIMEOUT)
        master.finish(
            "SUCCEEDED", f"{'Halted after' if outcome.halted else 'Ran to'} iteration {outcome.iterations:,}."
        )
    return 0


def _iterate(spec: JobSpec, registration: Registration, checkpointer: Checkpointer, barrier: Barrier) -> Outcome:
    context: MasterContext[Any, Any] = MasterContext(
        total_iterations=spec.iterations, app_id=registration.application_id, workers=len(spec.shares), props=spec.props
    )
    runner = MasterRunner(resolve_classes(MasterComputable, spec.master_classes), context)
    done, packed = checkpointer.latest
    if done:
        print(f"Resuming from the checkpoint after iteration {done:,}.", file=sys.stderr)
    broadcast = Broadcast.unpacked(packed)
    with runner.application(broadcast):
        while not broadcast.ending:
            broadcast = runner.step(broadcast, barrier.gather(packed))
            packed = broadcast.packed()
            if not broadcast.ending:
                checkpointer.latest = broadcast.iteration - 1, packed
        runner.update_context(broadcast)
        list(barrier.gather(packed, ending=True))
    outcome = Outcome(
        application_id=context.app_id,
        iterations=broadcast.iteration,
        halted=context.halted,
        result=broadcast.master_result,
    )
    write_outcome(outcome, work_dir())
    return outcome


def _abort_on_error(work: Callable[[], None], barrier: Barrier) -> None:
    try:
        work()
    except BaseException as error:
        barrier.abort(AbortedError(error))


def _fail_without_retry(master: Master, error: BaseException) -> int:
    """Fail the job if another attempt would fail in the same way: a worker keeps failing, or a request is invalid."""
    if not isinstance(error, JobFailedError | InvalidRequestError):
        raise error
    master.finish("FAILED", str(error))
    return 1


def _fail_attempt(master: Master, spec: JobSpec, application_id: str, traceback: str) -> int:
    """Handle an exception from the user's code. The cluster starts another attempt, unless this was the last."""
    print(traceback, file=sys.stderr)
    with Client() as client:
        earlier = sum(each.purpose == "MASTER" and has_failed(each) for each in client.get_containers(application_id))
    if earlier + 1 >= spec.attempts:
        master.finish("FAILED", f"The master failed in attempt {earlier + 1} of {spec.attempts}. {traceback}")
    return 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ClewError as problem:
        sys.exit(str(problem))
