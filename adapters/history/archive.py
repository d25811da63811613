"""The SQLite archive of finished applications, containers and reservations.

A finished record never changes, so one file can answer for any past position. A query ignores the rows that
ended later.

Some decisions depend on a record being absent. For example, a submission runs only if its request id is not found.
One corrupt byte in a SQLite index could hide a record, so each key has two indexes, and a lookup checks that
they agree.
"""

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple, TypeVar

from clew.adapters.api_contract.history import UsageKey
from clew.adapters.history.database import CacheError, Database, Row, placeholders
from clew.adapters.history.record_packing import pack, unpack
from clew.adapters.history.stamps import CacheStamp
from clew.adapters.serialization import to_json
from clew.core.applications.lifecycle import FinalStatus
from clew.core.applications.state import Application
from clew.core.containers.state import Container
from clew.core.queries.usage import charge_intervals, cpu_rate, peak_memory_mb
from clew.core.reservations.state import Reservation
from clew.core.resources import Resource
from clew.core.results.state import ResultsUpdate
from clew.core.state.application_filter import ApplicationFilter, ApplicationOrder, ApplicationSort, SortKey
from clew.core.state.finished import FinishedRecord
from clew.core.values.units import FOREVER

T = TypeVar("T", Application, Container, Reservation, ResultsUpdate)
Condition = tuple[str, Sequence[object]]
"""A SQL expression, and the values for its placeholders."""

_NUMBER = "CAST(substr(id, length(rtrim(id, '0123456789')) + 1) AS INTEGER)"
TABLES = f"""
CREATE TABLE IF NOT EXISTS applications (
    position INTEGER PRIMARY KEY, id TEXT, changed INTEGER, user TEXT, request_id TEXT, state TEXT,
    final_status TEXT, type TEXT, queue TEXT, name TEXT, tags TEXT, nodes TEXT, start_time INTEGER,
    finish_time INTEGER, wait_ms INTEGER, audience TEXT, record BLOB, checksum INTEGER
);
CREATE INDEX IF NOT EXISTS applications_by_id ON applications (id);
CREATE INDEX IF NOT EXISTS applications_by_id_again ON applications (id);
CREATE INDEX IF NOT EXISTS applications_by_request ON applications (user, request_id) WHERE request_id IS NOT NULL;
CREATE INDEX IF NOT EXISTS applications_by_request_again ON applications (user, request_id)
    WHERE request_id IS NOT NULL;
CREATE INDEX IF NOT EXISTS applications_by_user ON applications (user);
CREATE INDEX IF NOT EXISTS applications_by_name ON applications (name, user);
CREATE INDEX IF NOT EXISTS applications_by_number ON applications ({_NUMBER});
CREATE INDEX IF NOT EXISTS applications_by_end ON applications (finish_time);
CREATE INDEX IF NOT EXISTS applications_by_wait ON applications (wait_ms, -position);
CREATE TABLE IF NOT EXISTS containers (
    position INTEGER PRIMARY KEY, id TEXT, changed INTEGER, application_id TEXT, number INTEGER, task INTEGER,
    record BLOB, checksum INTEGER
);
CREATE INDEX IF NOT EXISTS containers_by_id ON containers (id);
CREATE INDEX IF NOT EXISTS containers_by_id_again ON containers (id);
CREATE INDEX IF NOT EXISTS containers_by_change ON containers (application_id, changed);
CREATE INDEX IF NOT EXISTS containers_by_number ON containers (application_id, number);
CREATE INDEX IF NOT EXISTS containers_by_task ON containers (application_id, task) WHERE task IS NOT NULL;
CREATE TABLE IF NOT EXISTS charges (
    until INTEGER, changed INTEGER, since INTEGER, user TEXT, queue TEXT, app TEXT, resource BLOB, cpu_rate REAL,
    peak_mb INTEGER, checksum INTEGER, PRIMARY KEY (until, changed)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS reservations (changed INTEGER, id TEXT, record BLOB, checksum INTEGER);
CREATE INDEX IF NOT EXISTS reservations_by_id ON reservations (id);
CREATE INDEX IF NOT EXISTS reservations_by_id_again ON reservations (id);
CREATE TABLE IF NOT EXISTS updates (changed INTEGER, id TEXT, record BLOB, checksum INTEGER);
CREATE INDEX IF NOT EXISTS updates_by_id ON updates (id, changed);
CREATE INDEX IF NOT EXISTS updates_by_id_again ON updates (id, changed);
"""
_CHARGE_IS_INTACT = "checksum IS checksum_of(until, changed, since, user, queue, app, resource, cpu_rate, peak_mb)"
_ROWS_PER_READ = 100
_FIRST_POSITION_SINCE = "SELECT min(+position) FROM applications INDEXED BY applications_by_end WHERE finish_time >= ?"
_SORT_COLUMNS = {
    ApplicationOrder.SUBMITTED: ("position",),
    ApplicationOrder.WAIT: ("wait_ms", "-position"),
    ApplicationOrder.FINISHED: ("finish_time", "position"),
}
"""The parts of `ApplicationSort.key`, as SQL."""
_STEPS_PER_TIMEOUT_CHECK = 2_000
_resource_json = lru_cache(maxsize=1024)(to_json)


