"""The fields of an application that YARN keeps in another form than Clew does."""

from collections.abc import Iterable

from clew.adapters.yarn.resources import yarn_name
from clew.core.applications.reports import ApplicationReport
from clew.core.resources import MEMORY, VCORES


def yarn_tags(tags: Iterable[str]) -> tuple[str, ...]:
    """YARN keeps tags as a set, in lower case. They are sorted so that a retry is recognised in any order."""
    return tuple(sorted({tag.lower() for tag in tags}))


def resource_seconds(app: ApplicationReport) -> dict[str, int]:
    """What the application has consumed, by YARN's name for each type. It is -1 for a caller who may not view it."""
    usage = app.usage
    consumed = {MEMORY: usage.memory_mb_seconds, VCORES: usage.vcore_seconds, **usage.named_seconds}
    return {yarn_name(name): int(seconds) for name, seconds in consumed.items()}
