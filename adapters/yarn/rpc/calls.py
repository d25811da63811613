"""One RPC call, with what its handler needs to know about the connection."""

from urllib.parse import urlsplit

from clew.adapters.http_server.authentication import is_loopback
from clew.adapters.server.service import Service
from clew.adapters.yarn.calls import YarnCall
from clew.adapters.yarn.rpc.messages.records import NodeId
from clew.core.access.caller import Caller
from clew.core.nodes.protocol import NodeDescription


class RpcCall(YarnCall):
    def __init__(self, service: Service, caller: Caller, port: int, token: str, reported_position: int) -> None:
        super().__init__(service, caller)
        self.port = port
        self.token = token
        """The token with which the connection authenticated. Empty if the client only claimed a user name."""
        self.reported_position = reported_position
        """From a master's token: see `ClewIdentifier`."""

    def node_id(self, name: str | None) -> NodeId:
        """A node's id in reports. It holds the node's name, since several nodes can share a host."""
        return NodeId(host=name or "N/A", port=self.port)

    def node(self, name: str | None) -> NodeDescription | None:
        found = self.service.server.cluster.nodes.get(name or "")
        return found.description if found else None

    def node_address(self, name: str | None) -> NodeId:
        """Where a master starts a node's containers: at its agent's relay, or else at this server's port."""
        node, bound_host = self.node(name), self.service.server.settings.host
        if node and node.rpc_port:
            return NodeId(host=node.host, port=node.rpc_port)
        # If the server listens on loopback, every node is on its machine, whatever host name the node advertises.
        return self.node_id(bound_host if is_loopback(bound_host) or node is None else node.host)

    def node_http_address(self, name: str | None) -> str:
        """Reducers fetch a map's output from the host in this address."""
        node = self.node(name)
        return f"{node.host}:{node.shuffle_port}" if node and node.shuffle_port else self.web_address

    @property
    def web_address(self) -> str:
        return urlsplit(self.server_url).netloc