class HeldTime(NamedTuple):
    """How long containers of one size were held, in one row of a usage report. The names are those of any one."""

    user: str
    queue: str
    application_id: str
    resource: Resource
    milliseconds: int
    """How long the resource was held."""
    cpu_ms: float | None
    """Null if these containers' CPU time was not measured."""
    peak_mb_ms: float | None
    """Each one's peak memory, times how long it was held. Null if that was not measured."""


class LongSearchError(Exception):
    """A search took longer than the archive's `search_timeout`."""


def rows_of(records: Iterable[FinishedRecord], owners: Mapping[str, str]) -> dict[str, list[Row]]:
    """The rows for the records, by table. `owners` maps each container's application id to its user."""
    rows: dict[str, list[Row]] = {
        "applications": [],
        "containers": [],
        "charges": [],
        "reservations": [],
        "updates": [],
    }
    for record in records:
        if isinstance(record, Container):
            app = record.application_id
            keys = record.position, record.id, record.changed, app, record.number, record.task
            rows["containers"].append((*keys, pack(record)))
            for queue, resource, since, until in charge_intervals(record, record.finish_time):
                held = until, record.changed, since, owners[app], queue, app, _resource_json(resource)
                rows["charges"].append((*held, cpu_rate(record), peak_memory_mb(record, resource)))
        elif isinstance(record, Reservation):
            rows["reservations"].append((record.changed, record.id, pack(record)))
        elif isinstance(record, ResultsUpdate):
            rows["updates"].append((record.changed, record.id, pack(record)))
        else:
            rows["applications"].append(_application_row(record))
    return rows


def _application_row(app: Application) -> Row:
    spec = app.spec
    tags, nodes = to_json([tag.lower() for tag in spec.tags]).decode(), to_json(list(app.nodes)).decode()
    audience = to_json([app.user, app.queue, spec.view_acl]).decode()
    return (
        *(app.position, app.id, app.changed, app.user, app.request_id, app.state.value, app.final_status.value),
        *(spec.application_type.lower(), app.queue, app.name.lower(), tags, nodes, app.start_time, app.finish_time),
        *(app.wait_ms(app.finish_time), audience, pack(app)),
    )


def _all_of(conditions: list[Condition]) -> Condition:
    return " AND ".join(f"({sql})" for sql, _ in conditions), [value for _, values in conditions for value in values]


