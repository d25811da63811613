"""The short labels that pages show in place of ids, and the way back from a label to an id.

Application numbers start again with each leader, and container numbers with each attempt, so a bare number is
ambiguous. A label therefore has the application's short id: the end of its full id, such as `4821_0007`.
"""

import re
from typing import NamedTuple

from clew.core import ids
from clew.core.applications.reports import ApplicationReport
from clew.core.containers.reports import ContainerReport

_TIMESTAMP_DIGITS = 4
_SHORT_ID = rf"\d{{{_TIMESTAMP_DIGITS}}}_\d{{4,}}"
_LABEL = re.compile(
    r"(?:container (?P<container>\d{1,12})(?: \((?:[^()]*?attempt (?P<attempt>\d{1,9}))?[^()]*\))? of )?"
    rf"(?:.*[ (])?(?P<short_id>{_SHORT_ID})\)?\.?",
    re.IGNORECASE | re.ASCII,
)


class ParsedLabel(NamedTuple):
    short_id: str
    attempt: int
    container: int | None


def short_id(full_id: str) -> str:
    """Of an application or a reservation. It is a substring of the id, so every search by id finds it."""
    _, timestamp, number = full_id.split("_")
    return f"{timestamp[-_TIMESTAMP_DIGITS:]}_{number}"


def number(full_id: str) -> int:
    """The number of a container within its attempt, or of an attempt within its application."""
    return int(full_id.rpartition("_")[2])


def role(container: ContainerReport) -> str:
    """Such as `task 3` or `master`."""
    return container.purpose.lower() if container.task is None else f"task {container.task}"


def attempt(container: ContainerReport, app: ApplicationReport) -> str:
    """Such as `attempt 2`. Empty if the application has had only one attempt."""
    was_retried = app.current_attempt_id is not None and number(app.current_attempt_id) > 1
    return f"attempt {number(container.attempt_id)}" if was_retried else ""


def parse(text: str) -> ParsedLabel | None:
    """Read text that was copied from a page, such as `container 2 (task 1) of etl (alice, 4821_0007)`."""
    found = _LABEL.fullmatch(" ".join(text.split()))
    if found is None:
        return None
    return ParsedLabel(found["short_id"], int(found["attempt"] or 1), int(found["container"] or 0) or None)


def application_search(text: str) -> str:
    """What to search applications for: the application in any label or id, and otherwise the text itself."""
    label = parse(text)
    return ids.application_of(text) or (label.short_id if label else text)
