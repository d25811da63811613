"""The limits that a queue sets on each application: its priority, its time limit and its kill grace.

A priority above the maximum is lowered, as in YARN. A time limit or a grace above the maximum is refused, since a job
that got less than it asked for would be killed with its work unsaved.
"""

from clew.core.applications.spec import ApplicationSpec
from clew.core.applications.state import Application
from clew.core.errors import ConflictError, InvalidRequestError
from clew.core.queues.state import Queue
from clew.core.values.units import FOREVER, format_duration


def allowed_priority(queue: Queue, asked: int | None) -> int:
    settings = queue.settings
    priority = (settings.default_priority or 0) if asked is None else asked
    return priority if settings.max_priority is None else min(priority, settings.max_priority)


def require_allowed_times(queue: Queue, spec: ApplicationSpec) -> None:
    if refusal := _too_much_time(queue, spec):
        raise InvalidRequestError(f"{refusal} Ask for less, or choose another queue.")


def _too_much_time(queue: Queue, spec: ApplicationSpec) -> str | None:
    for what, asked, most in (
        ("a time limit", spec.time_limit_ms, queue.settings.max_time_limit_ms),
        ("a kill grace", spec.kill_grace_ms, queue.max_kill_grace_ms),
    ):
        if asked is not None and most is not None and asked > most:
            return (
                f"{queue.path} allows {what} of {format_duration(most)} at most, "
                f"and the job asks for {format_duration(asked)}."
            )
    return None


def default_time_limit(queue: Queue) -> int | None:
    """The time limit of an application that gives none."""
    limit = min(queue.settings.default_time_limit_ms or FOREVER, queue.settings.max_time_limit_ms or FOREVER)
    return limit if limit < FOREVER else None


def time_limit_after_move(target: Queue, app: Application) -> int | None:
    """The lower time limit that a move gives an application, or None if it keeps its own. Raises if it may not move."""
    if refusal := _too_much_time(target, app.spec):
        raise ConflictError(f"{refusal} Choose another queue, or submit it again.")
    most = target.settings.max_time_limit_ms or FOREVER
    if (app.time_limit_ms or FOREVER) <= most:
        return None
    if app.launch_time:
        has = f"one of {format_duration(app.time_limit_ms)}" if app.time_limit_ms else "none"
        raise ConflictError(
            f"{target.path} allows a time limit of {format_duration(most)} at most, and {app.id} has started with "
            f"{has}. Choose another queue, or submit it again."
        )
    return default_time_limit(target)
