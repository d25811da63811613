"""Runs an agent, with its HTTP link to the servers, and its optional ports for Hadoop RPC and the shuffle."""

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
    ) -> None:
        self.name = settings.name or socket.gethostname()
        self._link = HttpLink(server, node=self.name, token=token, ca_file=ca_file)
        self._agent = Agent(replace(settings, name=self.name), self._link)
        self.description, self._link.session = self._agent.node, self._agent.session
        self._rpc_socket = listen(self.description.host, settings.rpc_port) if settings.rpc_port else None
        self._shuffle_socket = listen(self.description.host, settings.shuffle_port) if settings.shuffle_port else None

    def run(self, *, stop_containers_on_exit: bool = False) -> None:
        """Run until `stop` is called."""
        with self._relay(), self._shuffle():
            self._agent.run(stop_containers_on_exit)
        # A node that had left would have its maps run again, though a restarted agent serves their output.
        if self._agent.map_outputs.some_applications():
            self._link.transport.close()
        else:
            self._link.leave()

    def stop(self) -> None:
        """Safe to call from any thread, or from a signal handler."""
        self._agent.stop()

    def _relay(self) -> AbstractContextManager[None]:
        if self._rpc_socket is None:
            return nullcontext()
        from clew.adapters.yarn.rpc.relay import relaying

        return relaying(self._rpc_socket, self._link.transport)

    def _shuffle(self) -> AbstractContextManager[None]:
        if self._shuffle_socket is None:
            return nullcontext()
        from clew.adapters.yarn.shuffle import shuffling

        return shuffling(self._shuffle_socket, self._agent.map_outputs)
