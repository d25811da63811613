"""One RPC call, with what its handler needs to know about the connection."""

from urllib.parse import urlsplit

from clew.adapters.http_server.authentication import is_loopback
from clew.adapters.server.service import Service
from clew.adapters.yarn.calls import YarnCall
from clew.adapters.yarn.rpc.messages.records import NodeId
from clew.core.access.caller import Caller


class RpcCall(YarnCall):
    def __init__(self, service: Service, caller: Caller, port: int, token: str, reported_position: int) -> None:
        super().__init__(service, caller)
        self.port = port
        """This server's RPC port."""
        self.token = token
        """The token with which the connection authenticated. Empty if the client only claimed a user name."""
        self.reported_position = reported_position
        """From a master's token: see `ClewIdentifier`."""

    def node_id(self, name: str | None) -> NodeId:
        """A node's id in reports. It holds the node's name, since several nodes can share a host."""
        return NodeId(host=name or "N/A", port=self.port)

    def node_address(self, host: str | None) -> NodeId:
        """Where a master starts a node's containers. This server answers on its own machine, and a relay on others."""
        bound_host = self.service.server.settings.host
        # If the server listens on loopback, every node is on its machine, whatever host name the node advertises.
        return self.node_id(bound_host if is_loopback(bound_host) else host)

    @property
    def web_address(self) -> str:
        return urlsplit(self.server_url).netloc
