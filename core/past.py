"""Work that is over. Nothing here changes again, so it can leave memory as soon as an archive holds it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol

from clew.core.applications.filters import ApplicationFilter
from clew.core.applications.state import Application
from clew.core.containers.state import Container
from clew.core.reservations.state import Reservation

Record = Application | Container | Reservation


class Archive(Protocol):
    def application(self, application_id: str) -> Application | None: ...

    def submitted_as(self, user: str, request_id: str) -> Application | None: ...

    def applications(self, wanted: ApplicationFilter, before: int, limit: int) -> list[Application]:
        """The newest that match, among those submitted before the position."""

    def container(self, container_id: str) -> Container | None: ...

    def containers(self, application_id: str, changed_after: int) -> list[Container]: ...

    def container_positions(self, application_id: str) -> list[int]: ...

    def containers_at(self, positions: Sequence[int]) -> list[Container]: ...

    def reservation(self, reservation_id: str) -> Reservation | None: ...

    def reservations(self) -> list[Reservation]: ...


class Past:
    """The recent past in memory, in front of the archive, if there is one."""

    def __init__(self, archive: Archive | None = None) -> None:
        self.archive = archive
        self.unarchived: list[Record] = []
        """In the order of their ending. Whoever writes the archive takes them from here, and then calls `forget`."""
        self._applications: dict[str, Application] = {}
        self._requests: dict[tuple[str, str | None], Application] = {}
        self._containers: dict[str, dict[str, Container]] = {}
        self._reservations: dict[str, Reservation] = {}

    def keep_application(self, app: Application) -> None:
        self._applications[app.id] = self._requests[app.user, app.request_id] = app
        self.unarchived.append(app)

    def keep_container(self, container: Container) -> None:
        self._containers.setdefault(container.application_id, {})[container.id] = container
        self.unarchived.append(container)

    def keep_reservation(self, reservation: Reservation) -> None:
        self._reservations[reservation.id] = reservation
        self.unarchived.append(reservation)

    def forget(self, archived: Iterable[Record]) -> None:
        for record in archived:
            if isinstance(record, Container):
                siblings = self._containers[record.application_id]
                del siblings[record.id]
                if not siblings:
                    del self._containers[record.application_id]
            elif isinstance(record, Application):
                del self._applications[record.id]
                self._requests.pop((record.user, record.request_id), None)
            else:
                del self._reservations[record.id]

    def application(self, application_id: str) -> Application | None:
        found = self._applications.get(application_id)
        return found or (self.archive.application(application_id) if self.archive else None)

    def submitted_as(self, user: str, request_id: str) -> Application | None:
        found = self._requests.get((user, request_id))
        return found or (self.archive.submitted_as(user, request_id) if self.archive else None)

    def applications(self, wanted: ApplicationFilter, before: int, limit: int) -> list[Application]:
        """At least the newest `limit` that match, in no order."""
        older = self.archive.applications(wanted, before, limit) if self.archive else []
        recent = [app for app in self._applications.values() if app.position < before and wanted.matches(app)]
        return recent + [app for app in older if app.id not in self._applications]

    def container(self, application_id: str, container_id: str) -> Container | None:
        found = self._containers.get(application_id, {}).get(container_id)
        return found or (self.archive.container(container_id) if self.archive else None)

    def containers(self, application_id: str, changed_after: int = 0) -> list[Container]:
        recent = self._containers.get(application_id, {})
        older = self.archive.containers(application_id, changed_after) if self.archive else []
        return [c for c in older if c.id not in recent] + [c for c in recent.values() if c.changed > changed_after]

    def container_page(self, app: Application, page: slice) -> list[Container]:
        """Part of all its containers, live ones too, in the order of their grants. No others are read."""
        at_hand = {c.position: c for c in (*app.containers.values(), *self._containers.get(app.id, {}).values())}
        positions = sorted({*at_hand, *(self.archive.container_positions(app.id) if self.archive else ())})[page]
        if self.archive:
            at_hand |= {c.position: c for c in self.archive.containers_at([p for p in positions if p not in at_hand])}
        return [at_hand[position] for position in positions]

    def reservation(self, reservation_id: str) -> Reservation | None:
        found = self._reservations.get(reservation_id)
        return found or (self.archive.reservation(reservation_id) if self.archive else None)

    def reservations(self) -> list[Reservation]:
        older = self.archive.reservations() if self.archive else []
        return [r for r in older if r.id not in self._reservations] + list(self._reservations.values())
