"""Parses a YARN ResourceManager's log into a record of each application, attempt, container and node."""

import re
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from msgspec import Struct

from clew.adapters.export_import.input_file import InputFile
from clew.adapters.traces.trace import Findings
from clew.core import ids
from clew.core.resources import GPUS, Resource
from clew.core.values.units import MINUTE, SECOND

RECORD = re.compile(r"(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d[,.]\d{3}) +[A-Z]{4,5} ", re.ASCII)
"""The start of a log record. A line that does not match continues the previous record."""

_N = r"\d{1,13}"
_APP = rf"application_{_N}_\d{{1,9}}"
_CONTAINER = rf"container_(?:e\d{{1,6}}_)?{_N}_\d{{1,9}}_\d{{1,9}}_\d{{1,12}}"
_SIZE = r"<memory:\d{1,12}, vCores:\d{1,9}[^>]{0,500}>"
_MESSAGES = re.compile(
    "|".join(
        [
            rf": (?P<subject>{_APP}|appattempt_{_N}_\d{{1,9}}_\d{{1,9}}|{_CONTAINER}) "
            r"(?:State change|Container Transitioned) from \w+ to (?P<state>\w+)",
            rf": Assigned container (?P<placed>{_CONTAINER}) of capacity (?P<size>{_SIZE}) on host (?P<host>[^\s,]+)",
            rf": NodeManager from node .{{1,300}}? registered with capability: (?P<capacity>{_SIZE}), "
            r"assigned nodeId (?P<joined>[^\s,]+)",
            r": (?P<node>\S{1,300}) Node Transitioned from \w+ to (?P<node_state>\w+)",
            rf": Accepted application (?P<accepted>{_APP}) from user: (?P<user>[^,]+), in queue: (?P<queue>[^,\s]+)",
            rf"ApplicationSummary: (?P<summary>appId={_APP},.*)",
            r"ResourceManager: (?P<restart>STARTUP_MSG)",
        ]
    ),
    re.ASCII,
)
_PAIR = re.compile(r"(\w+)=((?:\\.|[^,\\])*)")
_AMOUNT = re.compile(r"([\w./-]+): ?(\d{1,12})", re.ASCII)
_TYPES = {"memory": "memory_mb", "vCores": "vcores", "yarn.io/gpu": GPUS}


class LogLine(NamedTuple):
    """The timestamp and line number of a record. These sort by time, and then by order in the file."""

    time: int
    number: int


class LoggedEntity(Struct):
    """An application, attempt or container, with the first and last lines that mention it."""

    id: str
    first: LogLine
    last: LogLine
    reached: dict[str, LogLine] = {}
    """The line at which it first reached each state."""

    def end(self, states: frozenset[str]) -> tuple[LogLine, str] | None:
        """The earliest of these states that it reached, with that line."""
        return min(((line, state) for state, line in self.reached.items() if state in states), default=None)


class LoggedContainer(LoggedEntity):
    size: Resource | None = None
    host: str = ""


class LoggedApplication(LoggedEntity):
    summary: dict[str, str] = {}
    """What is known of it, under the keys of the ResourceManager's `ApplicationSummary` line."""
    attempts: dict[str, LoggedEntity] = {}
    containers: dict[str, LoggedContainer] = {}


class NodeChange(NamedTuple):
    line: LogLine
    node: str
    state: str
    capacity: Resource | None = None
    """Set only when the node registers."""


class ResourceManagerLog:
    def __init__(self, source: InputFile, zone: tzinfo) -> None:
        self.applications: dict[str, LoggedApplication] = {}
        self.nodes: list[NodeChange] = []
        self.stops: list[LogLine] = []
        """The last record before each restart of the ResourceManager."""
        self.skipped = Findings()
        self.clock_jump: LogLine | None = None
        """The first record that is over a minute older than the one before it."""
        self._last: LogLine | None = None
        for number, text in source.lines():
            if not text.endswith("\n") and RECORD.match(text):
                self.skipped.add("the file ends within this line, so it may have been cut", f"line {number:,}")
            elif record := RECORD.match(text):
                message = _MESSAGES.search(text, record.end())
                try:
                    line = LogLine(self._time(record[1], zone), number)
                except (ValueError, OverflowError):
                    if message:
                        raise source.error(f"line {number:,}", f'"{record[1]}" is not a time.') from None
                    self.skipped.add("its timestamp is invalid, and it holds nothing to import", f"line {number:,}")
                    continue
                if self._last and line.time < self._last.time - MINUTE:
                    self.clock_jump = self.clock_jump or line
                if message:
                    self._read_message(message, line)
                self._last = line

    def _time(self, stamp: str, zone: tzinfo) -> int:
        wall = datetime.fromisoformat(stamp)
        time = round(wall.replace(tzinfo=zone).timestamp() * SECOND)
        if self._last and time < self._last.time - MINUTE:
            # When summer time ends, the same local hour occurs twice. A jump backwards means that this is the second.
            time = round(wall.replace(tzinfo=zone, fold=1).timestamp() * SECOND)
        if time <= 0 or wall.replace(tzinfo=UTC).year > 2200:
            raise ValueError(stamp)
        return time

    def _read_message(self, message: re.Match[str], line: LogLine) -> None:
        if message["subject"]:
            self._entity(message["subject"], line).reached.setdefault(message["state"], line)
        elif message["placed"]:
            container = self._container(message["placed"], line)
            container.size, container.host = _resource(message["size"]), message["host"]
        elif message["joined"]:
            self.nodes.append(NodeChange(line, message["joined"], "RUNNING", _resource(message["capacity"])))
        elif message["node"]:
            self.nodes.append(NodeChange(line, message["node"], message["node_state"]))
        elif message["accepted"]:
            app = self._application(message["accepted"], line)
            app.summary = {"user": message["user"], "queue": message["queue"]} | app.summary
        elif message["summary"]:
            summary = {
                name: re.sub(r"\\(.)", r"\1", value) for name, value in _PAIR.findall(message["summary"].strip())
            }
            app = self._application(summary["appId"], line)
            app.summary = summary | app.summary
        elif self._last:
            self.stops.append(self._last)

    def _entity(self, name: str, line: LogLine) -> LoggedEntity:
        if name.startswith("container"):
            return self._container(name, line)
        app = self._application(name, line)
        if name.startswith("application"):
            return app
        name = str(ids.AttemptId(name))
        return app.attempts.setdefault(name, LoggedEntity(name, line, line))

    def _application(self, any_id: str, line: LogLine) -> LoggedApplication:
        name = str(ids.ApplicationId(ids.application_of(any_id) or ""))
        app = self.applications.setdefault(name, LoggedApplication(name, line, line))
        app.last = line
        return app

    def _container(self, name: str, line: LogLine) -> LoggedContainer:
        name = str(ids.ContainerId(name))
        container = self._application(name, line).containers.setdefault(name, LoggedContainer(name, line, line))
        container.last = line
        return container


def _resource(text: str) -> Resource:
    return Resource.of({_TYPES.get(name, name): int(amount) for name, amount in _AMOUNT.findall(text)})
