"""Formats and parses times in the browser's time zone, and chooses the ticks of a time axis."""

import re
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from clew.adapters.api_contract.timestamps import AsOf, epoch_milliseconds, is_position, pad_hour, parse_time
from clew.core.values.units import DAY, HOUR, MINUTE, SECOND

_EPOCH = datetime(1970, 1, 1)
_FRACTION = re.compile(r"[.,]\d")
_DAY_AND_MONTH = re.compile(r"(?P<day>\d\d? [A-Za-z]{3})(?: +(?P<time>\S+))?")
_MAX_TICKS = 7
_TICK_INTERVALS = [
    *(count * unit for unit in (SECOND, MINUTE) for count in (1, 2, 5, 10, 15, 30)),
    *(count * HOUR for count in (1, 2, 3, 6, 12)),
    *(count * DAY for count in (1, 2, 7, 14)),
]


class LocalTime:
    def __init__(self, zone_name: str) -> None:
        """Uses UTC if the name is empty or unknown, as it is until the browser has sent its zone."""
        self.zone: tzinfo = UTC
        with suppress(ZoneInfoNotFoundError, ValueError, OSError):
            self.zone = ZoneInfo(zone_name)

    def local(self, milliseconds: int) -> datetime:
        return (_EPOCH + timedelta(milliseconds=milliseconds)).replace(tzinfo=UTC).astimezone(self.zone)

    def full(self, milliseconds: int) -> str:
        return f"{self.local(milliseconds):%Y-%m-%d %H:%M:%S}"

    def short(self, milliseconds: int, seen_from: int) -> str:
        """Leaves out the date, or just the year, where it is the same as that of `seen_from`."""
        moment, today = self.local(milliseconds), self.local(seen_from)
        if moment.date() == today.date():
            return f"{moment:%H:%M:%S}"
        return f"{moment.day} {moment:%b %H:%M:%S}" if moment.year == today.year else self.full(milliseconds)

    def read(self, typed: str, latest: int, shown: int | None = None) -> AsOf:
        """The point in history that the user means: a position in the log, or any time that `parse` takes.

        Pages show times cut to the second. So a time with no fraction means the end of its second, and includes every
        event that a page lists at that time.
        """
        text = typed.strip()
        if is_position(text):
            return AsOf.parse(text)
        is_exact = _FRACTION.search(text) or text.lower().endswith(("ago", "now"))
        return AsOf(time=self.parse(text, latest, shown) + (0 if is_exact else SECOND - 1))

    def parse(self, typed: str, latest: int, shown: int | None = None) -> int:
        """Epoch milliseconds for any time that `--at` takes or that `short` gives.

        `shown` is the time of the page that the user typed on, and by default `latest`. It supplies a missing day or
        year, and its UTC offset settles a time in a repeated hour. If that gives a time after `latest`, the earlier
        hour or the day before is taken.
        """
        page = self.local(latest if shown is None else shown)
        try:
            readings = self._readings(pad_hour(typed.strip()), page)
            written = next((each for each in readings if epoch_milliseconds(each) <= latest), readings[0])
        except (ValueError, OverflowError):
            # It is a relative time, or else this raises the error that lists the accepted forms.
            return parse_time(typed)
        return parse_time(written)

    def _readings(self, text: str, page: datetime) -> list[datetime]:
        """The times that the text could mean, the likeliest first."""
        if text[2:3] == ":":
            on_the_day = datetime.combine(page.date(), time.fromisoformat(text))
            dates = [on_the_day, on_the_day - timedelta(days=1)]
        elif found := _DAY_AND_MONTH.fullmatch(text):
            day = datetime.strptime(f"{found['day']} {page.year}", "%d %b %Y")
            dates = [datetime.combine(day, time.fromisoformat(found["time"] or "00:00"))]
        else:
            dates = [datetime.fromisoformat(text)]
            if len(text) <= len("2026-03-01"):
                # A date alone means the start of that day, even where daylight saving skips midnight.
                return [dates[0].replace(tzinfo=self.zone).astimezone(UTC)]
        readings = []
        for date in dates:
            folds = [date.replace(tzinfo=date.tzinfo or self.zone, fold=fold) for fold in (0, 1)]
            readings += sorted(folds, key=lambda each: each.utcoffset() != page.utcoffset())
        return readings

    def ticks(self, start: int, end: int) -> list[tuple[int, str]]:
        """A few round local times between `start` and `end`, each with its label."""
        first, last = (self.local(each).replace(tzinfo=None) for each in (start, end))
        step = next((step for step in _TICK_INTERVALS if end - start <= step * _MAX_TICKS), None)
        if step is None:
            months = range(first.year * 12 + first.month, last.year * 12 + last.month)
            every = next((count for count in (1, 2, 3, 6) if len(months) <= count * _MAX_TICKS), None)
            every = every or 12 * (len(months) // (12 * _MAX_TICKS) + 1)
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
