"""One term of leadership: decides commands, commits their events in groups, and holds each reply until its commit.

A command takes three steps:
- `execute` has the engine decide it, and applies its events to the state at once. The next command therefore sees them,
  although they are not yet in the log.
- `run` wakes up, does the work that has become due (timers and scheduling), and appends all the new events to the log
  as one group. The append runs on another thread, so the commands that arrive meanwhile form the next group.
- `wait_until_durable` returns once the log holds everything that the state held when it was called. Every reply, query
  result and order to an agent waits for it, so no caller learns of something that could still be lost.

The state in memory is thus ahead of the log, and cannot be rolled back. After any failure to append, the term ends and
`Server` rebuilds the state from the log. An append also fails once a newer leader has fenced the log, which is why two
leaders can never both commit.
"""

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
from clew.adapters.server.long_polls import EVERYTHING, Watchers
from clew.adapters.server.metrics import ServerMetrics
from clew.adapters.server.runtime import ServerRuntime
from clew.adapters.server.settings import ServerSettings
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
"""A scheduling pass with more events continues after a commit, so that replies do not wait for all of it."""
_EVENTS_IN_FIRST_STEP = 16
_STEP_SECONDS = 0.02
MAX_UNCOMMITTED = 20_000
"""Commands are refused as overload while more events than this wait for the next append."""
COMMIT_TIMEOUT = 4.0
"""Seconds. When an append takes longer, waiting replies fail and new commands are refused until it completes."""
CHECKSUM_EVERY_EVENTS = 10_000
CHECKSUM_EVERY = 10 * MINUTE
_LIVENESS_CHECK_EVERY = 0.9
"""Seconds. An idle leader wakes once a second, and a shorter interval makes the check due at every wake-up."""
RECONNECT_GRACE = 15 * SECOND
"""After a failover, the least time that agents and masters get to reconnect.

They can be stuck for nearly this long in a call to a leader that hangs.
"""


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
        high_water_marks: HighWaterMarks,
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
        # A log restored from a backup lacks the later leaders, whose ids must not be issued again.
        logged = cluster.leader.id_timestamp if cluster.leader else 0
        issued = max(logged, high_water_marks.latest_id_timestamp(cluster.id))
        self.ids = IdIssuer(max(runtime.now(), issued + 1))
        self._replica, self._writer, self._cache_writer = replica, writer, cache_writer
        self._high_water_marks = high_water_marks
        self._watchers, self._metrics, self._runtime = watchers, metrics, runtime
        self._refusals = RefusalBudget()
        self._wakeup = asyncio.Event()
        self._replies: deque[tuple[int, asyncio.Future[None]]] = deque()
        self._failure: Exception | None = None
        self._resigning = self._commit_overdue = False
        self._last_checksum = cluster.position, runtime.now()
        self._ended = asyncio.Event()
        self.started_at = self._next_liveness_check = runtime.elapsed()
        if cluster.nodes and not cluster.resigned:
            shortest = min(settings.node_timeout_ms, settings.master_timeout_ms)
            self._next_liveness_check += max(RECONNECT_GRACE - shortest, 0) / SECOND

    @property
    def uncommitted(self) -> int:
        return self.cluster.position - self.committed

    @property
    def ended_by_bug(self) -> bool:
        """Whether a bug in Clew ended the term, as opposed to a failure of the log."""
        return isinstance(self._failure, BrokenDecisionError)

    def execute(self, command: Command[Any], caller: Caller, request_id: str | None = None) -> None:
        """Decide a command and apply its events, or raise its refusal. Report neither before `wait_until_durable`."""
        if self.cluster.format_level < FORMAT_LEVEL:
            require_level(command, self.cluster.format_level)
        self._decide(partial(self.engine.execute, command, caller, self._runtime.now(), request_id))

    def record(self, events: Iterable[Event], actor: str = CLEW.actor, request_id: str | None = None) -> None:
        """Apply and log events that the server has decided by itself, with no command."""
        self._decide(partial(self.engine.record, events, self._runtime.now(), actor, request_id))

    def record_refusal(self, subject: str, command: str, error: ClewError, caller: Caller) -> None:
        """Log a refused command for the audit trail, unless too many refusals have been logged lately."""
        if event := self._refusals.event(subject, command, error, caller.actor, self._runtime.now()):
            self.record([event], caller.actor)

    async def wait_until_durable(self) -> None:
        """Return once the log holds every event that has been applied so far."""
        if self._failure:
            raise self._stepped_down_error()
        if self.uncommitted:
            if self._commit_overdue:
                raise _slow_log_error()
            reply = asyncio.get_running_loop().create_future()
            self._replies.append((self.cluster.position, reply))
            await reply

    async def run(self) -> None:
        """Lead until `resign` is called. If this raises, the state is ahead of the log and must be discarded."""
        loop = asyncio.get_running_loop()
        try:
            while not self._resigning:
                self._wakeup.clear()
                self._cache_writer.require_intact()
                await self._run_due_work()
                await self._commit()
                timer = loop.call_later(min(self.engine.due - self._runtime.now(), SECOND) / SECOND, self._wakeup.set)
                await self._wakeup.wait()
                timer.cancel()
                if self._failure:
                    raise self._failure
            self.engine.record([LeaderResigned(self.cluster.id)], self._runtime.now())
            self._log_checksum()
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
        self._wakeup.set()

    def fail(self, error: Exception) -> None:
        """End the term with an error, and fail the replies that are waiting for a commit."""
        self._failure = self._failure or error
        self._fail_replies(self._stepped_down_error())
        self._wakeup.set()

    def _decide(self, decision: Callable[[], None]) -> None:
        self.require_writable()
        try:
            decision()
        except BrokenDecisionError as error:
            self.fail(error)
            raise self._stepped_down_error() from error
        if self._journal.records:
            self._wakeup.set()

    async def _run_due_work(self) -> None:
        """Run timers and scheduling in short steps, and let requests be served between them."""
        last, max_events = self.cluster.position + EVENTS_PER_PASS, _EVENTS_IN_FIRST_STEP
        while True:
            started, before = self._runtime.elapsed(), self.cluster.position
            self._step(max_events)
            if self.cluster.position - before < max_events or self.cluster.position >= last:
                return
            # Events differ a hundredfold in cost, so the size of each step adapts to the duration of the last one.
            is_quick = self._runtime.elapsed() - started < _STEP_SECONDS / 2
            max_events = max_events * 2 if is_quick else max(max_events // 2, _EVENTS_IN_FIRST_STEP)
            await asyncio.sleep(0)
            if self._failure:
                raise self._failure

    def _step(self, max_events: int) -> None:
        now, started, before = self._runtime.now(), self._runtime.elapsed(), self.cluster.position
        try:
            if started >= self._next_liveness_check:
                self._next_liveness_check = started + _LIVENESS_CHECK_EVERY
                self.engine.check_liveness(now)
                self._correct_clock()
                now = self._runtime.now()
            self.engine.advance(now, max_events)
        except Exception as error:
            raise BrokenDecisionError(f"Scheduling failed at position {self.cluster.position}.") from error
        if self.cluster.position > before:
            self._metrics.passes.observe(self._runtime.elapsed() - started)
        position, time = self._last_checksum
        unchecked = self.cluster.position - position
        if unchecked >= CHECKSUM_EVERY_EVENTS or (unchecked and now - time >= CHECKSUM_EVERY):
            self._log_checksum()

    def _correct_clock(self) -> None:
        """Step the cluster's time, once a change of the wall clock has lasted long enough to be trusted."""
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
            self.engine.reset_scheduler()

    def _log_checksum(self) -> None:
        """Log the hash of all events so far, against which replay and `clew verify` check the log."""
        now = self._runtime.now()
        self.engine.record([ChainMarked(self.cluster.id, self._journal.chain.hex())], now)
        self._last_checksum = self.cluster.position, now

    async def _commit(self) -> None:
        """Append the uncommitted events as one group, then release the replies that were waiting for them."""
        records = self._journal.take()
        if not records:
            return
        cluster, position, time = self.cluster, self.cluster.position, self.cluster.time
        self._replica.chain, self._replica.last = self._journal.chain, records[-1].value
        cache_write = self._cache_writer.prepare()
        # Long polls build their replies during the append, and then wait for the commit like any other request.
        self._watchers.wake(cluster.changed_subjects)
        self._metrics.observe_queue_waits(cluster, after=self.committed)
        cluster.changed_subjects.clear()
        watchdog = asyncio.get_running_loop().call_later(COMMIT_TIMEOUT, self._on_commit_timeout)
        started = self._runtime.elapsed()
        try:
            await self._runtime.run_blocking(partial(self._writer.append, records))
        finally:
            watchdog.cancel()
            self._metrics.commits.observe(self._runtime.elapsed() - started)
        self.committed, self._commit_overdue = position, False
        self._runtime.clock.advance_to(time)
        self._high_water_marks.advance(cluster, records[-1].value)
        self._metrics.events.inc(len(records))
        while self._replies and self._replies[0][0] <= position:
            reply = self._replies.popleft()[1]
            if not reply.done():
                reply.set_result(None)
        self._watchers.wake([EVERYTHING])
        self._cache_writer.store(cache_write)

    def _on_commit_timeout(self) -> None:
        self._commit_overdue = True
        self._fail_replies(_slow_log_error())

    def _fail_replies(self, error: UnavailableError) -> None:
        while self._replies:
            reply = self._replies.popleft()[1]
            if not reply.done():
                reply.set_exception(error)

    def require_writable(self) -> None:
        """Raise unless the leader can accept another command now."""
        if self._failure or self._resigning:
            raise self._stepped_down_error()
        self._cache_writer.require_intact()
        if self._commit_overdue:
            raise _slow_log_error()
        if len(self._journal.records) > MAX_UNCOMMITTED:
            raise OverloadedError("The server has more changes than it can commit. Try again in a second.")

    def _stepped_down_error(self) -> UnavailableError:
        return UnavailableError(f"The server has stopped leading. {self._failure or 'It is shutting down.'}")


def _slow_log_error() -> UnavailableError:
    return UnavailableError(
        "The log is not taking writes: check its disk or its Kafka brokers. Containers keep running. Try again later."
    )
