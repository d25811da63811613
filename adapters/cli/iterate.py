"""`clew iterate`: submits an iterative job, and follows it to its result."""

import json
import sys
import threading
from contextlib import redirect_stdout, suppress
from functools import partial
from typing import Annotated

from msgspec.structs import replace
from typer import Exit, Option

from clew.adapters.cli import options, run
from clew.adapters.cli.follow_output import RETRY_TIMEOUT, follow
from clew.adapters.cli.option_groups import with_option_groups
from clew.adapters.cli.output import safe_lines, show_json, show_message
from clew.adapters.cli.submission_options import (
    ApplicationType,
    Detach,
    SubmissionOptions,
    metadata_option,
    resource_option,
    scheduling_option,
)
from clew.adapters.client.client import Client
from clew.core.applications.lifecycle import ApplicationState, FinalStatus
from clew.core.errors import ClewError, InvalidRequestError
from clew.core.resources import Resource
from clew.core.values.units import SECOND, parse_duration, parse_size
from clew.iterative import Job, Stragglers, SubmittedJob
from clew.iterative.submission import APPLICATION_TYPE, prepare_submission

_CLASS = "MODULE:CLASS"
_DEFAULTS = Stragglers()
_RESULT_TIMEOUT = 60.0

_job_option = partial(Option, rich_help_panel="The job")
_straggler_option = partial(Option, rich_help_panel="Slow workers")


@with_option_groups
def iterate(
    worker: Annotated[
        str, _job_option("--worker", "-w", metavar=_CLASS, help="The worker's class. FILE.py:CLASS also works.")
    ],
    master: Annotated[
        str, _job_option("--master", "-m", metavar=_CLASS, help="The master's class. FILE.py:CLASS also works.")
    ],
    *,
    inputs: Annotated[
        list[str] | None,
        _job_option("--input", "-i", metavar="PATH", help="A file or folder to split among workers. May be repeated."),
    ] = None,
    iterations: Annotated[
        int, _job_option("--iterations", "-c", help="How many iterations to run, unless the master halts sooner.")
    ] = 50,
    props: Annotated[
        list[str] | None, _job_option("-D", metavar="KEY=VALUE", help="Set a value in context.props. May be repeated.")
    ] = None,
    workers: Annotated[
        int | None, _job_option("--workers", help="How many workers to run. By default, one for each input file.")
    ] = None,
    worker_interceptor: Annotated[
        list[str] | None, _job_option(metavar=_CLASS, help="An interceptor for each worker. May be repeated.")
    ] = None,
    master_interceptor: Annotated[
        list[str] | None, _job_option(metavar=_CLASS, help="An interceptor for the master. May be repeated.")
    ] = None,
    ship_input: Annotated[
        bool | None,
        _job_option(
            "--ship-input/--shared-input",
            help="Copy the input to the nodes, or read it there at the same path. By default, up to 64 MiB is copied.",
        ),
    ] = None,
    checkpoint_every: Annotated[
        str | None,
        _job_option(metavar="DURATION", help="The time between checkpoints. By default it grows from 1s to 1m."),
    ] = None,
    python: Annotated[str | None, _job_option(metavar="PATH", help="The Python interpreter on the nodes.")] = None,
    quorum: Annotated[
        float, _straggler_option(metavar="FRACTION", help="The fraction of results that is enough to end an iteration.")
    ] = _DEFAULTS.quorum,
    straggler_wait: Annotated[
        str, _straggler_option(metavar="DURATION", help="How long to wait for the results beyond the quorum.")
    ] = f"{_DEFAULTS.wait:g}s",
    slow_after: Annotated[
        str | None, _straggler_option(metavar="DURATION", help="Replace a worker that takes this long in 3 iterations.")
    ] = None,
    iteration_timeout: Annotated[
        str, _straggler_option(metavar="DURATION", help="Fail a worker that takes this long in one iteration.")
    ] = f"{_DEFAULTS.timeout:g}s",
    shared: SubmissionOptions,
    master_memory: Annotated[
        str | None, resource_option(metavar="SIZE", help="The master's memory. By default, the same as a worker's.")
    ] = None,
    attempts: Annotated[
        int | None,
        scheduling_option("--attempts", help="How many times the master, and each worker, may be tried. 4 by default."),
    ] = None,
    name: Annotated[
        str,
        metadata_option("--name", help="The application's name. By default, the master's class.", show_default=False),
    ] = "",
    application_type: ApplicationType = APPLICATION_TYPE,
    detach: Detach = False,
    as_json: options.Json = False,
    server: options.Server = None,
) -> None:
    """Run an iterative master/worker job, show its progress, and print its result. Ctrl-C kills it.

    The result goes to standard output, and whatever the job itself prints goes to standard error.
    """
    job = Job(
        worker=worker,
        master=master,
        input=inputs or (),
        iterations=iterations,
        workers=workers,
        props=dict(map(_property, props or ())),
        worker_interceptors=options.split(worker_interceptor),
        master_interceptors=options.split(master_interceptor),
        stragglers=Stragglers(
            quorum=quorum,
            wait=_seconds(straggler_wait),
            slow=None if slow_after is None else _seconds(slow_after),
            timeout=_seconds(iteration_timeout),
        ),
        checkpoint_every=None if checkpoint_every is None else _seconds(checkpoint_every),
        ship_input=ship_input,
        master_resource=Resource(parse_size(master_memory), vcores=0) if master_memory else None,
        python=python,
    )
    common = replace(shared.submission(), name=name, attempts=attempts, application_type=application_type)
    # Standard output is for the result alone, whatever the user's modules and processes print.
    with redirect_stdout(sys.stderr), Client(server) as client, prepare_submission(job, client, common) as submission:
        if detach:
            application_id: str = run.submit(client, submission)
        else:
            with run.submitted(client, submission) as application_id:
                _watch(server, application_id, iterations)
    if detach:
        print(application_id)
    else:
        _show_outcome(server, application_id, as_json)


