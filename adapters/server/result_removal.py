"""Removes applications' results from the store: when `--keep-results` has passed, or for `clew app clean`."""

import asyncio
import logging
from functools import partial

from clew.adapters.server.service import Service
from clew.adapters.store.interface import Store, StoreError
from clew.adapters.store.saved_results import application_folder, store_id_key
from clew.core.access.caller import CLEW
from clew.core.applications.lifecycle import LIVE_STATES, ApplicationState
from clew.core.applications.reports import ListApplications
from clew.core.errors import ClewError
from clew.core.results.decisions import remove_results, totals_of
from clew.core.results.outcomes import ResultsState
from clew.core.state.application_filter import ApplicationOrder
from clew.core.values.units import SECOND, format_duration

log = logging.getLogger(__name__)

_MIN_INTERVAL, _MAX_INTERVAL = SECOND, 600 * SECOND
_PAGE = 200
_DELETIONS_AT_ONCE = 4
"""A store that hangs must not take all the pool's threads, which commits need too."""
_ENDED = tuple(state for state in ApplicationState if state not in LIVE_STATES)


class ResultRemover:
    def __init__(self, service: Service) -> None:
        self._service, self._server = service, service.server
        self._deleting = asyncio.Semaphore(_DELETIONS_AT_ONCE)
        self._seen_until = 0
        """Like the cluster's `results_expired_until`, but it also passes applications that had nothing to remove."""

    async def remove(self, application_id: str, note: str, actor: str = CLEW.actor, *, expired: bool = False) -> int:
        """Delete a finished application's results and then log that, so that a failure leaves them to be found again.

        Returns the bytes freed. Raises `StoreError`.
        """
        leader = self._server.require_leader()
        app = leader.cluster.application(application_id)
        if (before := totals_of(leader.cluster, app)) is None:
            return 0
        store, folder = self._server.store, application_folder(before.cluster_id or leader.cluster.id, app.id)
        if store is None:
            if before.size_bytes:
                raise StoreError("It has results in a store, and this server has no --store.")
            return 0
        freed = await self._delete(store, folder)
        leader = self._server.require_leader()
        saved_meanwhile = totals_of(leader.cluster, app) != before
        leader.record(remove_results(leader.cluster, app, note, expired=expired), actor)
        await leader.wait_until_durable()
        return freed + (await self._delete(store, folder) if saved_meanwhile else 0)

    async def expire_periodically(self) -> None:
        keep_ms = self._server.settings.keep_results_ms
        while self._server.store and keep_ms is not None:
            await asyncio.sleep(min(max(keep_ms / 10, _MIN_INTERVAL), _MAX_INTERVAL) / SECOND)
            try:
                if self._server.leader:
                    await self._expire(keep_ms)
            except ClewError as error:
                log.warning("Old results cannot be removed for now. %s", error)

    async def _expire(self, keep_ms: int) -> None:
        """Go through the applications in the order in which they finished, up to the first that is too recent."""
        note = f"They were removed {format_duration(keep_ms)} after the application ended (--keep-results)."
        since, last = max(self._seen_until, self._server.cluster.results_expired_until), None
        query = partial(ListApplications, states=_ENDED, order=ApplicationOrder.FINISHED, reverse=True, limit=_PAGE)
        while page := await self._service.call(query(since=since, before=last), CLEW):
            for app in page:
                if app.containers or app.finish_time + keep_ms > self._server.runtime.now():
                    return
                if app.results and app.results.state is not ResultsState.REMOVED:
                    await self.remove(app.application_id, note, expired=True)
                self._seen_until, last = app.finish_time, app.application_id

    async def _delete(self, store: Store, folder: str) -> int:
        id_key = store_id_key(self._server.cluster.id)

        def delete() -> int:
            # Otherwise an empty mount point would pass for a store from which the results have gone.
            if store.size(id_key) is None:
                raise StoreError(f"The store at {store.url} has lost {id_key}, or is not mounted.")
            return store.clear(folder)

        async with self._deleting:
            return await self._server.runtime.run_blocking(delete)
