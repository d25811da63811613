"""What every page is given: the caller, the point in history to show, and ways to query it and to link to it."""

import asyncio
from typing import NamedTuple, TypeVar
from urllib.parse import unquote, urlencode

from msgspec.structs import replace
from starlette.requests import Request as HttpRequest

from clew.adapters.api_contract.history import GetDecisionEnd, GetLogSpan, GetUseOverTime, LogSpan, UseOverTime
from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.console import charts, forms
from clew.adapters.console.charts import Window
from clew.adapters.console.local_time import LocalTime
from clew.adapters.server.index_refresher import INDEX_EVERY
from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.errors import InvalidRequestError, NotLeaderError, UnavailableError
from clew.core.queries.status import ClusterMetrics, GetClusterMetrics
from clew.core.state.leadership import Origin
from clew.core.values.request import Request
from clew.core.values.units import DAY, FOREVER, HOUR, MINUTE, SECOND

R = TypeVar("R")

ZONE_COOKIE = "clew-zone"
SPANS = {"5m": 5 * MINUTE, "1h": HOUR, "1d": DAY, "1w": 7 * DAY, "all": FOREVER}
CARRIED_PARAMETERS = ("at", "span", "until")
"""The time control's query parameters, which links pass on from page to page."""
PAGING_PARAMETERS = ("before", "after", "skip")
"""Places in a list. They are dropped when the time changes, since the list changes with it."""
_BUCKETS = 240
_INDEX_TIMEOUT = 5.0


class ServerStatus(NamedTuple):
    """How the server that renders a page stands in its cluster."""

    leader: str | None
    """The leader's URL if this server is a standby."""
    other_servers: list[str]
    stale_because: str | None
    """Why this server's state may not be the cluster's present state. None if it is up to date."""


class PageContext(NamedTuple):
    service: Service
    http: HttpRequest
    caller: Caller
    local_time: LocalTime
    at: AsOf | None
    """The point that queries are answered for. None means the end of the log."""
    at_parameter: str | None
    """How links name that point, so that it means the same to anyone at any later time."""
    time_box_error: InvalidRequestError | None
    """Why the text in the time box was refused. The page then stays at the point that it showed before."""
    now: int
    """The time that the page shows."""
    cluster: ClusterMetrics
    server: ServerStatus
    history: Window
    """From the log's first event until the present."""
    span: str
    """The chosen key of `SPANS`."""
    window: Window
    """The part of the history that the time control covers."""
    use: UseOverTime
    """Resource use within the window."""

    @staticmethod
    async def load(service: Service, http: HttpRequest, caller: Caller) -> "PageContext":
        local_time = LocalTime(unquote(http.cookies.get(ZONE_COOKIE, "")))
        latest = await service.call(GetClusterMetrics(), caller)
        log_span = await _log_span(service, caller, latest.position)
        is_running = latest.origin is Origin.LIVE

        def history() -> Window:
            end = max(service.server.runtime.now(), log_span.last_time) if is_running else log_span.last_time
            return Window(log_span.first_time, end)

        async def resolve(text: str | None, shown: int | None) -> _Point:
            asked = local_time.read(text, history().end, shown) if text and text.lower() != "now" else None
            # The clock is read again, so that a relative time such as `1ms ago` is never in the future.
            return await _point_at(service, caller, asked, history(), latest)

        point, error = await resolve(forms.text(http, "at"), None), None
        # The box shows whole seconds and no UTC offset, so reading back unchanged text could give another state.
        if (typed := forms.text(http, "goto")) != forms.text(http, "was"):
            try:
                point = await resolve(typed, point.time)
            except InvalidRequestError as refusal:
                error = refusal
        whole = history() if point.at else Window(log_span.first_time, point.time)
        span = forms.choice(http, "span", SPANS) or ("1d" if is_running and whole.end - whole.start > DAY else "all")
        window = _window(whole, point.time, SPANS[span], forms.number(http, "until"))
        return PageContext(
            service=service,
            http=http,
            caller=caller,
            local_time=local_time,
            at=point.at,
            at_parameter=point.parameter,
            time_box_error=error,
            now=point.time,
            cluster=point.cluster,
            server=await _server_status(service, log_span) if is_running else ServerStatus(None, [], None),
            history=whole,
            span=span,
            window=window,
            use=await service.call(GetUseOverTime(window.start, window.end, _BUCKETS), caller),
        )

    async def query(self, request: Request[R]) -> R:
        """Answer a query with the caller's rights, as of the point that the page shows."""
        return await self.service.call(request, self.caller, self.at)

    @property
    def is_recording(self) -> bool:
        """Whether the log was imported or simulated, and so has no running cluster behind it."""
        return self.cluster.origin is not Origin.LIVE

    @property
    def is_live(self) -> bool:
        return self.at is None and not self.is_recording

    @property
    def parameters(self) -> dict[str, str]:
        """The query parameters that links to this page keep. Those that were meant for one request are left out.

        The time box sends its text as `goto`, and the text that it had before the user typed as `was`. A background
        refresh lists in `poll` the parameters that scripts added to it.
        """
        given = self.http.query_params
        transient = {"goto", "was", "poll", *given.getlist("poll")}
        return {name: value for name, value in given.items() if name not in transient}

    @property
    def canonical_url(self) -> str | None:
        """Where to redirect if the URL names its time as typed, such as `10m ago`, and so could not be shared."""
        given = self.http.query_params
        if given.get("at") != self.at_parameter:
            return self.url_with(at=self.at_parameter)
        return self.url_with() if "goto" in given and not self.time_box_error else None

    @property
    def sparkline(self) -> str:
        """The SVG path, drawn behind the slider, of the vcores in use."""
        totals = charts.totals([[each.vcores for each in amounts] for amounts in self.use.queues.values()])
        return charts.area(totals, 1.1 * max([1, *totals]))

    def url_for(self, path: str, /, **parameters: object) -> str:
        """The URL of another page, at the same point in time."""
        given = self.http.query_params
        return build_url(path, {name: given.get(name) for name in CARRIED_PARAMETERS} | parameters)

    def url_with(self, **changes: object) -> str:
        """The URL of this page with some query parameters changed. None removes a parameter."""
        dropped = PAGING_PARAMETERS if "at" in changes else ()
        given = {name: value for name, value in self.parameters.items() if name not in dropped}
        return build_url(self.http.scope["raw_path"].decode("latin-1"), given | changes)

    def step_url(self, direction: int) -> str:
        """The URL of this page a tenth of the window later (1) or earlier (-1)."""
        time = self.now + direction * (self.window.end - self.window.start) // 10
        return self.url_with(at=_clamp(time, self.history))


