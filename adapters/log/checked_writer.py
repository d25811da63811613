"""The base class of log writers. It refuses records that would damage the log, and is unusable after any error."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from clew.adapters.log.interface import MAX_RECORD_BYTES, Record
from clew.adapters.log.positions import position_of
from clew.core.errors import LogError, LogUnavailableError


class CheckedWriter(ABC):
    def __init__(self, name: str) -> None:
        self._name = name
        self._position: int | None = None
        self._failure: LogError | None = None

    @abstractmethod
    def _commit(self, records: Sequence[Record]) -> None: ...

    @abstractmethod
    def _disconnect(self) -> None: ...

    def append(self, records: Sequence[Record]) -> None:
        if self._failure:
            raise self._failure
        if not records:
            return
        try:
            self._check(records)
            self._commit(records)
        except BaseException as error:
            if isinstance(error, LogError):
                self._failure = error
            self.close()
            raise

    def _check(self, records: Sequence[Record]) -> None:
        for key, value in records:
            if len(value) > MAX_RECORD_BYTES:
                raise LogError(
                    f"An event about {key} takes {len(value):,} bytes, and the log takes at most {MAX_RECORD_BYTES:,}."
                )
            position = position_of(value)
            if position is None:
                raise LogError(f"A record about {key} is not an event, and would damage {self._name}.")
            if self._position is not None:
                self._require_next(position, after=self._position)
            self._position = position

    def _require_next(self, position: int | None, *, after: int) -> None:
        if position != after + 1:
            raise LogError(f"Position {position} cannot follow position {after} in {self._name}. Catch up first.")

    def close(self) -> None:
        self._failure = self._failure or LogUnavailableError(f"This writer of {self._name} is closed.")
        self._disconnect()
