"""The leader's background task for schedules: it decides each occurrence when its time comes.

The schedules' next times are logged state, so a new leader has nothing to recover.
"""

import asyncio
import logging

from clew.adapters.server import cron
from clew.adapters.server.handlers.files import FileStore
from clew.adapters.server.handlers.schedules import ScheduleHandlers
from clew.adapters.server.leader import MAX_UNCOMMITTED, Leader
from clew.adapters.server.server import Server
from clew.core.access.caller import CLEW
from clew.core.errors import LogError, UnavailableError
from clew.core.schedules.events import SchedulePaused
from clew.core.schedules.occurrence_commands import DecideOccurrence
from clew.core.schedules.state import Schedule
from clew.core.values.units import FOREVER, SECOND

log = logging.getLogger(__name__)

_TIME_SLICE = 0.005
"""Seconds for which occurrences are decided before other requests get a turn."""
_RETRY_DELAY = 5 * SECOND


class ScheduleRunner:
    def __init__(self, server: Server, handlers: ScheduleHandlers, files: FileStore) -> None:
        self._server, self._handlers, self._files, self._runtime = server, handlers, files, server.runtime

    async def run(self) -> None:
        while True:
            wait = SECOND
            if leader := self._server.leader:
                try:
                    await self._decide_due(leader)
                    wait = min(_next_due(leader) - self._runtime.now(), SECOND)
                except UnavailableError as error:
                    log.debug("Schedules must wait. %s", error)
                except (LogError, OSError) as error:
                    log.warning("No schedule can run. %s", error)
                    wait = _RETRY_DELAY
            await asyncio.sleep(max(wait, 1) / SECOND)

    async def _decide_due(self, leader: Leader) -> None:
        clock, order = self._runtime.elapsed, leader.cluster.next_occurrences.order
        slice_ends = 0.0
        while _next_due(leader) <= (now := max(self._runtime.now(), leader.cluster.time)):
            if leader.uncommitted > MAX_UNCOMMITTED // 4:
                await leader.wait_until_durable()
            elif clock() >= slice_ends:
                await asyncio.sleep(0)
                await self._files.load()
                slice_ends = clock() + _TIME_SLICE
            else:
                self._decide(leader, leader.cluster.schedules[order[0][1]], now)

    def _decide(self, leader: Leader, schedule: Schedule, now: int) -> None:
        leader.require_writable()
        try:
            time = cron.latest_time(schedule.timetable, schedule.next_time, now)
            next_time = cron.next_time(schedule.timetable, now)
            leader.execute(DecideOccurrence(schedule.id, time, next_time, self._handlers.submission_of), CLEW)
        except UnavailableError:
            raise
        except Exception:
            # It would otherwise stay due, and keep every other schedule waiting.
            log.exception("The schedule %s is paused, because its occurrence could not be decided.", schedule.id)
            why = "Paused because its occurrence could not be decided. The server's log has the details."
            leader.record([SchedulePaused(schedule.id, why)])


def _next_due(leader: Leader) -> int:
    """Like a timer, an occurrence waits for a new leader's nodes to report: the last run may have ended meanwhile."""
    order = leader.cluster.next_occurrences.order
    return max(order[0][0][0], leader.engine.timers_start) if order else FOREVER
