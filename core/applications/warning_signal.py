"""The signal with which a job asks to be warned that it will be stopped, and its text form, as in `USR1@2m`."""

from enum import StrEnum
from typing import Self

from msgspec import Struct

from clew.core.errors import InvalidRequestError
from clew.core.values import limits
from clew.core.values.units import MINUTE, format_duration, parse_duration

SIGNAL_NUMBERS = {
    "HUP": 1,
    "INT": 2,
    "QUIT": 3,
    "ABRT": 6,
    "USR1": 10,
    "USR2": 12,
    "ALRM": 14,
    "TERM": 15,
    "CONT": 18,
    "TSTP": 20,
    "URG": 23,
    "XCPU": 24,
    "WINCH": 28,
}
"""The signals that a job may ask for, with Linux's numbers. Only names are logged, since systems number differently."""
_NAMES = {str(number): name for name, number in SIGNAL_NUMBERS.items()}


class WarningCause(StrEnum):
    """Why a container is going to be stopped."""

    TIME_LIMIT = "TIME_LIMIT"
    PREEMPTION = "PREEMPTION"
    DRAIN = "DRAIN"


class WarningSignal(Struct, frozen=True, forbid_unknown_fields=True):
    """A signal that is sent before a time limit or a drain's deadline, and at a warning of preemption."""

    name: str
    """Without the prefix SIG, such as USR1."""
    lead_ms: int = MINUTE
    """How long before the time limit or the deadline it is sent."""
    command_only: bool = False
    """Send it only to the command's own process, and not to the processes that it starts."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `[B:]SIGNAL[@LEAD]`, as Slurm does. The signal may be written `USR1`, `sigusr1` or `10`."""
        given, has_lead, lead = text.partition("@")
        given = given.strip().upper()
        name = given.removeprefix("B:").removeprefix("SIG")
        signal = cls(_NAMES.get(name, name), parse_duration(lead) if has_lead else MINUTE, given.startswith("B:"))
        signal.require_valid()
        return signal

    def require_valid(self) -> None:
        if self.name not in SIGNAL_NUMBERS:
            raise InvalidRequestError(
                f"{self.name[:40]!r} is not a signal that a job can be warned with. "
                f"Write it as in USR1@2m, with one of {', '.join(SIGNAL_NUMBERS)}."
            )
        limits.require_range(self.lead_ms, "The signal's lead time in milliseconds", 1, limits.MAX_DURATION)

    def __str__(self) -> str:
        return f"{'B:' if self.command_only else ''}{self.name}@{format_duration(self.lead_ms)}"
