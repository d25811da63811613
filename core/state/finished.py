"""Applications, containers and reservations that have ended.

They never change again, so they can leave memory as soon as the archive holds them. What later becomes of their results
is kept beside them, in records of its own.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Protocol

from clew.core.applications.lifecycle import FinalStatus
from clew.core.applications.state import Application
from clew.core.containers.state import Container
from clew.core.reservations.state import Reservation
from clew.core.results.state import ResultsUpdate
from clew.core.state.application_filter import ApplicationFilter, ApplicationSort, SortKey

FinishedRecord = Application | Container | Reservation | ResultsUpdate

_PAGE_SIZE = 100


class Archive(Protocol):
    """Finished work on disk. The history adapter implements it."""

    position: int
    """The archive holds everything that had ended by this position in the log."""

    def application(self, application_id: str) -> Application | None: ...

    def find_by_request_id(self, user: str, request_id: str) -> Application | None: ...

    def outcomes(self, application_ids: Sequence[str]) -> dict[str, FinalStatus]:
        """The final status of each of these applications that is here. It is quick however large they are."""

    def applications(
        self, wanted: ApplicationFilter, sort: ApplicationSort, after: SortKey | None, limit: int
    ) -> list[Application]:
        """The first `limit` applications that match, in sorted order, among those whose sort key is after `after`."""

    def count_applications(self, wanted: ApplicationFilter, limit: int) -> int:
        """How many applications match, up to the limit."""

    def container(self, container_id: str) -> Container | None: ...

    def changed_containers(self, application_id: str, after: int, until: int) -> Iterator[Container]:
        """The application's containers that ended between two positions, in the order in which they ended."""

    def numbered_containers(self, application_id: str, numbers: Sequence[int]) -> list[Container]:
        """The application's containers that have these numbers. All of them must be in the archive."""

    def task_containers(self, application_id: str, tasks: Sequence[int], until: int) -> list[Container]:
        """For each of these tasks, the last of its containers that had ended by the position, if any had."""

    def tries_of_task(self, application_id: str, task: int) -> list[Container]:
        """All the containers of one task, oldest first."""

    def reservation(self, reservation_id: str) -> Reservation | None: ...

    def reservations(self, until: int) -> Iterator[Reservation]:
        """The reservations that had left their plans by the position, the last to leave first."""

    def update(self, subject: str) -> ResultsUpdate | None:
        """The latest for this container or application."""


