"""An agent's link to the leader, over HTTP."""

from collections.abc import Iterable
from contextlib import suppress

from clew.adapters.api_contract.requests import AnswerRead, GetOrders
from clew.adapters.api_contract.result_claims import ClaimResults, ResultsAllowance
from clew.adapters.api_contract.uploads import FileAccess, GetFileAccess
from clew.adapters.client.transport import Transport
from clew.core.errors import ClewError
from clew.core.nodes.commands import LeaveCluster, RegisterNode, ReportNode
from clew.core.nodes.protocol import DEFAULT_POLL_WAIT_MS, NodeDescription, NodeStatus, Orders, ReadResult
from clew.core.results.commands import ReportResults
from clew.core.results.outcomes import Results


class HttpLink:
    """Each call tries each server once. The agent does its own retrying."""

    def __init__(self, server: str | None, *, node: str, token: str | None = None, ca_file: str | None = None) -> None:
        self.transport = Transport(server, token=token, agent=node, ca_file=ca_file, patience=0)
        self.session = ""
        """Distinguishes this agent from one on a copy of its work directory. Set it before registering."""
        self._node, self._instance = node, ""
        self._wait_ms = DEFAULT_POLL_WAIT_MS

    def container_env(self) -> dict[str, str]:
        ca_file = self.transport.ca_file
        return {"CLEW_SERVER": ",".join(self.transport.servers)} | ({"CLEW_CA_FILE": ca_file} if ca_file else {})

    def register(self, node: NodeDescription) -> None:
        self._node, self._instance = node.name, node.instance
        self.transport.send(RegisterNode(node, self.session))

    def orders(self, after: int, awaited: tuple[str, ...] = ()) -> Orders:
        request = GetOrders(
            self._node, self._instance, after, self._wait_ms, paged=True, session=self.session, awaited=awaited
        )
        orders = self.transport.send(request)
        self._wait_ms = orders.next_wait_ms
        return orders

    def report(self, status: NodeStatus) -> None:
        self.transport.send(ReportNode(self._node, self._instance, status))

    def claim_results(self, cluster_id: str, container_id: str, size_bytes: int) -> ResultsAllowance:
        return self.transport.send(ClaimResults(self._node, cluster_id, container_id, size_bytes))

    def report_results(self, results: dict[str, Results]) -> None:
        self.transport.send(ReportResults(self._node, self._instance, results))

    def answer(self, read_id: str, result: ReadResult) -> None:
        self.transport.send(AnswerRead(self._node, read_id, result))

    def blob(self, digest: str) -> Iterable[bytes]:
        return self.transport.download(digest)

    def file_access(self, digest: str) -> FileAccess:
        return self.transport.send(GetFileAccess(digest))

    def leave(self) -> None:
        """Report that the agent has stopped. If that fails, the node's timeout has the same effect later."""
        with suppress(ClewError):
            self.transport.send(LeaveCluster(self._node, self._instance))
        self.transport.close()
