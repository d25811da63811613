"""Finished work in SQLite. Its records never change, so the same file answers for any past position too."""

import json
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from clew.adapters.conversion import from_json, to_json
from clew.core.applications.filters import ApplicationFilter
from clew.core.applications.state import Application
from clew.core.containers.state import Container
from clew.core.past import Record
from clew.core.reservations.state import Reservation

T = TypeVar("T")

_TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS stamp (only INTEGER PRIMARY KEY, value BLOB);
CREATE TABLE IF NOT EXISTS applications (
    position INTEGER PRIMARY KEY, id TEXT UNIQUE, changed INTEGER, user TEXT, request_id TEXT, state TEXT,
    final_status TEXT, type TEXT, queue TEXT, name TEXT, tags TEXT, nodes TEXT, start_time INTEGER,
    finish_time INTEGER, record BLOB
);
CREATE INDEX IF NOT EXISTS applications_by_request ON applications (user, request_id) WHERE request_id IS NOT NULL;
CREATE TABLE IF NOT EXISTS containers (
    position INTEGER PRIMARY KEY, id TEXT UNIQUE, changed INTEGER, application_id TEXT, record BLOB
);
CREATE INDEX IF NOT EXISTS containers_by_application ON containers (application_id, changed);
CREATE TABLE IF NOT EXISTS reservations (id TEXT PRIMARY KEY, changed INTEGER, record BLOB);
"""


class ArchiveWriter:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
        self._db = sqlite3.connect(path, check_same_thread=False)
        self._db.executescript(_TABLES)

    def add(self, records: Iterable[Record], stamp: bytes) -> None:
        """`stamp` says up to where the archive is then complete."""
        rows: dict[str, list[tuple[object, ...]]] = {}
        for record in records:
            table, row = _row(record)
            rows.setdefault(table, []).append((*row, to_json(record)))
        with self._db:
            for table, many in rows.items():
                self._db.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({_marks(many[0])})", many)
            self._db.execute("INSERT OR REPLACE INTO stamp VALUES (1, ?)", [stamp])

    def close(self) -> None:
        self._db.close()


def _row(record: Record) -> tuple[str, tuple[object, ...]]:
    if isinstance(record, Container):
        return "containers", (record.position, record.id, record.changed, record.application_id)
    if isinstance(record, Reservation):
        return "reservations", (record.id, record.changed)
    app, spec = record, record.spec
    tags, nodes = json.dumps([tag.lower() for tag in spec.tags]), json.dumps(list(app.nodes))
    return "applications", (
        *(app.position, app.id, app.changed, app.user, app.request_id, app.state.value, app.final_status.value),
        *(spec.application_type.lower(), app.queue, app.name.lower(), tags, nodes, app.start_time, app.finish_time),
    )


def _marks(values: tuple[object, ...]) -> str:
    return ", ".join("?" * len(values))


class SqliteArchive:
    """What had ended by `position`. One thread may use it at a time."""

    def __init__(self, path: Path, position: int = 0) -> None:
        self.position = position
        self._db = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, check_same_thread=False)

    def stamp(self) -> bytes | None:
        return next((value for (value,) in self._db.execute("SELECT value FROM stamp").fetchall()), None)

    def application(self, application_id: str) -> Application | None:
        return next(iter(self._select(Application, "applications", "id = ?", application_id)), None)

    def submitted_as(self, user: str, request_id: str) -> Application | None:
        found = self._select(Application, "applications", "user = ? AND request_id = ?", user, request_id)
        return next(iter(found), None)

    def applications(self, wanted: ApplicationFilter, before: int, limit: int) -> list[Application]:
        tests: list[tuple[str, tuple[object, ...]]] = [("position < ?", (before,))]
        choices = {"state": wanted.states, "final_status": wanted.final_statuses, "type": wanted.types}
        for column, values in (choices | {"user": wanted.users}).items():
            if values:
                tests.append((f"{column} IN ({_marks(values)})", tuple(map(str, values))))
        for column, values in ("tags", wanted.tags), ("nodes", (wanted.node,) if wanted.node is not None else ()):
            if values:
                tests.append((f"EXISTS (SELECT 1 FROM json_each({column}) WHERE value IN ({_marks(values)}))", values))
        if wanted.queues:
            tests.append((" OR ".join(["instr(queue || '.', ? || '.') = 1"] * len(wanted.queues)), wanted.queues))
        if wanted.search is not None:
            tests.append(("instr(name, ?) OR instr(id, ?)", (wanted.search, wanted.search)))
        if wanted.since is not None:
            tests.append(("finish_time >= ?", (wanted.since,)))
        if wanted.until is not None:
            tests.append(("start_time <= ?", (wanted.until,)))
        where = " AND ".join(f"({test})" for test, _ in tests) + " ORDER BY position DESC LIMIT ?"
        return self._select(Application, "applications", where, *(v for _, values in tests for v in values), limit)

    def container(self, container_id: str) -> Container | None:
        return next(iter(self._select(Container, "containers", "id = ?", container_id)), None)

    def containers(self, application_id: str, changed_after: int) -> list[Container]:
        if changed_after >= self.position:
            return []
        return self._select(
            Container, "containers", "application_id = ? AND changed > ?", application_id, changed_after
        )

    def reservation(self, reservation_id: str) -> Reservation | None:
        return next(iter(self._select(Reservation, "reservations", "id = ?", reservation_id)), None)

    def reservations(self) -> list[Reservation]:
        return self._select(Reservation, "reservations", "1")

    def close(self) -> None:
        self._db.close()

    def _select(self, kind: type[T], table: str, where: str, *values: object) -> list[T]:
        rows = self._db.execute(f"SELECT record FROM {table} WHERE changed <= ? AND {where}", (self.position, *values))
        return [from_json(record, kind) for (record,) in rows.fetchall()]
