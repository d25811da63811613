"""Turns a parsed ResourceManager log into a trace: it works out the time zone, and puts the steps in time order."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, timedelta, timezone, tzinfo
from functools import partial
from typing import NamedTuple

from clew.adapters.export_import.input_file import FileError, InputFile
from clew.adapters.traces import yarn_events
from clew.adapters.traces.trace import Findings, Trace, TraceStep, queue_path, queue_tree
from clew.adapters.traces.yarn_log import LoggedApplication, LoggedContainer, LogLine, NodeChange, ResourceManagerLog
from clew.core.access.caller import CLEW
from clew.core.applications.lifecycle import END_TRIGGERS, ApplicationState
from clew.core.containers.exits import ExitStatus
from clew.core.events.base import Event
from clew.core.queues.config import DEFAULT_QUEUE
from clew.core.queues.config_decisions import configuration_events
from clew.core.state.cluster import Cluster
from clew.core.values.units import DAY, MINUTE

_ZONE_STEP = 15 * MINUTE
_ENDS = frozenset(END_TRIGGERS)


class _TimedStep(NamedTuple):
    line: LogLine
    decide: Callable[[Cluster], Iterable[Event]]
    actor: str = CLEW.actor


def yarn_trace(source: InputFile, zone: tzinfo | None = None) -> Trace:
    """If `zone` is None, it is derived from the log's local timestamps and the epoch times in its summaries."""
    log, notes = ResourceManagerLog(source, zone or UTC), []
    if not log.applications:
        raise FileError(
            f"{source.path} mentions no application. Give a ResourceManager's log at level INFO, whose lines start as "
            "in `2026-03-01 14:30:02,123 INFO`."
        )
    offsets = set(_offsets(log))
    if zone is None:
        if len(offsets) != 1:
            why = "changes its offset from UTC" if offsets else "does not show its time zone"
            raise FileError(f"{source.path} {why}. Name the zone, as in --timezone Europe/Prague or --timezone UTC.")
        zone = timezone(timedelta(milliseconds=offsets.pop()))
        notes.append(f"Times are read as {zone}, which is what the applications' summaries show.")
        log = ResourceManagerLog(source, zone) if zone != UTC else log
    elif wrong := offsets - {0}:
        notes.append(
            f"Read as {zone}, the log's times are {min(wrong) / MINUTE / 60:+g} hours from those in the applications' "
            "summaries, so that zone is probably wrong. Leave out --timezone to have it worked out."
        )
    order = _StepOrder(log, min(offsets, default=0))
    digest, warnings = f"{source.digest()} {zone}", list(_warnings(log))
    return Trace(digest, order.steps(), len(order.timed_steps), log.skipped, order.oddities, notes, warnings)


def _warnings(log: ResourceManagerLog) -> Iterator[str]:
    if log.clock_jump:
        yield (
            f"The times go back at line {log.clock_jump.number:,}, so some work may be shown as ended by a restart. If "
            "you joined rotated files, put the oldest first. If the clocks changed then, name the zone with --timezone."
        )


def _offsets(log: ResourceManagerLog) -> Iterator[int]:
    """For each application, how far its submission's timestamp is ahead of the start time in its summary."""
    for app in log.applications.values():
        if "NEW_SAVING" in app.reached and (start := _summary_time(app, "startTime")):
            offset = round((app.reached["NEW_SAVING"].time - start) / _ZONE_STEP) * _ZONE_STEP
            if abs(offset) < DAY:
                yield offset


