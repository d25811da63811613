"""Runs an agent, with its HTTP link to the servers and its optional relay for Hadoop RPC."""

import socket
from contextlib import AbstractContextManager, nullcontext

from msgspec.structs import replace

from clew.adapters.agent.agent import Agent
from clew.adapters.agent.settings import AgentSettings
from clew.adapters.bootstrap.ports import listen
from clew.adapters.client.agent_link import HttpLink


class AgentRunner:
    def __init__(
        self,
        settings: AgentSettings,
        server: str | None = None,
        token: str | None = None,
        ca_file: str | None = None,
        rpc_port: int | None = None,
    ) -> None:
        self.name = settings.name or socket.gethostname()
        self._link = HttpLink(server, node=self.name, token=token, ca_file=ca_file)
        self._agent = Agent(replace(settings, name=self.name), self._link)
        self.description, self._link.session = self._agent.node, self._agent.session
        self._rpc_socket = None if rpc_port is None else listen(self.description.host, rpc_port)

    def run(self, *, stop_containers_on_exit: bool = False) -> None:
        """Run until `stop` is called."""
        with self._relay():
            self._agent.run(stop_containers_on_exit)
        self._link.leave()

    def stop(self) -> None:
        """Safe to call from any thread, or from a signal handler."""
        self._agent.stop()

    def _relay(self) -> AbstractContextManager[None]:
        if self._rpc_socket is None:
            return nullcontext()
        from clew.adapters.yarn.rpc.relay import relaying

        return relaying(self._rpc_socket, self._link.transport)
