"""What the handler of a call needs in either protocol: the caller, and a way to send requests on their behalf."""

from typing import TypeVar

from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.values.request import Request
from clew.core.values.steps import Steps

T = TypeVar("T")


class YarnCall:
    """One call from a YARN client. `RestCall` and `RpcCall` add what is specific to their protocol."""

    def __init__(self, service: Service, caller: Caller) -> None:
        self.service, self.caller = service, caller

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
