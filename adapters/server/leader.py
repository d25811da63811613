"""One term as leader: decide, apply at once, commit in groups, and let replies go when their state is durable."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from clew.adapters.avro.journal import AvroJournal
from clew.adapters.history.replica import Replica
from clew.adapters.log.interface import Writer
from clew.adapters.server.cache_writer import CacheWriter
from clew.adapters.server.high_water_marks import HighWaterMarks
from clew.adapters.server.metrics import ServerMetrics
from clew.adapters.server.runtime import ServerRuntime
from clew.adapters.server.settings import ServerSettings
from clew.adapters.server.watchers import EVERYTHING, Watchers
from clew.core.access.caller import CLEW, Caller
from clew.core.commands.base import Command
from clew.core.commands.engine import BrokenDecisionError, Engine
from clew.core.decisions.refusals import RefusalBudget
from clew.core.decisions.timers import step_would_end_work
from clew.core.errors import ClewError, OverloadedError, UnavailableError
from clew.core.events.base import Event
from clew.core.events.clock_steps import ClockStepped
from clew.core.events.leadership import ChainMarked, LeaderResigned
from clew.core.formats.compatibility import require_level
from clew.core.formats.versions import FORMAT_LEVEL
from clew.core.ids import IdIssuer
from clew.core.values.units import FOREVER, MINUTE, SECOND, format_duration

log = logging.getLogger(__name__)

EVENTS_PER_PASS = 2_000
"""A larger pass goes on after a commit, so that replies are not kept waiting behind it."""
_EVENTS_IN_FIRST_STEP = 16
_STEP_SECONDS = 0.02
MAX_UNCOMMITTED = 20_000
COMMIT_TIMEOUT = 4.0
MARK_EVERY_EVENTS = 10_000
MARK_EVERY = 10 * MINUTE
_WATCH_EVERY = 0.9
"""Seconds. Under the second for which an idle leader sleeps, so that no waking is just too early."""
RECONNECT_GRACE = 15 * SECOND
"""An agent or a master can be stuck for nearly this long in a call to a leader that hangs."""


class Leader:
    def __init__(
        self,
        replica: Replica,
        writer: Writer,
        cache_writer: CacheWriter,
        watchers: Watchers,
        metrics: ServerMetrics,
        runtime: ServerRuntime,
        settings: ServerSettings,
        seen: HighWaterMarks,
    ) -> None:
        self.cluster = cluster = replica.cluster
        self.committed = cluster.position
        self._journal = AvroJournal(cluster, replica.chain)
        self.engine = Engine(
            cluster,
            self._journal,
            node_timeout=settings.node_timeout_ms,
            master_timeout=settings.master_timeout_ms,
        )
        # A restored log lacks the leaders that came after its backup.
        issued = max(cluster.leader.id_timestamp if cluster.leader else 0, seen.latest_id_timestamp(cluster.id))
        self.ids = IdIssuer(max(runtime.now(), issued + 1))
        self._replica, self._writer, self._cache_writer, self._seen = replica, writer, cache_writer, seen
        self._watchers, self._metrics, self._runtime = watchers, metrics, runtime
        self._refusals = RefusalBudget()
        self._stirred = asyncio.Event()
        self._replies: deque[tuple[int, asyncio.Future[None]]] = deque()
        self._failure: Exception | None = None
        self._resigning = self._overdue = False
        self._marked = cluster.position, runtime.now()
        self._ended = asyncio.Event()
        self.began = self._watch_at = runtime.elapsed()
        if cluster.nodes and not cluster.resigned:
            shortest = min(settings.node_timeout_ms, settings.master_timeout_ms)
            self._watch_at += max(RECONNECT_GRACE - shortest, 0) / SECOND

    @property
    def uncommitted(self) -> int:
        return self.cluster.position - self.committed

    @property
    def broke(self) -> bool:
        """Whether the term ended through a fault in Clew, and not in the log."""
        return isinstance(self._failure, BrokenDecisionError)

    def execute(self, command: Command[Any], caller: Caller, request_id: str | None = None) -> None:
        """Decide and apply, or raise a refusal. Tell no one of either until `durable` has returned."""
        if self.cluster.format_level < FORMAT_LEVEL:
            require_level(command, self.cluster.format_level)
        self._decide(partial(self.engine.execute, command, caller, self._runtime.now(), request_id))

    def record(self, events: Iterable[Event], actor: str = CLEW.actor, request_id: str | None = None) -> None:
        self._decide(partial(self.engine.record, events, self._runtime.now(), actor, request_id))

    def record_refusal(self, subject: str, command: str, error: ClewError, caller: Caller) -> None:
        if event := self._refusals.event(subject, command, error, caller.actor, self._runtime.now()):
            self.record([event], caller.actor)

    async def wait_until_durable(self) -> None:
        """Return once the state as it is now has been committed."""
        if self._failure:
            raise self._stepped_down()
        if self.uncommitted:
            if self._overdue:
                raise _log_is_slow()
            reply = asyncio.get_running_loop().create_future()
            self._replies.append((self.cluster.position, reply))
            await reply

    async def run(self) -> None:
        """Lead until `resign`. After any error the state must be thrown away."""
        loop = asyncio.get_running_loop()
        try:
            while not self._resigning:
                self._stirred.clear()
                self._cache_writer.require_sound()
                await self._advance()
                await self._commit()
                alarm = loop.call_later(min(self.engine.due - self._runtime.now(), SECOND) / SECOND, self._stirred.set)
                await self._stirred.wait()
                alarm.cancel()
                if self._failure:
                    raise self._failure
            self.engine.record([LeaderResigned(self.cluster.id)], self._runtime.now())
            self._mark()
            await self._commit()
        except Exception as error:
            self.fail(error)
            raise
        finally:
            self._ended.set()

    async def ends_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._ended.wait(), seconds)
        return self._ended.is_set()

    def resign(self) -> None:
        self._resigning = True
        self._stirred.set()

    def fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        self._refuse_replies(self._stepped_down())
        self._stirred.set()

    def _decide(self, decision: Callable[[], None]) -> None:
        self.require_writable()
        try:
            decision()
        except BrokenDecisionError as error:
            self.fail(error)
            raise self._stepped_down() from error
        if self._journal.records:
            self._stirred.set()

    async def _advance(self) -> None:
        """Do the work that is due in short steps, between which requests are served."""
        last, most_events = self.cluster.position + EVENTS_PER_PASS, _EVENTS_IN_FIRST_STEP
        while True:
            started, before = self._runtime.elapsed(), self.cluster.position
            self._step(most_events)
            if self.cluster.position - before < most_events or self.cluster.position >= last:
                return
            # Events differ a hundredfold in cost, so the size of a step follows from the time that the last one took.
            is_quick = self._runtime.elapsed() - started < _STEP_SECONDS / 2
            most_events = most_events * 2 if is_quick else max(most_events // 2, _EVENTS_IN_FIRST_STEP)
            await asyncio.sleep(0)
            if self._failure:
                raise self._failure

    def _step(self, most_events: int) -> None:
        now, started, before = self._runtime.now(), self._runtime.elapsed(), self.cluster.position
        try:
            if started >= self._watch_at:
                self._watch_at = started + _WATCH_EVERY
                self.engine.watch(now)
                self._correct_clock()
                now = self._runtime.now()
            self.engine.advance(now, most_events)
        except Exception as error:
            raise BrokenDecisionError(f"Scheduling failed at position {self.cluster.position}.") from error
        if self.cluster.position > before:
            self._metrics.passes.observe(self._runtime.elapsed() - started)
        unmarked = self.cluster.position - self._marked[0]
        if unmarked >= MARK_EVERY_EVENTS or (unmarked and now - self._marked[1] >= MARK_EVERY):
            self._mark()

    def _correct_clock(self) -> None:
        """Follow a lasting change of the wall clock."""
        cluster, clock = self.cluster, self._runtime.clock
        # A step back would lengthen the limits of live work, and leave some of its time uncharged.
        step = clock.correction(earliest=FOREVER if cluster.applications else cluster.time)
        if not step:
            return
        length = format_duration(abs(step))
        if step > 0 and cluster.format_level < 2 and step_would_end_work(cluster, clock.now() + step):
            log.warning(
                "The cluster's time stays %s behind the clock: at format level 1 a step would end live work. "
                "It steps when that work has ended, or after `clew upgrade`.",
                length,
            )
            return
        log.warning("The cluster's time steps %s by %s to follow the clock.", "forward" if step > 0 else "back", length)
        if step > 0 and cluster.format_level >= 2:
            # The clock steps when this is committed. If it stepped now and the event was lost, deadlines would pass.
            self.engine.record([ClockStepped(cluster.id, step)], max(clock.now(), cluster.time) + step)
        else:
            clock.synchronize(clock.now() + step)
        if step < 0:
            self.engine.rewind()

    def _mark(self) -> None:
        now = self._runtime.now()
        self.engine.record([ChainMarked(self.cluster.id, self._journal.chain.hex())], now)
        self._marked = self.cluster.position, now

    async def _commit(self) -> None:
        records = self._journal.take()
        if not records:
            return
        cluster, position, time = self.cluster, self.cluster.position, self.cluster.time
        self._replica.chain, self._replica.last = self._journal.chain, records[-1].value
        capture = self._cache_writer.capture()
        # Watchers work out their replies while the append is under way, and then wait for it like any other.
        self._watchers.wake(cluster.touched)
        self._metrics.note_starts(cluster, after=self.committed)
        cluster.touched.clear()
        watchdog = asyncio.get_running_loop().call_later(COMMIT_TIMEOUT, self._lose_patience)
        started = self._runtime.elapsed()
        try:
            await self._runtime.run_blocking(partial(self._writer.append, records))
        finally:
            watchdog.cancel()
            self._metrics.commits.observe(self._runtime.elapsed() - started)
        self.committed, self._overdue = position, False
        self._runtime.clock.advance_to(time)
        self._seen.advance(cluster, records[-1].value)
        self._metrics.events.inc(len(records))
        while self._replies and self._replies[0][0] <= position:
            reply = self._replies.popleft()[1]
            if not reply.done():
                reply.set_result(None)
        self._watchers.wake([EVERYTHING])
        self._cache_writer.store(capture)

    def _lose_patience(self) -> None:
        self._overdue = True
        self._refuse_replies(_log_is_slow())

    def _refuse_replies(self, error: UnavailableError) -> None:
        while self._replies:
            reply = self._replies.popleft()[1]
            if not reply.done():
                reply.set_exception(error)

    def require_writable(self) -> None:
        if self._failure or self._resigning:
            raise self._stepped_down()
        self._cache_writer.require_sound()
        if self._overdue:
            raise _log_is_slow()
        if len(self._journal.records) > MAX_UNCOMMITTED:
            raise OverloadedError("The server has more changes than it can commit. Try again in a second.")

    def _stepped_down(self) -> UnavailableError:
        return UnavailableError(f"The server has stopped leading. {self._failure or 'It is shutting down.'}")


def _log_is_slow() -> UnavailableError:
    return UnavailableError(
        "The log is not taking writes: check its disk or its Kafka brokers. Running containers go on. Try again later."
    )
