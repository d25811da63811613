"""What the handler of a call needs in either protocol: the caller, and a way to send requests on their behalf."""

from typing import TypeVar

from clew.adapters.server.service import Service
from clew.adapters.web_proxy.links import proxy_path
from clew.core.access.caller import Caller
from clew.core.applications.reports import ApplicationReport
from clew.core.values.request import Request
from clew.core.values.steps import Steps

T = TypeVar("T")


class YarnCall:
    """One call from a YARN client. `RestCall` and `RpcCall` add what is specific to their protocol."""

    def __init__(self, service: Service, caller: Caller) -> None:
        self.service, self.caller = service, caller
        self.port = service.server.settings.rpc_port or 0
        """This server's RPC port, or 0 if it has none."""

    async def send(self, request: Request[T]) -> T:
        """Run one of Clew's commands or queries as the caller."""
        return await self.service.call(request, self.caller)

    async def in_steps(self, steps: Steps[T]) -> T:
        """Run long work without blocking the server. It may read earlier replies, but not the cluster's state."""
        return await self.service.slicer.run(steps, self.caller.user)

    @property
    def now(self) -> int:
        return self.service.view(self.caller).now

    @property
    def server_url(self) -> str:
        return self.service.server.url

    def tracking_url(self, application_id: str, own_url: str, is_running: bool) -> str:
        """Where to see a master's pages, given the URL that it registered: through the proxy, if there is one."""
        if own_url and is_running and self.service.server.settings.proxy_port:
            return f"{self.server_url}{proxy_path(application_id)}/"
        return own_url

    def masters_url(self, app: ApplicationReport) -> str:
        """The same for the current attempt. A caller who may not view the application is told no attempt, or URL."""
        own_url = app.original_tracking_url if app.current_attempt_id else ""
        return self.tracking_url(app.application_id, own_url, not app.finish_time)