def _watch(server: str | None, application_id: str, total: int) -> None:
    show_message(f"Submitted {application_id}.")
    ended = threading.Event()
    threading.Thread(target=_show_progress, args=[server, application_id, total, ended], daemon=True).start()
    try:
        if follow(server, application_id).final_status is not FinalStatus.SUCCEEDED:
            raise Exit(1)
    finally:
        ended.set()


def _show_progress(server: str | None, application_id: str, total: int, ended: threading.Event) -> None:
    """Print the iteration every second at first, then less and less often, so as not to fill the screen."""
    shown, pause = 0, 1.0
    with suppress(ClewError), Client(server, patience=RETRY_TIMEOUT) as client:
        while not ended.wait(pause):
            report = client.get_application_report(application_id)
            # Once it has finished its progress is 1, even if it halted early.
            if report.state is ApplicationState.RUNNING and (done := round(report.progress * total)) != shown:
                show_message(f"Iteration {done:,} of {total:,}.")
                shown, pause = done, min(pause * 1.2, 60)


def _show_outcome(server: str | None, application_id: str, as_json: bool) -> None:
    with Client(server, patience=_RESULT_TIMEOUT) as client:
        outcome = SubmittedJob(client, application_id).wait(plain=True)
    show_message(f"{'Halted' if outcome.halted else 'Finished'} after iteration {outcome.iterations:,}.")
    if as_json:
        show_json(outcome)
    else:
        print(safe_lines(outcome.result if isinstance(outcome.result, str) else json.dumps(outcome.result)))


def _property(setting: str) -> tuple[str, str]:
    key, has_value, value = setting.partition("=")
    if not key or not has_value:
        raise InvalidRequestError(f'-D takes KEY=VALUE, and not "{setting}".')
    return key, value


def _seconds(text: str) -> float:
    return parse_duration(text) / SECOND
