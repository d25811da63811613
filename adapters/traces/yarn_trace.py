"""Puts what a ResourceManager logged in the order of its times."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, timedelta, timezone, tzinfo
from functools import partial
from typing import NamedTuple

from clew.adapters.export_import.input_file import FileError, InputFile
from clew.adapters.traces import yarn_events as steps
from clew.adapters.traces.trace import Findings, Step, Trace, queue_path, queue_tree
from clew.adapters.traces.yarn_log import Application, Container, Mark, NodeChange, ResourceManagerLog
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


class _Planned(NamedTuple):
    mark: Mark
    decide: Callable[[Cluster], Iterable[Event]]
    actor: str = CLEW.actor


def yarn_trace(source: InputFile, zone: tzinfo | None = None) -> Trace:
    """With no zone, it is worked out from the applications' summaries, whose times are in UTC."""
    log, notes = ResourceManagerLog(source, zone or UTC), []
    if not log.applications:
        raise FileError(
            f"{source.path} tells of no application. Give a ResourceManager's log at level INFO, whose lines start as "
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
    plan = _Plan(log, min(offsets, default=0))
    digest, warnings = f"{source.digest()} {zone}", list(_warnings(log))
    return Trace(digest, plan.steps(), len(plan.planned), log.skipped, plan.oddities, notes, warnings)


def _warnings(log: ResourceManagerLog) -> Iterator[str]:
    if log.step_back:
        yield (
            f"The times go back at line {log.step_back.line:,}, so some work may be shown as ended by a restart. If "
            "you joined rotated files, put the oldest first. If the clocks changed then, name the zone with --timezone."
        )


def _offsets(log: ResourceManagerLog) -> Iterator[int]:
    """How far ahead the log's stamp of each submission is of the time in its summary."""
    for app in log.applications.values():
        if "NEW_SAVING" in app.reached and (start := _stated(app, "startTime")):
            offset = round((app.reached["NEW_SAVING"].time - start) / _ZONE_STEP) * _ZONE_STEP
            if abs(offset) < DAY:
                yield offset


def _stated(app: Application, name: str) -> int:
    text = app.facts.get(name, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 14 else 0


class _Plan:
    def __init__(self, log: ResourceManagerLog, shift: int) -> None:
        """`shift` takes a summary's times to the clock by which the log was read."""
        self.oddities = Findings()
        self._log, self._shift = log, shift
        self._stop_lines = [stop.line for stop in log.stops]
        queues = {app.id: queue_path(app.facts.get("queue", "")) or DEFAULT_QUEUE for app in log.applications.values()}
        config, leaves = queue_tree(queues.values())
        self.planned = list(self._nodes())
        for app in log.applications.values():
            self.planned += self._application(app, leaves[queues[app.id]])
        self.planned.sort(key=lambda each: each.mark)
        self.planned.insert(0, _Planned(self.planned[0].mark, lambda cluster: configuration_events(config)))

    def steps(self) -> Iterator[Step]:
        return (Step(each.mark.time, each.actor, each.decide) for each in self.planned)

    def _stop_after(self, mark: Mark) -> Mark | None:
        """The end of the ResourceManager's run that holds the mark, if another run followed."""
        index = bisect_left(self._stop_lines, mark.line)
        return max(self._log.stops[index], mark) if index < len(self._stop_lines) else None

    def _nodes(self) -> Iterator[_Planned]:
        for change in self._log.nodes:
            yield _Planned(change.mark, partial(steps.change_node, change))
        for change in {change.node: change for change in self._log.nodes}.values():
            if stop := self._stop_after(change.mark):
                yield _Planned(stop, partial(steps.change_node, NodeChange(stop, change.node, "SHUTDOWN")))

    def _application(self, app: Application, queue: str) -> Iterator[_Planned]:
        place = f"{app.id}, line {app.first.line:,}"
        if "NEW_SAVING" not in app.reached:
            self.oddities.add("it was submitted before the log begins, so some of it may be missing", place)
        began = app.first
        if start := _stated(app, "startTime"):
            began = min(began, Mark(start + self._shift, began.line))
        yield _Planned(began, partial(steps.submit, app, queue), steps.user_of(app))

        latest = began
        for index, attempt in enumerate(sorted(app.attempts.values(), key=lambda each: each.id)):
            if index:
                latest = max(latest, attempt.first)
                yield _Planned(latest, partial(steps.retry, app, attempt.id))
            if "RUNNING" in attempt.reached:
                latest = max(latest, attempt.reached["RUNNING"])
                yield _Planned(latest, partial(steps.run, app, attempt.id))
        for container in app.containers.values():
            if granted := self._granted(container):
                granted = max(granted, began)
                latest = max(latest, granted)
                yield from self._container(app, container, granted)
        yield from self._ending(app, latest, place)

    def _granted(self, container: Container) -> Mark | None:
        place = f"{container.id}, line {container.first.line:,}"
        if "ALLOCATED" not in container.reached:
            reserved = "RESERVED" in container.reached
            why = "room was only reserved for it" if reserved else "it was allocated before the log begins"
            self._log.skipped.add(why, place)
        elif container.size is None:
            self._log.skipped.add("the log does not give its size", place)
        else:
            return container.reached["ALLOCATED"]
        return None

    def _container(self, app: Application, container: Container, granted: Mark) -> Iterator[_Planned]:
        yield _Planned(granted, partial(steps.grant, app, container))
        if "RUNNING" in container.reached:
            yield _Planned(max(container.reached["RUNNING"], granted), partial(steps.start, container.id))
        if ending := container.end(frozenset(steps.CONTAINER_ENDS)):
            mark, state = ending
            why = f"The ResourceManager logged it as {state}."
            yield _Planned(max(mark, granted), partial(steps.end, container.id, steps.CONTAINER_ENDS[state], why))
        elif stop := self._stop_after(container.last):
            yield _Planned(max(stop, granted), partial(steps.end, container.id, ExitStatus.ABORTED, steps.STOPPED))

    def _ending(self, app: Application, latest: Mark, place: str) -> Iterator[_Planned]:
        ending = app.end(_ENDS) or ((app.last, app.facts["state"]) if app.facts.get("state") in _ENDS else None)
        if ending:
            over, state = max(ending[0], latest), ApplicationState(ending[1])
            # YARN's finish time is when the outcome was settled, which can be seconds before the master exits.
            finish = _stated(app, "finishTime")
            settled = Mark(finish + self._shift, over.line) if finish else app.reached.get("FINAL_SAVING", over)
            yield _Planned(max(min(settled, over), latest), partial(steps.finish, app, state, ""))
            yield _Planned(over, partial(steps.close, app))
        elif stop := self._stop_after(app.last):
            self.oddities.add("it was lost when the ResourceManager stopped, and is shown as KILLED", place)
            yield _Planned(max(stop, latest), partial(steps.finish, app, ApplicationState.KILLED, steps.STOPPED))
        else:
            self.oddities.add("it had not ended when the log does", place)
