"""The leader, as an agent sees it."""

from collections.abc import Iterable
from typing import Protocol

from clew.core.nodes.protocol import NodeDescription, NodeStatus, Orders, ReadResult


class Link(Protocol):
    """Calls block, and may come from several threads at once.

    Any call may raise `UnavailableError` (try again) or `NodeNotFoundError` (the node was given up for lost: register
    again). `AuthenticationError`, `AccessDeniedError` and `ConflictError` (another agent has the name) are final.
    """

    def container_env(self) -> dict[str, str]:
        """The variables with which a container reaches the server. The agent's own token is not among them."""

    def register(self, node: NodeDescription) -> None: ...

    def orders(self, after: int) -> Orders:
        """Wait a bounded time for orders newer than position `after`, or for reads. This is the heartbeat."""

    def report(self, status: NodeStatus) -> None: ...

    def answer(self, read_id: str, result: ReadResult) -> None: ...

    def blob(self, digest: str) -> Iterable[bytes]:
        """A shipped file, in pieces. An error can come after some of them."""
