"""The options of `clew run` that say where a job's results go."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from msgspec.structs import replace
from typer import Option

from clew.adapters.client.submission import Submission

_results_option = partial(Option, rich_help_panel="Results")


@dataclass(frozen=True, kw_only=True)
class ResultsOptions:
    keep: Annotated[
        list[str] | None,
        _results_option(
            "--keep",
            metavar="PATTERN",
            help="Save these files or folders in the cluster's store when a container ends. May be repeated.",
        ),
    ] = None
    output: Annotated[
        str | None,
        _results_option(
            "--output",
            "-o",
            metavar="PATH",
            help="Also append the output to a file on the node. %A is the application's id, and %a the task's index.",
        ),
    ] = None

    def apply_to(self, submission: Submission) -> Submission:
        return replace(submission, keep=tuple(self.keep or ()), output=self.output)
