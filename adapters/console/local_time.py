"""Times as the person at the browser reads and types them: in their own zone."""

from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from clew.adapters.api_contract.timestamps import AsOf, epoch_milliseconds
from clew.core.values.units import DAY, HOUR, MINUTE, SECOND

_EPOCH = datetime(1970, 1, 1)
_MOST_TICKS = 7
_STEPS = [
    *(count * unit for unit in (SECOND, MINUTE) for count in (1, 2, 5, 10, 15, 30)),
    *(count * HOUR for count in (1, 2, 3, 6, 12)),
    *(count * DAY for count in (1, 2, 7, 14)),
]


class LocalTime:
    def __init__(self, zone_name: str) -> None:
        """In UTC until the browser has named a zone that is known here."""
        self.zone: tzinfo = UTC
        with suppress(ZoneInfoNotFoundError, ValueError, OSError):
            self.zone = ZoneInfo(zone_name)

    def local(self, milliseconds: int) -> datetime:
        return (_EPOCH + timedelta(milliseconds=milliseconds)).replace(tzinfo=UTC).astimezone(self.zone)

    def full(self, milliseconds: int) -> str:
        return f"{self.local(milliseconds):%Y-%m-%d %H:%M:%S}"

    def short(self, milliseconds: int, seen_from: int) -> str:
        """Leaves out the day or the year if the page shows the same one."""
        moment, today = self.local(milliseconds), self.local(seen_from)
        if moment.date() == today.date():
            return f"{moment:%H:%M:%S}"
        return f"{moment.day} {moment:%b %H:%M:%S}" if moment.year == today.year else self.full(milliseconds)

    def read(self, typed: str, latest: int) -> AsOf:
        """All that `--at` takes, and a time of day such as `03:12`, which is the last such up to `latest`."""
        moment = self._local_time(typed.strip(), latest)
        return AsOf.parse(moment or typed)

    def _local_time(self, typed: str, latest: int) -> datetime | None:
        with suppress(ValueError, OverflowError):
            if ":" in typed[1:3]:
                of_day = time.fromisoformat(typed if typed[2:3] == ":" else f"0{typed}")
                moment = datetime.combine(self.local(latest).date(), of_day, of_day.tzinfo or self.zone)
                moment -= timedelta(days=epoch_milliseconds(moment) > latest)
                second = moment.replace(fold=1)
                return second if epoch_milliseconds(second) <= latest else moment
            if not typed.isdigit():
                moment = datetime.fromisoformat(typed)
                moment = moment.replace(tzinfo=moment.tzinfo or self.zone)
                # A date alone means the start of that day, even where the clocks change at midnight.
                return moment if len(typed) > len("2026-03-01") else moment.astimezone(UTC)
        return None

    def ticks(self, start: int, end: int) -> list[tuple[int, str]]:
        """A few round times between the two, each with its label."""
        first, last = (self.local(each).replace(tzinfo=None) for each in (start, end))
        step = next((step for step in _STEPS if end - start <= step * _MOST_TICKS), None)
        if step is None:
            months = range(first.year * 12 + first.month, last.year * 12 + last.month)
            every = next((count for count in (1, 2, 3, 6) if len(months) <= count * _MOST_TICKS), None)
            every = every or 12 * (len(months) // (12 * _MOST_TICKS) + 1)
            marks = [datetime(month // 12, month % 12 + 1, 1) for month in months if month % every == 0]
            return [(epoch_milliseconds(mark.replace(tzinfo=self.zone)), f"{mark:%b %Y}") for mark in marks]
        stride = timedelta(milliseconds=step)
        counts = range((first - _EPOCH) // stride + 1, (last - _EPOCH) // stride + 1)
        marks = [_EPOCH + count * stride for count in counts]
        return [(epoch_milliseconds(mark.replace(tzinfo=self.zone)), _label(mark, step)) for mark in marks]


def _label(mark: datetime, step: int) -> str:
    if mark.time() == time():
        return f"{mark.day} {mark:%b}"
    return f"{mark:%H:%M:%S}" if step < MINUTE else f"{mark:%H:%M}"
