"""Finds the application that a number or a name stands for.

Neither is unique. Users repeat names, and numbers start again from 1 with each leader.
"""

import re
from collections.abc import Iterable

from clew.core.access.decisions import may_modify, may_view
from clew.core.applications.state import Application
from clew.core.errors import ApplicationNotFoundError, InvalidRequestError
from clew.core.ids import application_of
from clew.core.queries.base import LongQuery, QueryContext
from clew.core.state.application_filter import ApplicationFilter, ApplicationSort
from clew.core.values import limits
from clew.core.values.steps import Steps, scan_in_steps
from clew.core.values.units import FOREVER, format_duration

MAX_LISTED = 10
_NUMBER = re.compile(r"\d{1,10}", re.ASCII)


class ResolveApplication(LongQuery[str], frozen=True):
    """The id of the application that a number or a name stands for. If several could be meant, the error lists them.

    A name is looked for among the caller's own applications first, and a number among those that the caller may view.
    Of several matches, the newest is taken if it is the only live one.
    """

    reference: str
    """An id, its last part such as 42, or a whole name in any case."""
    to_change: bool = False
    """A name must be of the caller's own application, and a number must match only one that the caller may change."""

    def steps(self, view: QueryContext) -> Steps[str]:
        limits.require_length(self.reference, "An application's number or name", limits.MAX_URL)
        if application_of(self.reference):
            return view.cluster.application(self.reference).id
        name, is_number = self.reference.lower(), _NUMBER.fullmatch(self.reference) is not None
        found = yield from _matches(view, ApplicationFilter(name=name, users=(view.caller.user,)))
        if is_number:
            found = _newest_first([*found, *(yield from self._numbered(view))])
        if not found:
            found = yield from _matches(view, ApplicationFilter(name=name))
            if found and self.to_change:
                raise _choose(view, f'None of your applications is named "{self.reference}".', found)
        if not found:
            what = f"has the number {self.reference}" if is_number else f'is named "{self.reference[:80]}"'
            raise ApplicationNotFoundError(f"No application {what}. `clew app list --all` shows every one.")
        newest, *older = found
        # A user knows when they have used a name again, but not when the cluster has used a number again.
        if older and (not newest.live or any(app.live for app in older) or (is_number and self.to_change)):
            raise _choose(view, f'"{self.reference}" matches more than one application.', found)
        return newest.id

    def _numbered(self, view: QueryContext) -> Steps[list[Application]]:
        """Those that the caller has the right to. If none, the others, so that the refusal can name the owner."""
        found = yield from _matches(view, ApplicationFilter(number=int(self.reference)), FOREVER)
        allowed = may_modify if self.to_change else may_view
        return [app for app in found if allowed(view.cluster, view.caller, app)] or found


def _matches(view: QueryContext, wanted: ApplicationFilter, archived: int = MAX_LISTED + 1) -> Steps[list[Application]]:
    """Every match in memory, and at most `archived` from the archive."""
    store = view.cluster.finished_store
    in_memory = [*view.cluster.applications.values(), *store.recent_applications()]
    found = yield from scan_in_steps(lambda apps: list(filter(wanted.matches, apps)), in_memory)
    for app in store.archived_applications(wanted, ApplicationSort(), None, archived):
        found.append(app)
        yield
    return _newest_first(found)


def _newest_first(apps: Iterable[Application]) -> list[Application]:
    return sorted({app.id: app for app in apps}.values(), key=ApplicationSort().key)


def _choose(view: QueryContext, problem: str, candidates: list[Application]) -> InvalidRequestError:
    """The error that lists the candidates, live ones first. It shows only what every user may list."""
    lines = [f"{problem} Give the id of the one that you mean:"]
    for app in sorted(candidates, key=lambda app: not app.live)[:MAX_LISTED]:
        age = format_duration(max(view.now - app.start_time, 0))
        lines.append(f"  {app.id}  {app.name}  {app.user}  {app.state}  submitted {age} ago")
    if len(candidates) > MAX_LISTED:
        lines.append("  There are more. `clew app list --all --search TEXT` shows them.")
    return InvalidRequestError("\n".join(lines))
