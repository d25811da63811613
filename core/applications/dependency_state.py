"""The state of an application's dependencies, and the cluster's index of them. Only events change either."""

from collections.abc import Collection, Iterable

from msgspec import Struct

from clew.core.applications.dependencies import Condition
from clew.core.applications.lifecycle import FinalStatus


class Dependencies(Struct):
    unmet: dict[str, Condition]
    """By the other application's id. If the dependent is killed, these stay as they were."""
    outcomes: dict[str, FinalStatus] = {}
    """How the other applications ended, for those whose end has been logged for this one."""
    met_time: int = 0
    """When the last one was met, or 0 until then."""
    skipped_ms: int = 0
    """How far the cluster's time had stepped between the submission and `met_time`."""


class Dependents:
    """The live applications that wait for each application."""

    def __init__(self) -> None:
        self.of: dict[str, dict[str, None]] = {}
        self.due: dict[str, None] = {}
        """The applications that have ended and still have dependents. The engine works through them."""

    def add(self, dependent: str, others: Iterable[str], unfinished: Collection[str]) -> None:
        for other in others:
            self.of.setdefault(other, {})[dependent] = None
            if other not in unfinished:
                self.due[other] = None

    def remove(self, dependent: str, others: Iterable[str]) -> None:
        for other in others:
            del self.of[other][dependent]
            if not self.of[other]:
                del self.of[other]
                self.due.pop(other, None)

    def note_end(self, application_id: str) -> None:
        if application_id in self.of:
            self.due[application_id] = None
