"""The options of `clew run` that make a sweep."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from msgspec.structs import replace
from typer import Option

from clew.adapters.client.submission import Submission
from clew.core.errors import InvalidRequestError

_sweep_option = partial(Option, rich_help_panel="Sweeps")


@dataclass(frozen=True, kw_only=True)
class SweepOptions:
    array: Annotated[
        str | None,
        _sweep_option(
            "--array",
            metavar="INDEXES",
            help="Run an independent task for each index, as in 0-99,200,300-400:10. It gets its CLEW_TASK_INDEX.",
        ),
    ] = None
    keep_going: Annotated[
        bool, _sweep_option("--keep-going", help="With --tasks: a failure or a time limit ends only that task.")
    ] = False
    max_parallel: Annotated[
        int | None, _sweep_option("--max-parallel", metavar="N", help="Run at most this many tasks at once.")
    ] = None

    def apply_to(self, submission: Submission) -> Submission:
        """Slurm's `--array 0-99%10` is read as `--array 0-99 --max-parallel 10`. The option overrides the suffix."""
        array, cap = self.array, self.max_parallel
        if array and "%" in array:
            array, _, suffix = array.partition("%")
            if not (suffix.isascii() and suffix.isdigit() and len(suffix) < 20):
                raise InvalidRequestError(
                    f"In --array, % is followed by {suffix[:80]!r}. Give a number, as in 0-99%10."
                )
            cap = int(suffix) if cap is None else cap
        return replace(submission, array=array, keep_going=self.keep_going, max_parallel=cap)
