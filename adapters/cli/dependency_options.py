"""The options that make a job wait for others."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from msgspec.structs import replace
from typer import Option

from clew.adapters.cli import options
from clew.adapters.client.client import Client
from clew.adapters.client.submission import Submission
from clew.core.errors import InvalidRequestError

_option = partial(Option, metavar="APP", rich_help_panel="Pipelines (each may be repeated, and all must be met)")


@dataclass(frozen=True, kw_only=True)
class DependencyOptions:
    after: Annotated[list[str] | None, _option("--after", help="Run once this application has succeeded.")] = None
    after_failure: Annotated[
        list[str] | None, _option("--after-failure", help="Run once this application has failed or been killed.")
    ] = None
    after_any: Annotated[
        list[str] | None, _option("--after-any", help="Run once this application has ended, in any way.")
    ] = None

    def apply_to(self, submission: Submission) -> Submission:
        """The applications are as the user wrote them. Call `resolve_dependencies` before submitting."""
        return replace(
            submission,
            after=_applications(self.after),
            after_failure=_applications(self.after_failure),
            after_any=_applications(self.after_any),
        )


def _applications(values: list[str] | None) -> tuple[str, ...]:
    # In a script, `--after "$id"` is empty if the earlier submission failed. The job must not then run at once.
    if not all(options.split([value]) for value in values or ()):
        raise InvalidRequestError("A dependency is empty. Give an application's id, number or name.")
    return options.split(values)


def resolve_dependencies(client: Client, submission: Submission) -> Submission:
    """Replace the numbers and names of the applications that it depends on with their ids.

    A name must be of the user's own application. Otherwise a stranger's job of that name could start this one.
    """
    resolve = partial(client.resolve_application, to_change=True)
    return replace(
        submission,
        after=list(map(resolve, submission.after)),
        after_failure=list(map(resolve, submission.after_failure)),
        after_any=list(map(resolve, submission.after_any)),
    )
