"""Every error that Clew raises on purpose. A message is a sentence that names the cause and the fix."""

from collections.abc import Iterable


class ClewError(Exception):
    """The base of all Clew's errors."""


class InvalidRequestError(ClewError, ValueError):
    """The request is malformed, or exceeds a limit."""


class QueueFileError(InvalidRequestError):
    """A queue configuration cannot be used."""


class ConflictError(ClewError):
    """The request is well formed, but the present state does not allow it."""


class AuthenticationError(ClewError):
    """The caller did not prove who they are."""


class AccessDeniedError(ClewError):
    """The caller is known, and may not do this."""


class NotFoundError(ClewError):
    """The thing named does not exist."""


class ApplicationNotFoundError(NotFoundError):
    """No application ever had this id."""


class AttemptNotFoundError(NotFoundError):
    """No attempt has this id, or it has ended and the call needs a live one."""


class ContainerNotFoundError(NotFoundError):
    """No container ever had this id."""


class NodeNotFoundError(NotFoundError):
    """No node has this name, or it must register again."""


class QueueNotFoundError(NotFoundError):
    """No queue has this name."""


class ReservationNotFoundError(NotFoundError):
    """No reservation has this id."""


class ScheduleNotFoundError(NotFoundError):
    """No schedule has this name."""


class PlanningError(ConflictError):
    """A reservation does not fit in its queue's plan."""


class PlanningQuotaError(PlanningError):
    """A reservation would exceed its user's quota in the plan."""


class OverCommitError(PlanningError):
    """A reservation would exceed the plan's capacity."""


class UpgradeRequiredError(ConflictError):
    """The request needs a newer server or agent, or a higher format level."""


class UnavailableError(ClewError):
    """The cluster cannot answer now. Trying again is safe."""


class NotLeaderError(UnavailableError):
    """This server is a standby, and only the leader can do this."""

    def __init__(self, message: str, leader: str = "") -> None:
        super().__init__(message)
        self.leader = leader


class OverloadedError(UnavailableError):
    """The leader is overloaded. Try again after a pause."""


class ResultsUnavailableError(UnavailableError):
    """The agent or the store that has a container's output or files is down. A client with a `patience` retries."""


class WaitTimeoutError(ClewError, TimeoutError):
    """A wait timed out."""


class TaskFailedError(ClewError):
    """A function that was run as a job gave no result, and raised no error that could be passed on."""


class LogError(ClewError):
    """The log cannot be used."""


class LogUnavailableError(LogError, UnavailableError):
    """The log cannot be reached or written for now. An append that raises this may still have happened."""


class FencedError(LogError):
    """A newer writer has taken over the log."""


class DamagedLogError(LogError):
    """The log holds something that cannot be trusted: a gap, a bad checksum or an unknown schema."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return ' Did you mean "x"?' if one of `choices` is close to `word`, and otherwise an empty string."""
    from difflib import get_close_matches

    close = get_close_matches(word, list(choices), n=1)
    return f' Did you mean "{close[0]}"?' if close else ""
