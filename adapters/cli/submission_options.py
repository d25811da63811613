"""The options of a submission, which `clew run` and `clew iterate` share."""

import os
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from typer import Option

from clew.adapters.cli import options
from clew.adapters.client.submission import Submission
from clew.core.errors import InvalidRequestError

resource_option = partial(Option, rich_help_panel="Resources")
scheduling_option = partial(Option, rich_help_panel="Scheduling")
metadata_option = partial(Option, rich_help_panel="Naming and access")
_environment_option = partial(Option, rich_help_panel="Files and environment")

Detach = Annotated[bool, Option("--detach", "-d", help="Print the application's id and return, without waiting.")]
ApplicationType = Annotated[str, metadata_option("--type", help="The application's type, by which lists can filter.")]


@dataclass(frozen=True, kw_only=True)
class SubmissionOptions:
    memory: Annotated[
        str | None, resource_option(metavar="SIZE", help="The memory of each container, such as 512M. 1G by default.")
    ] = None
    vcores: Annotated[
        int | None, resource_option(metavar="N", help="The CPU cores of each container. 1 by default.")
    ] = None
    gpus: Annotated[int | None, resource_option(metavar="N", help="The GPUs of each container.")] = None

    queue: Annotated[
        str | None, scheduling_option("--queue", "-q", help="The queue to run in. By default, placement rules choose.")
    ] = None
    labels: Annotated[
        list[str] | None, scheduling_option("--label", help="Run only on nodes with this label. May be repeated.")
    ] = None
    priority: Annotated[
        int | None, scheduling_option("--priority", help="Within a queue, a higher priority goes first.")
    ] = None
    time_limit: Annotated[
        str | None, scheduling_option(metavar="DURATION", help="Kill it after it has run this long, such as 30m.")
    ] = None
    reservation: Annotated[
        str | None, scheduling_option(metavar="ID", help="Use the capacity that this reservation has booked.")
    ] = None

    env: Annotated[
        list[str] | None,
        _environment_option(
            "--env", "-e", metavar="NAME[=VALUE]", help="Set a variable. NAME alone copies yours. May be repeated."
        ),
    ] = None
    files: Annotated[
        list[str] | None,
        _environment_option(
            "--file", metavar="PATH[#NAME]", help="Copy a file or folder into each container. May be repeated."
        ),
    ] = None
    archives: Annotated[
        list[str] | None,
        _environment_option(
            "--archive", metavar="PATH[#NAME]", help="Unpack a tar or zip file into each container. May be repeated."
        ),
    ] = None
    exclude: Annotated[
        list[str] | None,
        _environment_option(
            "--exclude",
            metavar="PATTERN",
            help="Leave this out of shipped folders, as gitignore would. May be repeated.",
        ),
    ] = None
    image: Annotated[
        str | None,
        _environment_option(
            metavar="REF",
            help="Run in a container image: docker://NAME, a SIF file or OCI archive to ship, or file://SIF on nodes.",
        ),
    ] = None
    chdir: Annotated[
        str | None, _environment_option(metavar="DIR", help="Start in this folder, which must exist on the node.")
    ] = None

    tags: Annotated[list[str] | None, metadata_option("--tag", help="A tag to find it by. May be repeated.")] = None
    view_acl: Annotated[
        str,
        metadata_option(metavar="ACL", help='Who else may view it: users, then groups, as in "ann,bo team", or "*".'),
    ] = ""
    modify_acl: Annotated[
        str, metadata_option(metavar="ACL", help="Who else may kill, move and resize it, written like --view-acl.")
    ] = ""
    request_id: Annotated[
        str | None, metadata_option(help="An idempotency key. Repeating the command with it submits nothing new.")
    ] = None

    def submission(self) -> Submission:
        """A submission with these options set. The command adds the rest."""
        return Submission(
            queue=self.queue,
            resource=options.resource(self.memory, self.vcores, self.gpus),
            labels=options.split(self.labels),
            priority=self.priority,
            time_limit_ms=options.duration(self.time_limit),
            env=dict(map(_variable, self.env or ())),
            files=self.files or (),
            archives=self.archives or (),
            exclude=self.exclude or (),
            image=self.image,
            chdir=self.chdir and os.path.abspath(self.chdir),
            tags=options.split(self.tags),
            view_acl=self.view_acl,
            modify_acl=self.modify_acl,
            reservation_id=self.reservation,
            request_id=self.request_id,
        )


def _variable(setting: str) -> tuple[str, str]:
    name, has_value, value = setting.partition("=")
    if not has_value and name not in os.environ:
        raise InvalidRequestError(f"--env {name} has no value, and you have no such variable. Write {name}=VALUE.")
    return name, value if has_value else os.environ[name]
