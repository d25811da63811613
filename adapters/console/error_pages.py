"""The page that explains an error, and the route that shows it for an unknown URL."""

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.routing import Match, Route
from starlette.types import Scope

from clew.adapters.api_contract.errors import status_of
from clew.adapters.console.rendering import Page
from clew.core.errors import ClewError, NotLeaderError

_API_PREFIXES = ("/v1/", "/ws/")


def error_page(http: Request, error: ClewError) -> tuple[Page, int]:
    """The page, and its HTTP status."""
    leader = error.leader if isinstance(error, NotLeaderError) else None
    # The API redirects to the leader, but a form cannot be: the leader would refuse it as coming from another origin.
    status = 503 if leader else status_of(error)
    return Page("error", error=error, status=status, leader=leader, request=http), status


class UnknownPageRoute(Route):
    """Takes a browser's request for a URL that no other route serves. Other clients get the API's JSON error."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        match, child_scope = super().matches(scope)
        path = scope["path"]
        if match is not Match.FULL or "text/html" not in Headers(scope=scope).get("accept", ""):
            return Match.NONE, {}
        # Starlette redirects a path that ends in a slash, but only if no route has matched it.
        if path.startswith(_API_PREFIXES) or path.endswith("/"):
            return Match.NONE, {}
        # Starlette uses the first partial match, and only if no route matches in full.
        return Match.PARTIAL, child_scope