def build_url(path: str, parameters: dict[str, object]) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value not in (None, "")}, safe=":")
    return f"{path}?{query}" if query else path


class _Point(NamedTuple):
    at: AsOf | None
    parameter: str | None
    time: int
    cluster: ClusterMetrics


async def _point_at(
    service: Service, caller: Caller, asked: AsOf | None, history: Window, latest: ClusterMetrics
) -> _Point:
    if asked and asked.time is not None:
        asked = _clamp(asked.time, history)
    if asked is None:
        return _Point(None, None, history.end, latest)
    at = asked
    if asked.position:
        # A decision takes effect as a whole, so only the state at its end includes the event that the user named.
        at = AsOf(position=await service.call(GetDecisionEnd(asked.position), caller))
    # Before the log's first decision, the state has neither an origin nor a time.
    cluster = replace(await service.call(GetClusterMetrics(), caller, at), origin=latest.origin)
    return _Point(at, str(asked), max(cluster.time, history.start) if at.time is None else at.time, cluster)


def _clamp(time: int, history: Window) -> AsOf | None:
    """A time before the history becomes its start, and one after it becomes None: the end of the log."""
    return AsOf(time=max(time, history.start)) if time < history.end else None


def _window(history: Window, now: int, span: int, until: int | None) -> Window:
    """The window ends at `until`, where a drag left it, as long as it then contains `now`. Otherwise it is centred."""
    length = max(min(span, history.end - history.start), SECOND)
    end = until if until and until - length <= now <= until else now + length // 2
    end = min(max(end, history.start + length), history.end)
    return Window(end - length, end)


async def _log_span(service: Service, caller: Caller, events: int) -> LogSpan:
    """Gives up while a long log is first being indexed, since a page that says so is better than a blank one."""
    try:
        async with asyncio.timeout(_INDEX_TIMEOUT if events >= INDEX_EVERY else None):
            # Shielded, so that the query keeps its place after a timeout and later ones queue without a thread each.
            return await asyncio.shield(service.call(GetLogSpan(), caller))
    except TimeoutError:
        raise UnavailableError(
            f"The server is indexing the log's {events:,} events. This page reloads when that is done."
        ) from None


async def _server_status(service: Service, log_span: LogSpan) -> ServerStatus:
    server, leader, stale_because = service.server, None, None
    try:
        await service.wait_for_position(log_span.position)
    except UnavailableError:
        stale_because = f"This server is behind its log, which has reached position {log_span.position:,}."
    try:
        server.require_leader()
    except NotLeaderError as standby:
        leader = standby.leader
    except UnavailableError as no_leader:
        stale_because = str(no_leader)
    return ServerStatus(leader, server.other_servers(), stale_because)
