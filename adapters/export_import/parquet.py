"""An export as a folder of Parquet tables, for DuckDB or pandas. pyarrow is the extra `parquet`."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from clew.adapters.serialization import to_json
from clew.core.applications.state import Application
from clew.core.containers.state import Container
from clew.core.events.base import Entry
from clew.core.resources import Resource
from clew.core.state import run_times
from clew.core.state.cluster import Cluster
from clew.core.state.finished import FinishedRecord
from clew.core.values.units import SECOND

ROWS_PER_GROUP = 50_000

_TEXT, _NUMBER, _REAL, _TIME = pa.string(), pa.int64(), pa.float64(), pa.timestamp("ms", tz="UTC")
_SIZE = {"memory_mb": _NUMBER, "vcores": _NUMBER, "gpus": _NUMBER}
_USAGE = {"memory_mb_seconds": _REAL, "vcore_seconds": _REAL, "gpu_seconds": _REAL}
_START_AND_FINISH = {"start_time": _TIME, "finish_time": _TIME}


def _texts(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), _TEXT)


TABLES = {
    "events": {"position": _NUMBER, "time": _TIME, **_texts("type subject actor request_id fields")},
    "applications": {
        **_texts("application_id name user queue application_type state final_status diagnostics"),
        "command": pa.list_(_TEXT),
        "start_time": _TIME,
        "launch_time": _TIME,
        "finish_time": _TIME,
        **_USAGE,
        "run_ms": _NUMBER,
    },
    "attempts": {**_texts("attempt_id application_id state diagnostics"), **_START_AND_FINISH, "run_ms": _NUMBER},
    "containers": {
        **_texts("container_id attempt_id application_id node purpose diagnostics"),
        "task": _NUMBER,
        "exit_status": _NUMBER,
        "peak_memory_mb": _NUMBER,
        **_START_AND_FINISH,
        **_SIZE,
        "cpu_ms": _NUMBER,
        "run_ms": _NUMBER,
    },
    "usage": {**_texts("container_id application_id user queue"), **_START_AND_FINISH, **_SIZE, **_USAGE},
    "nodes": {**_texts("name host rack state"), "labels": pa.list_(_TEXT), **_SIZE},
}


class _Table:
    def __init__(self, path: Path, columns: dict[str, Any]) -> None:
        self._schema = pa.schema(columns.items())
        self._writer = ParquetWriter(path, self._schema, compression="zstd")
        self._rows: list[tuple[object, ...]] = []

    def add(self, *row: object) -> None:
        self._rows.append(row)
        if len(self._rows) == ROWS_PER_GROUP:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._writer.close()

    def _flush(self) -> None:
        if self._rows:
            self._writer.write_table(pa.table(list(zip(*self._rows, strict=True)), schema=self._schema))
            self._rows = []


class ParquetExport:
    def __init__(self, folder: Path) -> None:
        self._tables = {name: _Table(folder / f"{name}.parquet", columns) for name, columns in TABLES.items()}
        self._finished_containers: dict[str, list[Container]] = {}
        """By application. They are written when it finishes, since their rows need its user."""

    def add(self, entry: Entry) -> None:
        row = entry.position, entry.time, entry.type, entry.event.subject, entry.actor, entry.request_id
        self._tables["events"].add(*row, to_json(entry.event).decode())

    def add_finished(self, record: FinishedRecord, now: int) -> None:
        if isinstance(record, Container):
            self._finished_containers.setdefault(record.application_id, []).append(record)
        elif isinstance(record, Application):
            self._add_application(record, now)

    def finish(self, cluster: Cluster) -> None:
        """Write the work that is still live. It has no finish time, and its usage is counted up to the last event."""
        for app in cluster.applications.values():
            self._add_application(app, cluster.time)
        for node in cluster.nodes.values():
            description = node.description
            self._tables["nodes"].add(
                node.name, description.host, description.rack, node.state, description.labels, *_size(node.capacity)
            )
        for table in self._tables.values():
            table.close()

    def _add_application(self, app: Application, now: int) -> None:
        self._tables["applications"].add(
            *(app.id, app.name, app.user, app.queue, app.spec.application_type, app.state, app.final_status),
            *(app.diagnostics, app.spec.launch.command, app.start_time, app.launch_time or None),
            *(app.finish_time or None, *_seconds(app.consumption(now)), run_times.of_span(app, app.run, now)),
        )
        for attempt in app.attempts:
            row = attempt.id, app.id, attempt.state, attempt.diagnostics, attempt.start_time
            self._tables["attempts"].add(*row, attempt.finish_time or None, run_times.of_span(app, attempt.run, now))
        for container in [*self._finished_containers.pop(app.id, ()), *app.containers.values()]:
            self._add_container(container, app, now)

    def _add_container(self, container: Container, app: Application, now: int) -> None:
        self._tables["containers"].add(
            *(container.id, container.attempt_id, container.application_id, container.node, container.purpose),
            *(container.diagnostics, container.task, container.exit_status, container.peak_memory_mb),
            *(container.start_time, container.finish_time or None, *_size(container.resource), container.cpu_ms),
            run_times.of_container(app, container, now),
        )
        times = [*(charge.since for charge in container.charges), container.finish_time or now]
        for charge, (start, end) in zip(container.charges, pairwise(times), strict=True):
            row = container.id, container.application_id, app.user, charge.queue, start, end
            self._tables["usage"].add(*row, *_size(charge.resource), *_seconds(charge.resource * (end - start)))


def _size(resource: Resource) -> tuple[int, ...]:
    return resource.memory_mb, resource.vcores, resource.gpus


def _seconds(resource_milliseconds: Resource) -> list[float]:
    return [amount / SECOND for amount in _size(resource_milliseconds)]
