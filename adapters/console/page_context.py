"""One request for a page: who asks, and about which moment."""

import asyncio
from typing import NamedTuple, TypeVar
from urllib.parse import unquote, urlencode

from msgspec.structs import replace
from starlette.requests import Request as HttpRequest

from clew.adapters.api_contract.history import GetLogSpan, GetUseOverTime, LogSpan, UseOverTime
from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.console import charts, forms
from clew.adapters.console.charts import Window
from clew.adapters.console.local_time import LocalTime
from clew.adapters.server.index_refresher import INDEX_EVERY
from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.errors import UnavailableError
from clew.core.queries.status import ClusterMetrics, GetClusterMetrics
from clew.core.state.leadership import Origin
from clew.core.values.request import Request
from clew.core.values.units import DAY, FOREVER, HOUR, MINUTE, SECOND

R = TypeVar("R")

ZONE_COOKIE = "clew-zone"
SPANS = {"5m": 5 * MINUTE, "1h": HOUR, "1d": DAY, "1w": 7 * DAY, "all": FOREVER}
_BUCKETS = 240
_INDEX_PATIENCE = 5.0
CARRIED_PARAMETERS = ("at", "span", "until")
"""What follows the visitor from page to page."""
PAGING_PARAMETERS = ("before", "skip")
"""What would mean something else at another moment."""


class PageContext(NamedTuple):
    service: Service
    http: HttpRequest
    caller: Caller
    local_time: LocalTime
    at: AsOf | None
    """None at the end of the log."""
    now: int
    """The time that the page shows."""
    cluster: ClusterMetrics
    history: Window
    """From the log's first event until the present."""
    span: str
    window: Window
    """The part of the history that the time control covers."""
    use: UseOverTime
    """Within the window."""

    @staticmethod
    async def begin(service: Service, http: HttpRequest, caller: Caller) -> "PageContext":
        local_time = LocalTime(unquote(http.cookies.get(ZONE_COOKIE, "")))
        cluster = await service.call(GetClusterMetrics(), caller)
        logged = await _once_indexed(service, caller, cluster.position)
        live = cluster.origin is Origin.LIVE

        def present() -> int:
            return max(service.server.runtime.now(), logged.last_time) if live else logged.last_time

        typed = forms.text(http, "at")
        asked = local_time.read(typed, present()) if typed and typed.lower() != "now" else None
        # Read after the typed time, so that a moment ago is never in the future.
        now = present()
        history = Window(logged.first_time, now)
        at = _within(asked, history) if asked else None
        if at:
            # Part way into the log's first decision, the state has neither an origin nor a time.
            cluster = replace(await service.call(GetClusterMetrics(), caller, at), origin=cluster.origin)
            now = max(cluster.time, history.start) if at.time is None else at.time
        span = forms.choice(http, "span", SPANS) or ("1d" if live and history.end - history.start > DAY else "all")
        window = _window(history, now, SPANS[span], forms.number(http, "until"))
        use = await service.call(GetUseOverTime(window.start, window.end, _BUCKETS), caller)
        return PageContext(service, http, caller, local_time, at, now, cluster, history, span, window, use)

    async def query(self, request: Request[R]) -> R:
        return await self.service.call(request, self.caller, self.at)

    @property
    def is_recording(self) -> bool:
        return self.cluster.origin is not Origin.LIVE

    @property
    def is_live(self) -> bool:
        return self.at is None and not self.is_recording

    @property
    def lasting_address(self) -> str | None:
        """Where to go instead, if this address would show a colleague another moment, as `10m ago` would."""
        at = str(self.at) if self.at else None
        return None if self.http.query_params.get("at") == at else self.url_with(at=at)

    @property
    def sparkline(self) -> str:
        totals = charts.totals([[each.vcores for each in amounts] for amounts in self.use.queues.values()])
        return charts.area(totals, 1.1 * max([1, *totals]))

    def url_for(self, path: str, **parameters: object) -> str:
        """The address of another page, at the same moment."""
        given = self.http.query_params
        return address(path, {name: given.get(name) for name in CARRIED_PARAMETERS} | parameters)

    def url_with(self, **changes: object) -> str:
        """The address of this page, with some choices changed. None removes one."""
        given = {
            name: value
            for name, value in self.http.query_params.items()
            if not ("at" in changes and name in PAGING_PARAMETERS)
        }
        return address(self.http.scope["raw_path"].decode("latin-1"), given | changes)

    def shifted(self, direction: int) -> str:
        """The address of this page a tenth of the window later, or earlier."""
        time = self.now + direction * (self.window.end - self.window.start) // 10
        return self.url_with(at=_within(AsOf(time=time), self.history))


def address(path: str, parameters: dict[str, object]) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value not in (None, "")}, safe=":")
    return f"{path}?{query}" if query else path


async def _once_indexed(service: Service, caller: Caller, events: int) -> LogSpan:
    """The first index of a long log takes a while, and a page that says so is better than a blank one."""
    try:
        async with asyncio.timeout(_INDEX_PATIENCE if events >= INDEX_EVERY else None):
            # A question that was given up on keeps its turn, so that those behind it wait without a thread each.
            return await asyncio.shield(service.call(GetLogSpan(), caller))
    except TimeoutError:
        raise UnavailableError(f"The server is indexing the log's {events:,} events. This page will follow.") from None


def _window(history: Window, now: int, span: int, until: int | None) -> Window:
    """It ends at `until`, where a drag left it, for as long as that shows the moment. Otherwise it is centred."""
    length = max(min(span, history.end - history.start), SECOND)
    end = until if until and until - length <= now <= until else now + length // 2
    end = min(max(end, history.start + length), history.end)
    return Window(end - length, end)


def _within(moment: AsOf, history: Window) -> AsOf | None:
    if moment.time is None:
        return moment
    return AsOf(time=max(moment.time, history.start)) if moment.time < history.end else None
