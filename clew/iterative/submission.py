"""Validate a job, submit it to a cluster, and fetch its outcome."""

# Workers import this package too. Postponed annotations keep them from importing the client.
from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import json
from msgspec.structs import replace

import clew
from clew.iterative.job import Job, JobFailedError, Outcome
from clew.iterative.job_spec import FOLDER, JobClasses, JobSpec
from clew.iterative.result_files import JSON_FILE, PICKLE_FILE, unpickle_outcome
from clew.iterative.user_classes import name_of, sources

APPLICATION_TYPE = "ITERATIVE"
ATTEMPTS = 4

_INSIDE_VARIABLE = "CLEW_ITERATIVE"
_OWN_OR_NODES_PYTHON = ["sh", "-c", '[ -x "$0" ] && exec "$0" "$@"; exec python3 "$@"']


class SubmittedJob:
    """A job on a cluster. It keeps running whether or not anyone waits for it."""

    def __init__(self, client: clew.Client, application_id: str) -> None:
        self._client, self.application_id = client, application_id

    def wait(self, timeout: float | None = None, *, plain: bool = False) -> Outcome:
        """Wait for the outcome. Raises `JobFailedError`, or `WaitTimeoutError` after `timeout` seconds.

        The result is unpickled, so wait only for jobs that you trust, or pass `plain` to get it as JSON values.
        """
        report = self._client.wait_for_application(self.application_id, timeout)
        if report.final_status != "SUCCEEDED":
            verb = "was killed" if report.final_status == "KILLED" else "failed"
            raise JobFailedError(f"{self.application_id} {verb}. {report.diagnostics}".rstrip())
        master = self._client.get_application_attempts(self.application_id)[-1].master_container_id or ""
        data = b"".join(self._client.read_file(master, JSON_FILE if plain else PICKLE_FILE))
        return json.decode(data, type=Outcome) if plain else unpickle_outcome(data)


def run(job: Job, client: clew.Client | None = None, options: clew.Submission | None = None) -> Outcome:
    """Submit a job and wait for it. With no client, it goes to the cluster that `Client()` finds."""
    if client is None:
        with clew.Client() as own:
            return run(job, own, options)
    return submit(job, client, options).wait()


def submit(job: Job, client: clew.Client, options: clew.Submission | None = None) -> SubmittedJob:
    """Submit a job. `options` has no command; its `resource` is each worker's, and its files and `env` go to all."""
    with prepare_submission(job, client, options or clew.Submission()) as submission:
        return SubmittedJob(client, client.submit_application(submission))


@contextmanager
def prepare_submission(job: Job, client: clew.Client, options: clew.Submission) -> Iterator[clew.Submission]:
    """Yield the submission for a job. Its files exist until the block ends."""
    if _INSIDE_VARIABLE in os.environ:
        raise clew.InvalidRequestError('A job\'s module submits a job when imported. Add `if __name__ == "__main__":`.')
    if isinstance(options.files, str) or isinstance(options.archives, str):
        raise clew.InvalidRequestError("Give the files to ship as a list, even if there is only one.")
    if options.command or options.tasks != 1 or options.unmanaged:
        raise clew.InvalidRequestError("An iterative job starts its own processes: leave out command and tasks.")
    job.require_valid()
    shipped = (Path(file).expanduser().absolute() for file in options.files if isinstance(file, str | os.PathLike))
    classes = JobClasses.of(job, [path.parent for path in shipped if path.suffix == ".py" or path.is_dir()])
    spec = JobSpec(
        worker_classes=[name_of(kind) for kind in classes.worker],
        master_classes=[name_of(kind) for kind in classes.master],
        shares=job.shares(),
        iterations=job.iterations,
        props=dict(job.props),
        stragglers=job.stragglers,
        checkpoint_every=job.checkpoint_every,
        attempts=ATTEMPTS if options.attempts is None else options.attempts,
        resource=options.resource.as_dict(),
        python=[job.python] if job.python else [*_OWN_OR_NODES_PYTHON, sys.executable],
        env_names=[*options.env, _INSIDE_VARIABLE],
        chdir=None if options.chdir is None else os.fspath(options.chdir),
    )
    # The master computes while the workers wait for it, so it needs no core of its own.
    master = job.master_resource or clew.Resource(options.resource.memory_mb, vcores=0)
    _require_capacity(client, master, options, len(spec.shares))
    with tempfile.TemporaryDirectory(prefix="clew-") as scratch:
        archive = Path(scratch, f"{FOLDER}.zip")
        spec.pack(archive, sources(classes.worker + classes.master), job.ship_input)
        yield replace(
            options,
            command=spec.command("master"),
            resource=master,
            name=options.name or spec.master_classes[0],
            env={**options.env, _INSIDE_VARIABLE: "1"},
            archives=[*options.archives, archive],
            attempts=spec.attempts,
            application_type=APPLICATION_TYPE if options.application_type == "YARN" else options.application_type,
            gang=False,
            master=True,
            keep_containers=True,
        )


def _require_capacity(client: clew.Client, master: clew.Resource, options: clew.Submission, workers: int) -> None:
    """Refuse a job that cannot fit on the idle cluster. Its workers must all run at once, so it would wait for ever."""
    worker = options.resource
    nodes = [node.capacity for node in client.get_node_reports("RUNNING") if set(options.labels) <= set(node.labels)]
    if not nodes or worker.memory_mb < 1:
        return
    alone = sum(worker.count_that_fit(node) for node in nodes)
    displaced = [
        worker.count_that_fit(node) - worker.count_that_fit(node - master) for node in nodes if master.fits_in(node)
    ]
    if workers > (most := alone - min(displaced, default=alone)):
        raise clew.InvalidRequestError(
            f"The job needs {workers:,} workers of {worker} at once, and beside its master of {master} the nodes can "
            f"hold {most:,}. Use fewer or smaller workers, or add nodes."
        )
