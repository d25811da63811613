"""How errors cross HTTP: as a status code, the name of the error's class, and its message."""

from msgspec import Struct

from clew.core import errors
from clew.core.errors import ClewError
from clew.core.reservations.validation import InvalidReservationError, UnknownReservationError

_CLASSES: dict[str, type[ClewError]] = {
    each.__name__: each
    for each in (*vars(errors).values(), InvalidReservationError, UnknownReservationError)
    if isinstance(each, type) and issubclass(each, ClewError)
}
_STATUSES: list[tuple[type[ClewError], int]] = [
    (errors.NotLeaderError, 307),
    (errors.NotFoundError, 404),
    (errors.InvalidRequestError, 400),
    (errors.AuthenticationError, 401),
    (errors.AccessDeniedError, 403),
    (errors.ConflictError, 409),
    (errors.UnavailableError, 503),
]


class Refusal(Struct, frozen=True):
    """The body of every error response."""

    error: str
    message: str

    @staticmethod
    def of(error: ClewError) -> "Refusal":
        name = next(each.__name__ for each in type(error).__mro__ if each.__name__ in _CLASSES)
        return Refusal(name, str(error).encode(errors="replace").decode())

    def as_error(self) -> ClewError:
        return _CLASSES.get(self.error, ClewError)(self.message)


def status_of(error: ClewError) -> int:
    return next((status for kind, status in _STATUSES if isinstance(error, kind)), 500)