def _summary_time(app: LoggedApplication, name: str) -> int:
    """A time from the application's summary, in epoch milliseconds. 0 if it is missing or invalid."""
    text = app.summary.get(name, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 14 else 0


class _StepOrder:
    def __init__(self, log: ResourceManagerLog, shift: int) -> None:
        """Adding `shift` to a summary's time makes it comparable with the log's timestamps."""
        self.oddities = Findings()
        self._log, self._shift = log, shift
        self._stop_lines = [stop.number for stop in log.stops]
        queues = {
            app.id: queue_path(app.summary.get("queue", "")) or DEFAULT_QUEUE for app in log.applications.values()
        }
        config, leaves = queue_tree(queues.values())
        self.timed_steps = list(self._nodes())
        for app in log.applications.values():
            self.timed_steps += self._application(app, leaves[queues[app.id]])
        self.timed_steps.sort(key=lambda each: each.line)
        self.timed_steps.insert(0, _TimedStep(self.timed_steps[0].line, lambda cluster: configuration_events(config)))

    def steps(self) -> Iterator[TraceStep]:
        return (TraceStep(each.line.time, each.actor, each.decide) for each in self.timed_steps)

    def _stop_after(self, line: LogLine) -> LogLine | None:
        """The last record before the ResourceManager's next restart, or None if it did not restart after this line."""
        index = bisect_left(self._stop_lines, line.number)
        return max(self._log.stops[index], line) if index < len(self._stop_lines) else None

    def _nodes(self) -> Iterator[_TimedStep]:
        for change in self._log.nodes:
            yield _TimedStep(change.line, partial(yarn_events.change_node, change))
        for change in {change.node: change for change in self._log.nodes}.values():
            if stop := self._stop_after(change.line):
                yield _TimedStep(stop, partial(yarn_events.change_node, NodeChange(stop, change.node, "SHUTDOWN")))

    def _application(self, app: LoggedApplication, queue: str) -> Iterator[_TimedStep]:
        location = f"{app.id}, line {app.first.number:,}"
        if "NEW_SAVING" not in app.reached:
            self.oddities.add("it was submitted before the log begins, so some of it may be missing", location)
        began = app.first
        if start := _summary_time(app, "startTime"):
            began = min(began, LogLine(start + self._shift, began.number))
        yield _TimedStep(began, partial(yarn_events.submit, app, queue), yarn_events.user_of(app))

        latest = began
        for index, attempt in enumerate(sorted(app.attempts.values(), key=lambda each: each.id)):
            if index:
                latest = max(latest, attempt.first)
                yield _TimedStep(latest, partial(yarn_events.retry, app, attempt.id))
            if "RUNNING" in attempt.reached:
                latest = max(latest, attempt.reached["RUNNING"])
                yield _TimedStep(latest, partial(yarn_events.run, app, attempt.id))
        for container in app.containers.values():
            if granted := self._granted(container):
                granted = max(granted, began)
                latest = max(latest, granted)
                yield from self._container(app, container, granted)
        yield from self._ending(app, latest, location)

    def _granted(self, container: LoggedContainer) -> LogLine | None:
        location = f"{container.id}, line {container.first.number:,}"
        if "ALLOCATED" not in container.reached:
            reserved = "RESERVED" in container.reached
            why = "it was reserved but never allocated" if reserved else "it was allocated before the log begins"
            self._log.skipped.add(why, location)
        elif container.size is None:
            self._log.skipped.add("the log does not give its size", location)
        else:
            return container.reached["ALLOCATED"]
        return None

    def _container(self, app: LoggedApplication, container: LoggedContainer, granted: LogLine) -> Iterator[_TimedStep]:
        yield _TimedStep(granted, partial(yarn_events.grant, app, container))
        if "RUNNING" in container.reached:
            yield _TimedStep(max(container.reached["RUNNING"], granted), partial(yarn_events.start, container.id))
        if ending := container.end(frozenset(yarn_events.CONTAINER_ENDS)):
            line, state = ending
            why = f"The ResourceManager logged it as {state}."
            yield _TimedStep(
                max(line, granted), partial(yarn_events.end, container.id, yarn_events.CONTAINER_ENDS[state], why)
            )
        elif stop := self._stop_after(container.last):
            yield _TimedStep(
                max(stop, granted),
                partial(yarn_events.end, container.id, ExitStatus.ABORTED, yarn_events.LOST_IN_RESTART),
            )

    def _ending(self, app: LoggedApplication, latest: LogLine, location: str) -> Iterator[_TimedStep]:
        ending = app.end(_ENDS) or ((app.last, app.summary["state"]) if app.summary.get("state") in _ENDS else None)
        if ending:
            end, state = max(ending[0], latest), ApplicationState(ending[1])
            # YARN's finish time is when the outcome was decided, which can be seconds before the master exits.
            finish = _summary_time(app, "finishTime")
            settled = LogLine(finish + self._shift, end.number) if finish else app.reached.get("FINAL_SAVING", end)
            yield _TimedStep(max(min(settled, end), latest), partial(yarn_events.finish, app, state, ""))
            yield _TimedStep(end, partial(yarn_events.close, app))
        elif stop := self._stop_after(app.last):
            self.oddities.add("it was lost when the ResourceManager stopped, and is shown as KILLED", location)
            yield _TimedStep(
                max(stop, latest),
                partial(yarn_events.finish, app, ApplicationState.KILLED, yarn_events.LOST_IN_RESTART),
            )
        else:
            self.oddities.add("it had not finished by the end of the log", location)
