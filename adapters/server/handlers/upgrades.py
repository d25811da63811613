"""Handles `clew upgrade`: checks the versions of the other servers and the agents before the format level is raised."""

import asyncio

from clew.adapters.api_contract.requests import GetUpgradePlan, UpgradePlan
from clew.adapters.server.failure_detector import TAKEOVER_AFTER
from clew.adapters.server.leader import Leader
from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.access.decisions import require_admin
from clew.core.commands.upgrades import RaiseFormatLevel
from clew.core.errors import UpgradeRequiredError
from clew.core.formats.versions import FORMAT_LEVEL, RELEASES, level_of
from clew.core.nodes.lifecycle import CONNECTED_STATES


class UpgradeHandlers:
    def __init__(self, service: Service) -> None:
        self._service, self._server = service, service.server
        service.handle(GetUpgradePlan, self._plan)
        service.handle(RaiseFormatLevel, self._raise_level)

    async def _plan(self, request: GetUpgradePlan, caller: Caller) -> UpgradePlan:
        leader = await self._leader_after_probes(caller)
        heard = leader.engine.volatile.agent_versions
        nodes = (node for node in leader.cluster.nodes.values() if node.state in CONNECTED_STATES)
        agents = {node.name: heard.get(node.name, node.description.version) for node in nodes}
        old_versions = {version for version in set(agents.values()) if level_of(version) < FORMAT_LEVEL}
        return UpgradePlan(
            format_level=leader.cluster.format_level,
            newest_level=FORMAT_LEVEL,
            old_servers=self._old_servers(FORMAT_LEVEL),
            old_agents={name: version for name, version in sorted(agents.items()) if version in old_versions},
        )

    async def _raise_level(self, request: RaiseFormatLevel, caller: Caller) -> int:
        leader, level = await self._leader_after_probes(caller), request.target
        if leader.cluster.format_level < level <= FORMAT_LEVEL and (old := self._old_servers(level)):
            servers = ", ".join(f"{url} runs {version}" for url, version in old.items())
            raise UpgradeRequiredError(
                f"Format level {level} needs Clew {RELEASES[level]} on every server, and {servers}. "
                "Upgrade each one, or stop it and wait 10 seconds."
            )
        return self._service.execute(request, caller)

    async def _leader_after_probes(self, caller: Caller) -> Leader:
        """The leader, once it has led for long enough to have been probed by every standby."""
        require_admin(caller, "upgrade the cluster")
        while (
            left := (leader := self._server.require_leader()).started_at
            + TAKEOVER_AFTER
            - self._server.runtime.elapsed()
        ) > 0:
            await asyncio.sleep(left)
        return leader

    def _old_servers(self, level: int) -> dict[str, str]:
        return {url: version for url, version in self._server.peers.standbys().items() if level_of(version) < level}
