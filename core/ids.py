"""YARN's identifiers.

State and events hold ids as plain strings. These subclasses of `str` add parsing, access to the parts, and YARN's sort
order.
"""

from __future__ import annotations

import re
from typing import ClassVar, Self

from clew.core.errors import InvalidRequestError

_SEQUENCE_BITS = 40


class _Id(str):
    __slots__ = ("_parts",)
    _parts: tuple[int, ...]
    _pattern: ClassVar[re.Pattern[str]]
    _example: ClassVar[str]

    def __new__(cls, text: str) -> Self:
        """Parse an id. Numbers may be unpadded, and come out padded."""
        match = cls._pattern.fullmatch(text)
        parts = tuple(int(part or 0) for part in match.groups()) if match else ()
        if not parts or not cls._in_range(*parts):
            raise InvalidRequestError(f"{text[:80]!r} is not an id like {cls._example}.")
        return cls.of(*parts)

    @classmethod
    def of(cls, *parts: int) -> Self:
        """Build an id from its numbers, in the order in which they are written."""
        made = str.__new__(cls, cls.text(*parts))
        made._parts = parts
        return made

    @staticmethod
    def text(*parts: int) -> str:
        raise NotImplementedError

    @staticmethod
    def _in_range(*parts: int) -> bool:
        return parts[0] < 2**63 and all(part < 2**31 for part in parts[1:])

    @property
    def _order(self) -> tuple[int, ...]:
        return self._parts

    def __lt__(self, other: str) -> bool:
        return self._order < type(self)(other)._order

    def __gt__(self, other: str) -> bool:
        return self._order > type(self)(other)._order

    def __le__(self, other: str) -> bool:
        return not self > other

    def __ge__(self, other: str) -> bool:
        return not self < other


class _IssuedId(_Id):
    __slots__ = ()

    @property
    def cluster_timestamp(self) -> int:
        return self._parts[0]

    @property
    def number(self) -> int:
        return self._parts[1]


class ApplicationId(_IssuedId):
    __slots__ = ()
    _pattern = re.compile(r"application_(\d{1,19})_(\d{1,19})", re.ASCII)
    _example = "application_1700000000000_0001"

    @staticmethod
    def text(*parts: int) -> str:
        return "application_{}_{:04}".format(*parts)


class AttemptId(_Id):
    __slots__ = ()
    _pattern = re.compile(r"appattempt_(\d{1,19})_(\d{1,19})_(\d{1,19})", re.ASCII)
    _example = "appattempt_1700000000000_0001_000001"

    @staticmethod
    def text(*parts: int) -> str:
        return "appattempt_{}_{:04}_{:06}".format(*parts)

    @property
    def application_id(self) -> ApplicationId:
        return ApplicationId.of(*self._parts[:2])

    @property
    def number(self) -> int:
        return self._parts[2]


class ContainerId(_Id):
    __slots__ = ()
    _pattern = re.compile(r"container_(?:e(\d{1,19})_)?(\d{1,19})_(\d{1,19})_(\d{1,19})_(\d{1,19})", re.ASCII)
    _example = "container_1700000000000_0001_01_000001"

    @staticmethod
    def text(*parts: int) -> str:
        epoch = f"e{parts[0]:02}_" if parts[0] else ""
        return "container_{}{}_{:04}_{:02}_{:06}".format(epoch, *parts[1:])

    @staticmethod
    def _in_range(*parts: int) -> bool:
        return parts[0] < 2**23 and _Id._in_range(*parts[1:4]) and parts[4] < 2**_SEQUENCE_BITS

    @property
    def _order(self) -> tuple[int, ...]:
        return (*self._parts[1:4], self.number)

    @property
    def attempt_id(self) -> AttemptId:
        return AttemptId.of(*self._parts[1:4])

    @property
    def application_id(self) -> ApplicationId:
        return ApplicationId.of(*self._parts[1:3])

    @property
    def epoch(self) -> int:
        """Always 0 in ids that Clew issues: the log keeps sequences going across restarts."""
        return self._parts[0]

    @property
    def sequence(self) -> int:
        return self._parts[4]

    @property
    def number(self) -> int:
        """The 64-bit value of YARN's protocols."""
        return self.epoch << _SEQUENCE_BITS | self.sequence


class ReservationId(_IssuedId):
    __slots__ = ()
    _pattern = re.compile(r"reservation_(\d{1,19})_(\d{1,19})", re.ASCII)
    _example = "reservation_1700000000000_0001"

    @staticmethod
    def text(*parts: int) -> str:
        return "reservation_{}_{:04}".format(*parts)


def attempt_id(application_id: str, number: int) -> str:
    return f"appattempt{application_id.removeprefix('application')}_{number:06}"


def container_id(application_id: str, attempt: int, sequence: int) -> str:
    return f"container{application_id.removeprefix('application')}_{attempt:02}_{sequence:06}"


def application_of(subject: str) -> str | None:
    """The id of the application that an application, attempt or container id belongs to. None for other text."""
    match = _OWNED.fullmatch(subject)
    return f"application_{match[1]}" if match else None


_OWNED = re.compile(r"(?:application|appattempt|container(?:_e\d+)?)_(\d+_\d+)(?:_\d+){0,2}", re.ASCII)


class IdIssuer:
    """Issues one leader's ids. Each leader logs a later timestamp than all before it, so an id needs no event."""

    def __init__(self, timestamp: int) -> None:
        self.timestamp = timestamp
        self._issued: dict[type[_IssuedId], int] = {ApplicationId: 0, ReservationId: 0}

    def issue(self, kind: type[_IssuedId]) -> str:
        self._issued[kind] += 1
        return kind.text(self.timestamp, self._issued[kind])

    def accept(self, offered: _IssuedId) -> str:
        """Return a caller's own id as text. Refuse one that the cluster might still issue to someone else."""
        if (offered.cluster_timestamp, offered.number) > (self.timestamp, self._issued[type(offered)]):
            raise InvalidRequestError(f"This cluster did not issue {offered}. Leave the id out to be given one.")
        return str(offered)
