"""Results in the simulation: a model of the agents' savers, a store with outages, and checks of the reports."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from clew.adapters.api_contract.result_claims import ClaimResults
from clew.core.errors import ConflictError, NodeNotFoundError, UnavailableError
from clew.core.results.commands import ReportResults
from clew.core.results.decisions import results_of
from clew.core.results.outcomes import PENDING_STATES, Results, ResultsState

SAVING, DELAYED = Results(ResultsState.SAVING), Results(ResultsState.DELAYED, "The store is down.")
SAVED = Results(ResultsState.SAVED, size_bytes=1)


class SimulatedResults:
    """One run in four has a store, and half of those have a short retention."""

    def __init__(self, world, seed):
        self._world, self.enabled = world, seed % 4 == 3
        self.keep_ms = 20_000 if seed % 8 == 7 else None
        self._stored = set()
        self._outcomes, self._acknowledged = {}, set()

    def annotate(self, report, cluster_id):
        def annotated(status):
            if not self.enabled or status.exit_status is None or not status.started:
                return status
            results = self._outcomes.get((cluster_id, status.container_id), SAVING)
            return replace(status, results=results, wait_for_results=results is SAVING)

        return replace(report, containers=tuple(map(annotated, report.containers)))

    async def save(self, machine, node, reconciler, wakeup):
        """Runs in the agent's process."""
        while True:
            await asyncio.sleep(0.5)
            for key in self._unacknowledged(machine):
                with suppress(UnavailableError, NodeNotFoundError, ConflictError):
                    before = self._outcomes.get(key, SAVING)
                    if before.state in PENDING_STATES:
                        self._outcomes[key] = await self._try(machine, key)
                        if self._outcomes[key] != before:
                            reconciler.report_again()
                            wakeup.set()
                    if key not in machine.runtime.statuses():
                        results = {key.container_id: self._outcomes[key]}
                        await machine.client.send_once(ReportResults(node.name, node.instance, results))
                        if self._outcomes[key].state not in PENDING_STATES:
                            self._acknowledged.add(key)

    async def _try(self, machine, key):
        allowance = await machine.client.send_once(ClaimResults(machine.name, *key, SAVED.size_bytes))
        if allowance.refusal:
            return Results(ResultsState.NOT_SAVED, allowance.refusal)
        if self._world.faults.active and self._world.loop.time() % 16 > 8:
            return DELAYED
        self._stored.add(key.container_id)
        return SAVED

    def _unacknowledged(self, machine):
        return [key for key in machine.runtime.ended() if key not in self._acknowledged]

    def is_settled(self):
        machines = self._world.machines if self.enabled else ()
        if any(machine.runtime.is_busy or self._unacknowledged(machine) for machine in machines):
            return False
        return not self.keep_ms or all(state == "REMOVED" for _, state in self._reported() if state)

    def check(self):
        on_a_disk = {key.container_id for machine in self._world.machines for key in machine.runtime.ended()}
        for container, state in self._reported() if self.enabled else ():
            assert state or not container.started, f"Nothing says what became of the results of {container.id}."
            assert state not in PENDING_STATES, f"The results of {container.id} are {state} for ever."
            assert state != "SAVED" or container.id in self._stored, f"{container.id} is falsely reported as saved."
            assert state in ("SAVED", "REMOVED") or container.id not in on_a_disk, f"{container.id} is {state}."

    def _reported(self):
        cluster = self._world.log.truth.cluster
        for app in cluster.finished_store.recent_applications():
            for container in cluster.finished_store.containers(app.id) if app.id not in self._world.earlier else ():
                results = results_of(cluster, app, container)
                yield container, results and results.state
