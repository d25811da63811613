"""Adds the answering server's clock offset to the cluster's status."""

from msgspec.structs import replace

from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.queries.status import ClusterMetrics, GetClusterMetrics


class StatusHandlers:
    def __init__(self, service: Service) -> None:
        self._service = service
        service.handle(GetClusterMetrics, self._metrics)

    async def _metrics(self, request: GetClusterMetrics, caller: Caller) -> ClusterMetrics:
        metrics = request.answer(self._service.view(caller))
        return replace(metrics, clock_offset_ms=self._service.server.runtime.clock.offset)
