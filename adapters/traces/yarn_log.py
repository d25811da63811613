"""Gathers what a YARN ResourceManager's log says of each application, attempt, container and node."""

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
"""How each record starts. Other lines go on from the record before them."""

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


class Mark(NamedTuple):
    """A place in the log."""

    time: int
    line: int


class Subject(Struct):
    id: str
    first: Mark
    last: Mark
    reached: dict[str, Mark] = {}
    """When it first came to each state."""

    def end(self, states: frozenset[str]) -> tuple[Mark, str] | None:
        return min(((mark, state) for state, mark in self.reached.items() if state in states), default=None)


class Container(Subject):
    size: Resource | None = None
    host: str = ""


class Application(Subject):
    facts: dict[str, str] = {}
    """Under the names of the application summary."""
    attempts: dict[str, Subject] = {}
    containers: dict[str, Container] = {}


class NodeChange(NamedTuple):
    mark: Mark
    node: str
    state: str
    capacity: Resource | None = None
    """Given when it registers."""


class ResourceManagerLog:
    def __init__(self, source: InputFile, zone: tzinfo) -> None:
        self.applications: dict[str, Application] = {}
        self.nodes: list[NodeChange] = []
        self.stops: list[Mark] = []
        """The last record of each run of the ResourceManager that another run followed."""
        self.skipped = Findings()
        self.step_back: Mark | None = None
        """The first record that is over a minute older than the one before it."""
        self._last: Mark | None = None
        for number, line in source.lines():
            if not line.endswith("\n") and RECORD.match(line):
                self.skipped.add("the file ends within this line, so it may have been cut", f"line {number:,}")
            elif record := RECORD.match(line):
                message = _MESSAGES.search(line, record.end())
                try:
                    mark = Mark(self._time(record[1], zone), number)
                except (ValueError, OverflowError):
                    if message:
                        raise source.error(f"line {number:,}", f'"{record[1]}" is not a time.') from None
                    self.skipped.add("its time is not a time, and it holds nothing to import", f"line {number:,}")
                    continue
                if self._last and mark.time < self._last.time - MINUTE:
                    self.step_back = self.step_back or mark
                if message:
                    self._note(message, mark)
                self._last = mark

    def _time(self, stamp: str, zone: tzinfo) -> int:
        wall = datetime.fromisoformat(stamp)
        time = round(wall.replace(tzinfo=zone).timestamp() * SECOND)
        if self._last and time < self._last.time - MINUTE:
            # When summer time ends, an hour's stamps come twice.
            time = round(wall.replace(tzinfo=zone, fold=1).timestamp() * SECOND)
        if time <= 0 or wall.replace(tzinfo=UTC).year > 2200:
            raise ValueError(stamp)
        return time

    def _note(self, message: re.Match[str], mark: Mark) -> None:
        if message["subject"]:
            self._subject(message["subject"], mark).reached.setdefault(message["state"], mark)
        elif message["placed"]:
            container = self._container(message["placed"], mark)
            container.size, container.host = _resource(message["size"]), message["host"]
        elif message["joined"]:
            self.nodes.append(NodeChange(mark, message["joined"], "RUNNING", _resource(message["capacity"])))
        elif message["node"]:
            self.nodes.append(NodeChange(mark, message["node"], message["node_state"]))
        elif message["accepted"]:
            app = self._application(message["accepted"], mark)
            app.facts = {"user": message["user"], "queue": message["queue"]} | app.facts
        elif message["summary"]:
            facts = {name: re.sub(r"\\(.)", r"\1", value) for name, value in _PAIR.findall(message["summary"].strip())}
            app = self._application(facts["appId"], mark)
            app.facts = facts | app.facts
        elif self._last:
            self.stops.append(self._last)

    def _subject(self, name: str, mark: Mark) -> Subject:
        if name.startswith("container"):
            return self._container(name, mark)
        app = self._application(name, mark)
        if name.startswith("application"):
            return app
        name = str(ids.AttemptId(name))
        return app.attempts.setdefault(name, Subject(name, mark, mark))

    def _application(self, member: str, mark: Mark) -> Application:
        name = str(ids.ApplicationId(ids.application_of(member) or ""))
        app = self.applications.setdefault(name, Application(name, mark, mark))
        app.last = mark
        return app

    def _container(self, name: str, mark: Mark) -> Container:
        name = str(ids.ContainerId(name))
        container = self._application(name, mark).containers.setdefault(name, Container(name, mark, mark))
        container.last = mark
        return container


def _resource(text: str) -> Resource:
    return Resource.of({_TYPES.get(name, name): int(amount) for name, amount in _AMOUNT.findall(text)})
