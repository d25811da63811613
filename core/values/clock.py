"""The cluster's clock. It counts elapsed time, and follows the wall clock only while that can be trusted.

Time limits, charges and tokens depend on the cluster's time, and the log's time can never go back. A wall clock that is
wrong for a moment must therefore not reach the log. The rule is:

- While the wall clock is within `TOLERANCE` of the cluster's time, the two are the same.
- Otherwise the cluster's time advances with the machine's uptime, which includes sleep and cannot be set.
- Once the wall clock has run without a step for `confirmation_time`, the leader corrects the cluster's time. It steps
  to the wall clock if it may, and otherwise runs 1% slow until the wall clock has caught up.
"""

from collections.abc import Callable

from clew.core.values.units import DAY, MINUTE, SECOND, format_duration

TOLERANCE = SECOND
_SLEW = 100
"""While the cluster's time is ahead of the wall clock, it loses one millisecond in this many."""


def confirmation_time(offset: int) -> int:
    """How long the wall clock must run steadily before the cluster follows it.

    A step of a day or more waits longer: it is seldom a correction, and does more harm if it is wrong.
    """
    return MINUTE if abs(offset) < DAY else 5 * MINUTE


class Clock:
    """All times are in milliseconds."""

    def __init__(self, wall: Callable[[], int], uptime: Callable[[], int]) -> None:
        self._wall, self._uptime = wall, uptime
        self._steady_since = self._slewed_at = uptime()
        # An origin is what a clock would have shown at an uptime of zero.
        self._origin = self._wall_origin = wall() - self._steady_since

    def now(self) -> int:
        return self._read() + self._origin

    @property
    def origin(self) -> int:
        """The cluster's time minus the uptime. A later process can resume from it, until the machine restarts."""
        self._read()
        return self._origin

    @property
    def offset(self) -> int:
        """How far the wall clock is ahead of the cluster's time. Negative if it is behind, and 0 if they agree."""
        self._read()
        return self._wall_origin - self._origin

    def nearest(self, now: int, time: int) -> int:
        """`now` or the wall clock's time, whichever is nearer to a time that another machine's clock gave.

        While the two disagree, either may be the one that other machines agree with.
        """
        return min(now, now + self.offset, key=lambda each: abs(each - time))

    def advance_to(self, time: int) -> None:
        """Jump forward to the time of a committed event, if the clock is behind it."""
        self._origin += max(time - self.now(), 0)

    def synchronize(self, time: int, uncertainty: int = 0) -> None:
        """Adopt the time of the leader or of an earlier process, which is `time` plus at most `uncertainty`."""
        now = self.now()
        self._origin += min(max(now, time), time + uncertainty) - now
        self._steady_since = self._uptime()

    def correction(self, earliest: int) -> int:
        """The step that the leader should now make, or 0. Call it about once a second.

        It never steps back to before `earliest`: it slows the clock instead.
        """
        uptime, offset = self._uptime(), self.offset
        if not offset or uptime - self._steady_since < confirmation_time(offset):
            self._slewed_at = uptime
            return 0
        if offset > 0 or uptime + self._wall_origin >= earliest:
            self._steady_since = uptime
            return offset
        # Cap the slew, so that the time does not jump back after a pause or a sleep.
        slewed = min(uptime - self._slewed_at, 10 * SECOND) // _SLEW
        self._origin -= slewed
        self._slewed_at = uptime - (uptime - self._slewed_at) % _SLEW
        return 0

    def _read(self) -> int:
        """Follow the wall clock if it is within tolerance, note any step that it made, and return the uptime."""
        uptime = self._uptime()
        wall_origin = self._wall() - uptime
        if abs(wall_origin - self._wall_origin) > TOLERANCE:
            self._steady_since = uptime
        self._wall_origin = wall_origin
        if abs(wall_origin - self._origin) <= TOLERANCE:
            self._origin = wall_origin
        return uptime


def describe_offset(offset: int) -> str:
    """The end of a sentence that begins "The server's clock is"."""
    # Readings differ by a few milliseconds, which would show 31 days as 30d23h.
    length = format_duration(round(abs(offset), -3))
    if offset > 0:
        return (
            f"{length} ahead of the cluster's time. If the leader's clock stays so for "
            f"{format_duration(confirmation_time(offset))}, the cluster follows it."
        )
    return f"{length} behind the cluster's time, which cannot go back. Limits and charges follow elapsed time."
