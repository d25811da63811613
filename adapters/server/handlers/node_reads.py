"""Reads and lists a container's output and files on its node, through the node's agent."""

from clew.adapters.api_contract.requests import ReadOutput
from clew.adapters.server.handlers.agent_relay import AgentRelay
from clew.adapters.server.server import Server
from clew.core.containers.file_listing import FilePage, FileSelection
from clew.core.containers.state import Container
from clew.core.errors import (
    ConflictError,
    NotFoundError,
    ResultsUnavailableError,
    UnavailableError,
    UpgradeRequiredError,
)
from clew.core.formats.versions import FIRST_VERSION
from clew.core.nodes.lifecycle import CONNECTED_STATES
from clew.core.nodes.protocol import Chunk, ListOrder, ReadOrder, ReadResult
from clew.core.values.units import SECOND

ANSWER_TIMEOUT = 5 * SECOND
_LIST_TIMEOUT = 20 * SECOND


class NotOnNodeError(NotFoundError):
    """The node has been removed, or has removed the container's files."""


class NodeReads:
    def __init__(self, server: Server, relay: AgentRelay) -> None:
        self._server, self._relay = server, relay

    async def read(self, container: Container, request: ReadOutput) -> Chunk:
        order = ReadOrder(
            read_id=self._server.runtime.random(8).hex(),
            container_id=container.id,
            stream=request.stream,
            path=request.path,
            offset=request.offset,
            limit=request.limit,
            wait_ms=request.wait_ms,
        )
        return (await self._ask(self._node_of(container), order, request.wait_ms + ANSWER_TIMEOUT)).chunk

    async def list(self, container: Container, selection: FileSelection) -> FilePage:
        node = self._node_of(container)
        order = ListOrder(read_id=self._server.runtime.random(8).hex(), container_id=container.id, selection=selection)
        if self._server.require_leader().engine.volatile.agent_versions.get(node) == FIRST_VERSION:
            raise UpgradeRequiredError(
                f"The agent of {node} is Clew {FIRST_VERSION}, which cannot list files. "
                "Fetch one file at a time by its name, or upgrade the agent."
            )
        return (await self._ask(node, order, _LIST_TIMEOUT)).page or FilePage()

    def _node_of(self, container: Container) -> str:
        node = self._server.cluster.nodes.get(container.node or "")
        if node is None:
            raise NotOnNodeError(f"The output of {container.id} was on {container.node}, which has been removed.")
        if node.state not in CONNECTED_STATES:
            raise ConflictError(
                f"The output of {container.id} is on {node.name}, which is {node.state}. Start its agent."
            )
        return node.name

    async def _ask(self, node: str, order: ReadOrder | ListOrder, wait_ms: int) -> ReadResult:
        result = await self._relay.ask(node, order, wait_ms)
        if result is None and self._relay.is_silent(node):
            raise ResultsUnavailableError(
                f"The agent of {node}, which has the output, does not answer. Check that it runs."
            )
        if result is None:
            # The agent is there. It may have restarted, and missed the order.
            raise UnavailableError(f"The agent of {node}, which has the output, did not answer in time. Try again.")
        if result.error is not None:
            raise (NotOnNodeError if result.gone else NotFoundError)(result.error)
        return result
