"""`clew iterate`."""

import json
import os
import sys
import threading
from contextlib import redirect_stdout, suppress
from typing import Annotated

from typer import Exit, Option

from clew.adapters.cli import options, run
from clew.adapters.cli.follow_output import PATIENCE, follow
from clew.adapters.cli.output import safe_lines, show_json, show_message
from clew.adapters.client.client import Client
from clew.adapters.client.submission import Submission
from clew.core.applications.lifecycle import ApplicationState, FinalStatus
from clew.core.errors import ClewError, InvalidRequestError
from clew.core.resources import Resource
from clew.core.values.units import SECOND, parse_duration, parse_size
from clew.iterative import Job, Stragglers, SubmittedJob
from clew.iterative.submission import APPLICATION_TYPE, prepared

_JOB, _SLOW = "The job", "Slow workers"
_CLASS = "MODULE:CLASS"
_USUAL = Stragglers()
_RESULT_PATIENCE = 60.0

Worker = Annotated[str, Option("--worker", "-w", metavar=_CLASS, help="Or FILE.py:CLASS.", rich_help_panel=_JOB)]
Master = Annotated[str, Option("--master", "-m", metavar=_CLASS, help="Likewise.", rich_help_panel=_JOB)]
Inputs = Annotated[
    list[str] | None,
    Option("--input", "-i", metavar="PATH", help="A file or a folder. May be repeated.", rich_help_panel=_JOB),
]
Iterations = Annotated[int, Option("--iterations", "-c", help="Unless the master halts.", rich_help_panel=_JOB)]
Props = Annotated[list[str] | None, Option("-D", metavar="KEY=VALUE", help="For context.props.", rich_help_panel=_JOB)]
Workers = Annotated[int | None, Option("--workers", help="By default, one for each file.", rich_help_panel=_JOB)]
Interceptors = Annotated[list[str] | None, Option(metavar=_CLASS, help="May be repeated.", rich_help_panel=_JOB)]
ShipInput = Annotated[
    bool | None,
    Option("--ship-input/--shared-input", help="By default, up to 64 MiB is shipped.", rich_help_panel=_JOB),
]
CheckpointEvery = Annotated[
    str | None, Option(metavar="DURATION", help="By default from 1s to 1m, as the job ages.", rich_help_panel=_JOB)
]
Python = Annotated[str | None, Option(metavar="PATH", help="The interpreter on the nodes.", rich_help_panel=_JOB)]
Quorum = Annotated[
    float, Option(metavar="PART", help="Go on with this part of the results, from 0 to 1.", rich_help_panel=_SLOW)
]
Wait = Annotated[str, Option(metavar="DURATION", help="Wait this long for the rest first.", rich_help_panel=_SLOW)]
Slow = Annotated[
    str | None, Option(metavar="DURATION", help="Replace a worker that thrice takes this long.", rich_help_panel=_SLOW)
]
Timeout = Annotated[str, Option(metavar="DURATION", help="A worker that takes this long fails.", rich_help_panel=_SLOW)]


def iterate(
    worker: Worker,
    master: Master,
    inputs: Inputs = None,
    iterations: Iterations = 50,
    props: Props = None,
    workers: Workers = None,
    worker_interceptor: Interceptors = None,
    master_interceptor: Interceptors = None,
    ship_input: ShipInput = None,
    checkpoint_every: CheckpointEvery = None,
    python: Python = None,
    quorum: Quorum = _USUAL.quorum,
    straggler_wait: Wait = f"{_USUAL.wait:g}s",
    slow_after: Slow = None,
    iteration_timeout: Timeout = f"{_USUAL.timeout:g}s",
    name: Annotated[str, Option("--name", help="The master's class by default.", show_default=False)] = "",
    queue: run.Queue = None,
    memory: options.Memory = None,
    vcores: options.Vcores = None,
    gpus: options.Gpus = None,
    master_memory: Annotated[str | None, Option(metavar="SIZE", help="A worker's by default.")] = None,
    labels: run.Labels = None,
    priority: run.Priority = None,
    attempts: Annotated[int | None, Option("--attempts", help="For the master, and each worker. 4 by default.")] = None,
    time_limit: run.TimeLimit = None,
    env: run.Env = None,
    files: run.Files = None,
    archives: run.Archives = None,
    chdir: run.Chdir = None,
    application_type: run.Type = APPLICATION_TYPE,
    tags: run.Tags = None,
    view_acl: run.ViewAcl = "",
    modify_acl: run.ModifyAcl = "",
    reservation: run.Reservation = None,
    request_id: run.RequestId = None,
    detach: run.Detach = False,
    as_json: options.Json = False,
    server: options.Server = None,
) -> None:
    """Run an iterative master/worker job, show its progress, and print its result. Ctrl-C kills it.

    Each worker has 1 vcore and 1 GiB unless you say otherwise. What the job itself prints goes to standard error.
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
    common = Submission(
        name=name,
        queue=queue,
        resource=options.resource(memory, vcores, gpus),
        labels=options.split(labels),
        priority=priority,
        attempts=attempts,
        time_limit_ms=options.duration(time_limit),
        env=run.environment(env),
        files=files or (),
        archives=archives or (),
        chdir=chdir and os.path.abspath(chdir),
        application_type=application_type,
        tags=options.split(tags),
        view_acl=view_acl,
        modify_acl=modify_acl,
        reservation_id=reservation,
        request_id=request_id,
    )
    # Standard output is for the result alone, whatever the user's modules and processes print.
    with redirect_stdout(sys.stderr), Client(server) as client, prepared(job, client, common) as submission:
        if detach:
            application_id: str = client.submit_application(submission)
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
    threading.Thread(target=_tell_progress, args=[server, application_id, total, ended], daemon=True).start()
    try:
        if follow(server, application_id).final_status is not FinalStatus.SUCCEEDED:
            raise Exit(1)
    finally:
        ended.set()


def _tell_progress(server: str | None, application_id: str, total: int, ended: threading.Event) -> None:
    """Every second at first, and then ever less often, so that a long job does not fill the screen."""
    told, pause = 0, 1.0
    with suppress(ClewError), Client(server, patience=PATIENCE) as client:
        while not ended.wait(pause):
            report = client.get_application_report(application_id)
            # Once it has finished its progress is 1, even if it halted early.
            if report.state is ApplicationState.RUNNING and (done := round(report.progress * total)) != told:
                show_message(f"Iteration {done:,} of {total:,}.")
                told, pause = done, min(pause * 1.2, 60)


def _show_outcome(server: str | None, application_id: str, as_json: bool) -> None:
    with Client(server, patience=_RESULT_PATIENCE) as client:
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
