"""`clew run`: submits a command, and follows it to its end."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from msgspec.structs import replace
from typer import Exit

from clew.adapters.cli import options
from clew.adapters.cli.dependency_options import resolve_dependencies
from clew.adapters.cli.follow_output import exit_code, follow
from clew.adapters.cli.lowered_limits import show_lowered_limits
from clew.adapters.cli.option_groups import with_option_groups
from clew.adapters.cli.output import show_message
from clew.adapters.cli.progress_bar import progress_bar
from clew.adapters.cli.run_options import RunOptions
from clew.adapters.cli.submission_options import Detach
from clew.adapters.client.client import Client
from clew.adapters.client.submission import Submission
from clew.core.errors import ApplicationNotFoundError, ClewError

CONTEXT = {"allow_interspersed_args": False}
_INTERRUPTS = signal.SIGINT, signal.SIGTERM


@with_option_groups
def run(job: RunOptions, detach: Detach = False, server: options.Server = None) -> None:
    """Run a command on the cluster, show its output, and exit with its exit code. Ctrl-C kills it.

    For example: `clew run --memory 2G --file train.py -- python train.py`
    """
    submission = job.submission()
    with Client(server) as client:
        submission = resolve_dependencies(client, submission)
        if detach:
            application_id: str = submit(client, submission)
            print(application_id)
            show_lowered_limits(client, application_id, submission)
            return
        with submitted(client, submission) as application_id:
            show_lowered_limits(client, application_id, submission)
            report = follow(server, application_id)
    raise Exit(exit_code(report))


def submit(client: Client, submission: Submission) -> str:
    with progress_bar() as progress:
        return client.submit_application(submission, progress)


def submitted(client: Client, submission: Submission) -> AbstractContextManager[str]:
    """Submit, and yield the application's id. If the block is interrupted, the application is killed."""
    return killed_if_interrupted(client, lambda new: submit(client, replace(submission, application_id=new)))


@contextmanager
def killed_if_interrupted(client: Client, submit: Callable[[str], str]) -> Iterator[str]:
    """As `submitted`, for a function that submits under the id that it is given, and returns the application's id."""
    handled = threading.Event()

    def raise_again(number: int) -> None:
        """Python drops an exception raised inside a finalizer, so the first interrupt may be lost."""
        if not handled.wait(1):
            signal.raise_signal(number)

    def interrupt(number: int, frame: object) -> None:
        threading.Thread(target=raise_again, args=[number], daemon=True).start()
        raise KeyboardInterrupt(number)

    # Get the id first, so that a submission that is interrupted in flight can be killed too.
    application_id: str = client.create_application()
    for number in _INTERRUPTS:
        signal.signal(number, interrupt)
    try:
        application_id = submit(application_id)
        try:
            yield application_id
        except (ClewError, OSError) as error:
            if not isinstance(error, BrokenPipeError):
                show_message(
                    f"{application_id} was not stopped. Follow it again with `clew app logs --follow`, or kill it."
                )
            raise
    except (KeyboardInterrupt, BrokenPipeError) as error:
        handled.set()
        for number in _INTERRUPTS:
            signal.signal(number, signal.SIG_DFL)
        with suppress(ApplicationNotFoundError):
            client.kill_application(application_id, "the command that ran it was interrupted.")
            show_message(f"Killed {application_id}.")
        raise Exit(141 if isinstance(error, BrokenPipeError) else 128 + error.args[0]) from None
