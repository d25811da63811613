"""Looks up the ids that sentences mention, so that a page can show names, owners and tasks in their place."""

from contextlib import suppress

from msgspec import Struct

from clew.core import ids
from clew.core.applications.reports import ApplicationReport, GetApplication
from clew.core.containers.reports import ContainerReport, GetContainer
from clew.core.errors import AccessDeniedError, InvalidRequestError, NotFoundError
from clew.core.queries.base import LongQuery, QueryContext
from clew.core.reservations.reports import may_see
from clew.core.values.steps import Steps


class ReservationName(Struct, frozen=True):
    name: str
    user: str


class Names(Struct, frozen=True):
    """By id. An id is left out if it is unknown, or if the caller may not see what it names."""

    applications: dict[str, ApplicationReport] = {}
    containers: dict[str, ContainerReport] = {}
    reservations: dict[str, ReservationName] = {}


class GetNames(LongQuery[Names], frozen=True):
    """What some application, attempt, container and reservation ids stand for, with each one's application."""

    subjects: tuple[str, ...]

    def steps(self, view: QueryContext) -> Steps[Names]:
        names = Names()
        for subject in self.subjects:
            # The ids come from free text, such as diagnostics, so any of them may be wrong.
            with suppress(NotFoundError, AccessDeniedError, InvalidRequestError):
                _look_up(view, subject, names)
            yield
        return names


def _look_up(view: QueryContext, subject: str, names: Names) -> None:
    application_id = ids.application_of(subject)
    if application_id is None:
        reservation = view.cluster.reservation(subject)
        if may_see(view, reservation):
            names.reservations[subject] = ReservationName(reservation.definition.name, reservation.user)
        return
    if application_id not in names.applications:
        names.applications[application_id] = GetApplication(application_id).answer(view)
    if subject.startswith("container_"):
        names.containers[subject] = GetContainer(subject).answer(view)
