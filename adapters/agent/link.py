"""The calls that an agent makes to the leader."""

from collections.abc import Iterable
from typing import Protocol

from clew.adapters.api_contract.result_claims import ResultsAllowance
from clew.adapters.api_contract.uploads import FileAccess
from clew.core.nodes.protocol import NodeDescription, NodeStatus, Orders, ReadResult
from clew.core.results.outcomes import Results


class LeaderLink(Protocol):
    """Calls block, and may be made from several threads at once.

    Any call may raise `UnavailableError` (retry) or `NodeNotFoundError` (the node was marked lost: register again).
    `AuthenticationError`, `AccessDeniedError` and `ConflictError` (another agent has this name) are fatal.
    """

    def container_env(self) -> dict[str, str]:
        """The variables with which a container reaches the server. The agent's own token is not among them."""

    def register(self, node: NodeDescription) -> None: ...

    def orders(self, after: int, awaited: tuple[str, ...]) -> Orders:
        """Long-poll for orders newer than position `after`, or for reads. This call is also the heartbeat.

        The orders say which of the `awaited` applications have ended.
        """

    def report(self, status: NodeStatus) -> None: ...

    def claim_results(self, cluster_id: str, container_id: str, size_bytes: int) -> ResultsAllowance: ...

    def report_results(self, results: dict[str, Results]) -> None: ...

    def answer(self, read_id: str, result: ReadResult) -> None: ...

    def blob(self, digest: str) -> Iterable[bytes]:
        """Download a shipped file in chunks. An error may be raised after some have arrived."""

    def file_access(self, digest: str) -> FileAccess:
        """Where a large shipped file is in the store, and its key."""
