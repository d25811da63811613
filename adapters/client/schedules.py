"""Checks a schedule before its files are shipped or its request is sent."""

from clew.adapters.client.submission import Submission, spec_before_shipping
from clew.core.applications.spec import require_env
from clew.core.errors import InvalidRequestError
from clew.core.schedules.commands import require_repeatable
from clew.core.schedules.definition import Timetable


def checked_timetable(timetable: Timetable | str, submission: Submission) -> Timetable:
    if submission.request_id or submission.application_id:
        raise InvalidRequestError(
            "Each occurrence is given its own ids, so leave out the request id and the application's id. "
            "Adding the same schedule again is safe without them."
        )
    spec = spec_before_shipping(submission)
    require_repeatable(spec)
    spec.require_valid()
    require_env(dict(submission.env))
    return Timetable(timetable) if isinstance(timetable, str) else timetable
