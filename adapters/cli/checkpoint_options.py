"""The options that give a job time to save its work before it is stopped."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from msgspec.structs import replace
from typer import Option

from clew.adapters.cli import options
from clew.adapters.client.submission import Submission

_option = partial(Option, rich_help_panel="Time to checkpoint")


@dataclass(frozen=True, kw_only=True)
class CheckpointOptions:
    signal: Annotated[
        str | None,
        _option(
            "--signal",
            metavar="NAME[@TIME]",
            help="Send this signal that long before the time limit or a drain's deadline, as in USR1@2m, and at a "
            "warning of preemption. Only processes that handle it get it.",
        ),
    ] = None
    kill_grace: Annotated[
        str | None, _option(metavar="DURATION", help="The time from TERM to KILL when it is stopped. 5s by default.")
    ] = None

    def apply_to(self, submission: Submission) -> Submission:
        return replace(submission, signal=self.signal, kill_grace_ms=options.duration(self.kill_grace))