class SqliteArchive:
    """The records that had ended by `position`. One thread may query while another adds."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.position = 0
        self.search_timeout: float | None = None
        """In seconds. A longer search for applications raises `LongSearchError`."""

    def add(self, records: list[FinishedRecord], owners: Mapping[str, str], stamp: CacheStamp) -> None:
        """Store the records that ended between `position` and the stamp, unless another process already has."""
        with self.database.transaction_to(stamp) as reached:
            self._require_complete(reached)
            for table, rows in rows_of((each for each in records if each.changed > reached), owners).items():
                # Every row is new, so a conflict means that a stored key is corrupt.
                self.database.insert(table, rows, on_conflict="ABORT")

    def charges(self, by: Sequence[UsageKey], since: int, until: int, *, apart: bool) -> Iterator[HeldTime]:
        """The usage in the window, summed by the keys, the containers' size, and what was measured of them.

        By tag, applications are summed together only if all their tags are the same. With `apart`, they are summed
        together only if the same users may view them.
        """
        # An application that is still live has no row, and is summed alone.
        same = "coalesce((SELECT {} FROM applications a WHERE a.id = app AND a.changed <= ?3), app)".format
        groups = [same("tags") if key is UsageKey.TAG else key for key in by] + ([same("audience")] if apart else [])
        length = "(min(until, ?2) - max(since, ?1))"
        rows = self.database.scan(
            f"""SELECT min(user), min(queue), min(app), resource,
                sum({length}), sum(cpu_rate * {length}), sum(1.0 * peak_mb * {length}), min({_CHARGE_IS_INTACT})
            FROM charges WHERE until > ?1 AND since < ?2 AND changed <= ?3
            GROUP BY {", ".join(groups)}, resource, cpu_rate IS NULL, peak_mb IS NULL""",
            *(since, until, self.position),
        )
        sizes: dict[bytes, Resource] = {}
        for user, queue, application_id, size, milliseconds, cpu_ms, peak_mb_ms, intact in rows:
            self.database.require_intact(intact, "a row fails its checksum")
            if size not in sizes:
                sizes[size] = Resource.of(json.loads(size))
            yield HeldTime(user, queue, application_id, sizes[size], milliseconds, cpu_ms, peak_mb_ms)

    def application(self, application_id: str) -> Application | None:
        return self._look_up(Application, "applications", "id", "id = ?1", application_id)

    def find_by_request_id(self, user: str, request_id: str) -> Application | None:
        return self._look_up(Application, "applications", "request", "user = ?1 AND request_id = ?2", user, request_id)

    def outcomes(self, application_ids: Sequence[str]) -> dict[str, FinalStatus]:
        """The records are not read, so neither are their checksums. A damaged status is no longer a valid one."""
        index = "SELECT rowid FROM applications INDEXED BY applications_by_id"
        rows = self.database.rows(
            f"""SELECT value, ({index} WHERE id = value) IS ({index}_again WHERE id = value),
            (SELECT final_status FROM applications WHERE id = value AND changed <= ?2), (SELECT position FROM stamp)
            FROM json_each(?1)""",
            *(json.dumps(list(application_ids)), self.position),
        )
        self.database.require_intact(all(row[1] for row in rows), "two indexes of its applications disagree")
        for *_, reached in rows[:1]:
            self._require_complete(reached)
        with self.database.translating_errors():
            return {each: FinalStatus(status) for each, _, status, _ in rows if status is not None}

    def applications(
        self, wanted: ApplicationFilter, sort: ApplicationSort, after: SortKey | None, limit: int
    ) -> list[Application]:
        columns, conditions = _SORT_COLUMNS[sort.order], self._conditions(wanted, sort.order)
        if after:
            cursor = [part if sort.reverse else -part for part in after[: len(columns)]]
            beyond = ">" if sort.reverse else "<"
            conditions.append((f"({', '.join(columns)}) {beyond} ({placeholders(cursor)})", cursor))
        where, values = _all_of(conditions)
        order = ", ".join(f"{column} {'ASC' if sort.reverse else 'DESC'}" for column in columns)
        with self._with_timeout():
            return self._select(Application, "applications", f"{where} ORDER BY {order} LIMIT ?", *values, limit)

    def count_applications(self, wanted: ApplicationFilter, limit: int) -> int:
        where, values = _all_of(self._conditions(wanted, ApplicationOrder.SUBMITTED))
        query = f"SELECT count(*) FROM (SELECT 1 FROM applications WHERE {where} LIMIT ?)"
        with self._with_timeout():
            [(count,)] = self.database.rows(query, *values, limit)
        return int(count)

    def container(self, container_id: str) -> Container | None:
        return self._look_up(Container, "containers", "id", "id = ?1", container_id)

    def changed_containers(self, application_id: str, after: int, until: int) -> Iterator[Container]:
        where = """application_id = ?1 AND changed BETWEEN ?2 AND ?3 AND (changed > ?2 OR position > ?4)
            ORDER BY changed, position LIMIT ?5"""
        changed, position = after, FOREVER
        while after < until:
            page = self._select(
                Container, "containers", where, application_id, changed, until, position, _ROWS_PER_READ
            )
            yield from page
            if len(page) < _ROWS_PER_READ:
                return
            changed, position = page[-1].changed, page[-1].position

    def numbered_containers(self, application_id: str, numbers: Sequence[int]) -> list[Container]:
        where = f"application_id = ? AND number IN ({placeholders(numbers)})"
        found = self._select(Container, "containers", where, application_id, *numbers)
        self.database.require_intact(len(found) == len(numbers), f"it lacks containers of {application_id}")
        return found

    def task_containers(self, application_id: str, tasks: Sequence[int], until: int) -> list[Container]:
        where = f"""position IN (SELECT max(position) FROM containers INDEXED BY containers_by_task
            WHERE application_id = ? AND task IN ({placeholders(tasks)}) AND changed <= ? GROUP BY task)"""
        return self._select(Container, "containers", where, application_id, *tasks, until)

    def tries_of_task(self, application_id: str, task: int) -> list[Container]:
        where = """position IN (SELECT position FROM containers INDEXED BY containers_by_task
            WHERE application_id = ? AND task = ? AND changed <= ?) ORDER BY position"""
        return self._select(Container, "containers", where, application_id, task, self.position)

    def reservation(self, reservation_id: str) -> Reservation | None:
        return self._look_up(Reservation, "reservations", "id", "id = ?1", reservation_id)

    def reservations(self, until: int) -> Iterator[Reservation]:
        [(last,)] = self.database.rows("SELECT coalesce(max(rowid), 0) FROM reservations")
        for newest in range(last, 0, -_ROWS_PER_READ):
            where = "changed <= ? AND rowid BETWEEN ? AND ? ORDER BY rowid DESC"
            yield from self._select(Reservation, "reservations", where, until, newest - _ROWS_PER_READ + 1, newest)

    def update(self, subject: str) -> ResultsUpdate | None:
        latest = "id = ?1 AND changed <= ?2 ORDER BY changed DESC LIMIT 1"
        return self._look_up(ResultsUpdate, "updates", "id", latest, subject, self.position)

    def _conditions(self, wanted: ApplicationFilter, order: ApplicationOrder) -> list[Condition]:
        """`ApplicationFilter.matches`, as SQL."""
        conditions: list[Condition] = [("changed <= ?", [self.position])]
        if order is ApplicationOrder.SUBMITTED:
            # These follow from the other conditions, and bound the scan. For another order, they would make SQLite
            # prefer the primary key to that order's index.
            conditions.append(("position <= ?", [self.position]))
            if wanted.since is not None:
                conditions.append((f"position >= ({_FIRST_POSITION_SINCE})", [wanted.since]))
        choices = {"state": wanted.states, "final_status": wanted.final_statuses, "type": wanted.types}
        for column, values in (choices | {"user": wanted.users}).items():
            if values:
                conditions.append((f"{column} IN ({placeholders(values)})", list(map(str, values))))
        for column, values in ("tags", wanted.tags), ("nodes", (wanted.node,) if wanted.node is not None else ()):
            if values:
                any_of = f"EXISTS (SELECT 1 FROM json_each({column}) WHERE value IN ({placeholders(values)}))"
                conditions.append((any_of, values))
        if wanted.queues:
            conditions.append((" OR ".join(["instr(queue || '.', ? || '.') = 1"] * len(wanted.queues)), wanted.queues))
        if wanted.search is not None:
            conditions.append(("instr(name, ?) OR instr(id, ?)", [wanted.search, wanted.search]))
        if wanted.since is not None:
            conditions.append(("finish_time >= ?", [wanted.since]))
        if wanted.until is not None:
            conditions.append(("start_time <= ?", [wanted.until]))
        if wanted.name is not None:
            conditions.append(("name = ?", [wanted.name]))
        if wanted.number is not None:
            conditions.append((f"{_NUMBER} = ?", [wanted.number]))
        return conditions

    def _look_up(self, kind: type[T], table: str, key: str, where: str, *values: object) -> T | None:
        index = f"SELECT rowid FROM {table} INDEXED BY {table}_by_{key}"
        [(rowid, again, reached)] = self.database.rows(
            f"SELECT ({index} WHERE {where}), ({index}_again WHERE {where}), (SELECT position FROM stamp)", *values
        )
        self.database.require_intact(rowid == again, f"two indexes of its {table} disagree")
        self._require_complete(reached)
        if rowid is None:
            return None
        found = self._select(kind, table, "rowid = ?", rowid)
        self.database.require_intact(found, f"it lacks one of its {table}")
        return found[0] if found[0].changed <= self.position else None

    def _require_complete(self, reached: object) -> None:
        self.database.require_intact(
            isinstance(reached, int) and reached >= self.position, "it has lost its newest rows"
        )

    def _select(self, kind: type[T], table: str, where: str, *values: object) -> list[T]:
        rows = self.database.select(table, where, *values)
        with self.database.translating_errors():
            return [unpack(row[-1], kind) for row in rows]

    @contextmanager
    def _with_timeout(self) -> Iterator[None]:
        deadline, reader = time.monotonic() + (self.search_timeout or float("inf")), self.database.reader
        reader.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_PER_TIMEOUT_CHECK)
        try:
            yield
        except CacheError as error:
            if time.monotonic() > deadline:
                raise LongSearchError from error
            raise
        finally:
            reader.set_progress_handler(None, 0)
