"""`clew why`."""

from contextlib import suppress
from typing import Annotated

from typer import Argument

from clew.adapters.cli.options import At, Json, Log, Server, queries
from clew.adapters.cli.output import safe_lines, show_json
from clew.adapters.client.queries import Queries
from clew.core.errors import InvalidRequestError, NotFoundError, UpgradeRequiredError
from clew.core.ids import application_of
from clew.core.schedules.reports import ScheduleExplanation
from clew.core.scheduling.why import Explanation

Subject = Annotated[
    str, Argument(metavar="APP", help="An application's id, number or name, or a schedule.", show_default=False)
]


def why(app: Subject, as_json: Json = False, server: Server = None, log: Log = None, at: At = None) -> None:
    """Say why an application waits, what is short, and what would let it run. If it has ended, what it waited for.

    For a schedule, say why it skipped its latest occurrences, and what would keep the next from running.
    """
    with queries(server, log, at) as cluster:
        explanation = _explain(cluster, app)
    if as_json:
        show_json(explanation)
    else:
        past = explanation.waits if isinstance(explanation, Explanation) else explanation.skips
        lines = [f"- {each.message}" for each in explanation.reasons + past]
        print(safe_lines("\n".join([explanation.summary, *lines])))


def _explain(cluster: Queries, name: str) -> Explanation | ScheduleExplanation:
    """A schedule comes first, because its applications have its name too."""
    if not application_of(name) and not name.isdigit():
        with suppress(InvalidRequestError, NotFoundError, UpgradeRequiredError):
            return cluster.explain_schedule(name)
    return cluster.explain(cluster.resolve_application(name))