class FinishedStore:
    """Finished work: recent records in memory, and older ones in the archive, if there is one.

    Its iterators read the archive a page at a time, and stay valid while the state changes.
    """

    def __init__(self, archive: Archive | None = None) -> None:
        self.archive = archive
        self.unarchived: list[FinishedRecord] = []
        """In the order in which they ended. The archive's writer stores these, and then calls `forget`."""
        self._applications: dict[str, Application] = {}
        self._requests: dict[tuple[str, str | None], Application] = {}
        self._containers: dict[str, dict[str, Container]] = {}
        self._reservations: dict[str, Reservation] = {}
        self._updates: dict[str, ResultsUpdate] = {}

    def keep_application(self, app: Application) -> None:
        self._applications[app.id] = self._requests[app.user, app.request_id] = app
        self.unarchived.append(app)

    def keep_container(self, container: Container) -> None:
        self._containers.setdefault(container.application_id, {})[container.id] = container
        self.unarchived.append(container)

    def keep_reservation(self, reservation: Reservation) -> None:
        self._reservations[reservation.id] = reservation
        self.unarchived.append(reservation)

    def keep_update(self, update: ResultsUpdate) -> None:
        self._updates[update.id] = update
        self.unarchived.append(update)

    def forget(self, archived: Iterable[FinishedRecord]) -> None:
        """Drop records from memory, now that the archive holds them."""
        for record in archived:
            if isinstance(record, Container):
                siblings = self._containers[record.application_id]
                del siblings[record.id]
                if not siblings:
                    del self._containers[record.application_id]
            elif isinstance(record, Application):
                del self._applications[record.id]
                self._requests.pop((record.user, record.request_id), None)
            elif isinstance(record, Reservation):
                del self._reservations[record.id]
            elif self._updates[record.id] is record:
                del self._updates[record.id]

    def application(self, application_id: str) -> Application | None:
        found = self._applications.get(application_id)
        return found or (self.archive.application(application_id) if self.archive else None)

    def find_by_request_id(self, user: str, request_id: str) -> Application | None:
        found = self._requests.get((user, request_id))
        return found or (self.archive.find_by_request_id(user, request_id) if self.archive else None)

    def outcomes(self, application_ids: Sequence[str]) -> dict[str, FinalStatus]:
        """The final status of each of these applications that is here."""
        found = {each: self._applications[each].final_status for each in application_ids if each in self._applications}
        older = [each for each in application_ids if each not in found]
        return found | self.archive.outcomes(older) if older and self.archive else found

    def recent_applications(self) -> list[Application]:
        """The finished applications that the archive does not hold yet, in no order."""
        return list(self._applications.values())

    def archived_applications(
        self, wanted: ApplicationFilter, sort: ApplicationSort, after: SortKey | None, limit: int
    ) -> Iterator[Application]:
        """The first `limit` applications that match, in sorted order, among those whose sort key is after `after`."""
        while self.archive and (size := min(limit, _PAGE_SIZE)):
            yield from (page := self.archive.applications(wanted, sort, after, size))
            if len(page) < size:
                return
            after, limit = sort.key(page[-1]), limit - size

    def count_archived_applications(self, wanted: ApplicationFilter, limit: int) -> int:
        return self.archive.count_applications(wanted, limit) if self.archive else 0

    def container(self, application_id: str, container_id: str) -> Container | None:
        found = self._containers.get(application_id, {}).get(container_id)
        return found or (self.archive.container(container_id) if self.archive else None)

    def containers(self, application_id: str, changed_after: int = 0) -> Iterator[Container]:
        """The application's containers that have ended since the position, in the order in which they ended."""
        recent = [each for each in self._containers.get(application_id, {}).values() if each.changed > changed_after]
        archive = self.archive
        older = archive.changed_containers(application_id, changed_after, archive.position) if archive else ()
        return chain(older, recent)

    def container_page(self, app: Application, numbers: range) -> Iterator[Container]:
        """The application's live and finished containers that have these numbers, in order. No others are read."""
        live = list(app.containers.values())
        first, end = (bisect_left(live, number, key=attrgetter("number")) for number in (numbers.start, numbers.stop))
        loaded = {each.number: each for each in (*live[first:end], *self._containers.get(app.id, {}).values())}
        for start in range(0, len(numbers), _PAGE_SIZE):
            some = numbers[start : start + _PAGE_SIZE]
            if self.archive and (archived := [number for number in some if number not in loaded]):
                loaded |= {each.number: each for each in self.archive.numbered_containers(app.id, archived)}
            yield from (loaded.pop(number) for number in some if number in loaded)

    def task_containers(self, app: Application) -> Callable[[Sequence[int]], dict[int | None, Container]]:
        """A function that gives the last container, as of now, of each of a few tasks that have had one."""
        loaded = {each.task: each for each in (*self._containers.get(app.id, {}).values(), *app.containers.values())}
        archive, until = self.archive, self.archive.position if self.archive else 0

        def last_of(tasks: Sequence[int]) -> dict[int | None, Container]:
            older = [task for task in tasks if task not in loaded]
            archived = archive.task_containers(app.id, older, until) if archive and older else []
            return {each.task: each for each in (*archived, *(loaded[task] for task in tasks if task in loaded))}

        return last_of

    def tries_of_task(self, app: Application, task: int) -> list[Container]:
        """The live and finished containers of one task, oldest first."""
        archived = self.archive.tries_of_task(app.id, task) if self.archive else []
        loaded = *self._containers.get(app.id, {}).values(), *app.containers.values()
        return archived + [each for each in loaded if each.task == task]

    def update(self, subject: str) -> ResultsUpdate | None:
        """The latest change to the results of a container or an application, since it finished."""
        return self._updates.get(subject) or (self.archive.update(subject) if self.archive else None)

    def reservation(self, reservation_id: str) -> Reservation | None:
        found = self._reservations.get(reservation_id)
        return found or (self.archive.reservation(reservation_id) if self.archive else None)

    def reservations(self) -> Iterator[Reservation]:
        """The last to leave its plan comes first."""
        older = self.archive.reservations(self.archive.position) if self.archive else ()
        return chain(list(reversed(self._reservations.values())), older)
