"""One call: who made it, and the way from it to the server."""

from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

from clew.adapters.http_server.authentication import is_loopback
from clew.adapters.server.service import Service
from clew.adapters.yarn.rpc.messages.records import NodeId
from clew.core.access.caller import Caller
from clew.core.values.request import Request
from clew.core.values.steps import Steps

R = TypeVar("R")


class Call(NamedTuple):
    service: Service
    caller: Caller
    port: int
    """The one on which this server takes calls."""
    token: str = ""
    told: int = 0
    """See `ClewIdentifier`."""

    async def send(self, request: Request[R]) -> R:
        return await self.service.call(request, self.caller)

    async def in_steps(self, steps: Steps[R]) -> R:
        """For work that reads only what earlier requests have answered."""
        return await self.service.slicer.run(steps, self.caller.user)

    def node_id(self, name: str | None) -> NodeId:
        """For reports. Nodes can share a host, so only their names tell them apart."""
        return NodeId(host=name or "N/A", port=self.port)

    def node_address(self, host: str | None) -> NodeId:
        """For a master to call: this server on its own machine, and a relay to it on any other."""
        listening = self.service.server.settings.host
        # The nodes of a server that listens on loopback are all on its machine, whatever they call that.
        return self.node_id(listening if is_loopback(listening) else host)

    @property
    def web_address(self) -> str:
        return urlsplit(self.service.server.url).netloc

    @property
    def now(self) -> int:
        return self.service.server.runtime.now()
