"""`clew run`."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

from msgspec.structs import replace
from typer import Argument, Exit, Option

from clew.adapters.cli import options
from clew.adapters.cli.follow_output import exit_code, follow
from clew.adapters.cli.output import show_message
from clew.adapters.client.client import Client
from clew.adapters.client.submission import Submission
from clew.core.errors import ApplicationNotFoundError, ClewError, InvalidRequestError
from clew.core.values.units import format_duration, parse_size

CONTEXT = {"allow_interspersed_args": False}
_INTERRUPTS = signal.SIGINT, signal.SIGTERM

Name = Annotated[str, Option("--name", help="The program's name by default.", show_default=False)]
Queue = Annotated[str | None, Option("--queue", "-q")]
Disk = Annotated[str | None, Option("--disk", metavar="SIZE", help="Stop a container whose folder grows past this.")]
Labels = Annotated[list[str] | None, Option("--label", help="Only on nodes with this label. May be repeated.")]
Priority = Annotated[int | None, Option("--priority", help="Within its queue, the higher goes first.")]
Attempts = Annotated[int | None, Option("--attempts", help="How often a task or a master may be tried.")]
TimeLimit = Annotated[str | None, Option("--time-limit", metavar="DURATION", help="Kill it after running this long.")]
Env = Annotated[list[str] | None, Option("--env", "-e", metavar="NAME[=VALUE]", help="With no value, yours is used.")]
Files = Annotated[list[str] | None, Option("--file", metavar="PATH[#NAME]", help="Ship a file or a folder.")]
Archives = Annotated[list[str] | None, Option("--archive", metavar="PATH[#NAME]", help="Ship and unpack a tar or zip.")]
Chdir = Annotated[str | None, Option("--chdir", metavar="DIR", help="Start in this folder of the node.")]
Type = Annotated[str, Option("--type", help="The application's type.")]
Tags = Annotated[list[str] | None, Option("--tag", help="May be repeated.")]
ViewAcl = Annotated[str, Option("--view-acl", metavar="ACL", help='Who else may view it: "ann,bo team", or "*".')]
ModifyAcl = Annotated[str, Option("--modify-acl", metavar="ACL", help="Who else may kill, move and resize it.")]
Reservation = Annotated[str | None, Option("--reservation", metavar="ID", help="Run in this reservation's room.")]
RequestId = Annotated[str | None, Option("--request-id", help="Repeating the command then submits nothing new.")]
Detach = Annotated[bool, Option("--detach", "-d", help="Print the application's id, and return at once.")]


def run(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", show_default=False)],
    name: Name = "",
    queue: Queue = None,
    memory: options.Memory = None,
    vcores: options.Vcores = None,
    gpus: options.Gpus = None,
    disk: Disk = None,
    labels: Labels = None,
    tasks: Annotated[int, Option("--tasks", "-n", help="Copies. Each has CLEW_TASK_INDEX and CLEW_TASK_COUNT.")] = 1,
    gang: Annotated[bool, Option("--gang", help="All tasks start together, and are told where task 0 is.")] = False,
    master: Annotated[bool, Option("--master", help="The command is a master, which asks for containers.")] = False,
    keep_containers: Annotated[bool, Option("--keep-containers", help="A master's containers outlive it.")] = False,
    priority: Priority = None,
    attempts: Attempts = None,
    time_limit: TimeLimit = None,
    lifetime: Annotated[str | None, Option(metavar="DURATION", help="Kill it this long after submission.")] = None,
    env: Env = None,
    files: Files = None,
    archives: Archives = None,
    chdir: Chdir = None,
    application_type: Type = "YARN",
    tags: Tags = None,
    view_acl: ViewAcl = "",
    modify_acl: ModifyAcl = "",
    reservation: Reservation = None,
    request_id: RequestId = None,
    detach: Detach = False,
    server: options.Server = None,
) -> None:
    """Run a command on the cluster, show its output, and exit with its code. Ctrl-C kills it.

    Each task has 1 vcore and 1 GiB unless you say otherwise.
    """
    submission = Submission(
        command=command,
        name=name,
        queue=queue,
        resource=options.resource(memory, vcores, gpus),
        disk_mb=None if disk is None else parse_size(disk),
        labels=options.split(labels),
        tasks=tasks,
        gang=gang,
        master=master,
        keep_containers=keep_containers,
        priority=priority,
        attempts=attempts,
        time_limit_ms=options.duration(time_limit),
        lifetime_ms=options.duration(lifetime),
        env=environment(env),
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
    with Client(server) as client:
        if detach:
            application_id: str = client.submit_application(submission)
            print(application_id)
            _tell_if_cut_short(client, application_id, submission.lifetime_ms)
            return
        with submitted(client, submission) as application_id:
            _tell_if_cut_short(client, application_id, submission.lifetime_ms)
            report = follow(server, application_id)
    raise Exit(exit_code(report))


def _tell_if_cut_short(client: Client, application_id: str, lifetime_ms: int | None) -> None:
    if lifetime_ms:
        report = client.get_application_report(application_id)
        if report.deadline and (given := report.deadline - report.start_time) < lifetime_ms:
            show_message(f"{report.queue} allows a lifetime of {format_duration(given)} at most, so this job has that.")


def environment(settings: list[str] | None) -> dict[str, str]:
    env = {}
    for setting in settings or ():
        name, has_value, value = setting.partition("=")
        if not has_value and name not in os.environ:
            raise InvalidRequestError(f"--env {name} has no value, and you have no such variable. Write {name}=VALUE.")
        env[name] = value if has_value else os.environ[name]
    return env


@contextmanager
def submitted(client: Client, submission: Submission) -> Iterator[str]:
    """The application is killed if the block is interrupted, as a local command would be."""

    arrived = threading.Event()

    def repeat(number: int) -> None:
        """Python drops an exception that is raised within a finalizer, so an interrupt may never arrive."""
        if not arrived.wait(1):
            signal.raise_signal(number)

    def interrupt(number: int, frame: object) -> None:
        threading.Thread(target=repeat, args=[number], daemon=True).start()
        raise KeyboardInterrupt(number)

    # The id comes first, so that a submission that is interrupted on its way can be killed too.
    application_id: str = client.create_application()
    for number in _INTERRUPTS:
        signal.signal(number, interrupt)
    try:
        application_id = client.submit_application(replace(submission, application_id=application_id))
        try:
            yield application_id
        except (ClewError, OSError) as error:
            if not isinstance(error, BrokenPipeError):
                show_message(
                    f"{application_id} was not stopped. Follow it again with `clew app logs --follow`, or kill it."
                )
            raise
    except (KeyboardInterrupt, BrokenPipeError) as error:
        arrived.set()
        for number in _INTERRUPTS:
            signal.signal(number, signal.SIG_DFL)
        with suppress(ApplicationNotFoundError):
            client.kill_application(application_id, "the command that ran it was interrupted.")
            show_message(f"Killed {application_id}.")
        raise Exit(141 if isinstance(error, BrokenPipeError) else 128 + error.args[0]) from None
