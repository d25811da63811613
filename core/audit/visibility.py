"""Who may see an event: whoever may ask for the report that it changes, and whoever caused it."""

from clew.core.access.decisions import may_view
from clew.core.access.tokens import TokenIssued
from clew.core.audit.subjects import application_in
from clew.core.commands import restores
from clew.core.events import clock_steps, leadership
from clew.core.events.base import Entry
from clew.core.nodes import events as nodes
from clew.core.queries.base import QueryContext
from clew.core.queues.events import QueueCreated
from clew.core.reservations import events as reservations
from clew.core.reservations.reports import may_see

_PUBLIC_MODULES = {clock_steps.__name__, leadership.__name__, nodes.__name__, restores.__name__}


class Audience:
    """One caller. An event of a kind that is not named here is for administrators."""

    def __init__(self, view: QueryContext) -> None:
        self._view = view
        self._applications: dict[str, bool] = {}

    def may_see(self, entry: Entry) -> bool:
        caller, event = self._view.caller, entry.event
        if caller.admin or event.__module__ in _PUBLIC_MODULES or isinstance(event, QueueCreated):
            return True
        # The cluster's own decisions are logged under a name that a user could have too.
        if entry.actor == caller.actor != "clew":
            return True
        if application_id := application_in(event):
            return self._may_view(application_id)
        if event.__module__ == reservations.__name__:
            return may_see(self._view, self._view.cluster.reservation(event.subject))
        return isinstance(event, TokenIssued) and event.grant.name == caller.user and not event.grant.agent

    def _may_view(self, application_id: str) -> bool:
        if application_id not in self._applications:
            cluster = self._view.cluster
            app = cluster.find_application(application_id)
            self._applications[application_id] = app is not None and may_view(cluster, self._view.caller, app)
        return self._applications[application_id]
