"""Carries the cluster's time from the leader to its standbys, and from one run of a server to the next.

The rule for following the wall clock is in `core/values/clock.py`.
"""

import hmac
import logging
from contextlib import suppress

from clew.adapters.home import HomeFiles
from clew.adapters.server.keys import Keys
from clew.adapters.server.runtime import ServerRuntime
from clew.core.state.cluster import Cluster
from clew.core.values.clock import TOLERANCE, describe_offset
from clew.core.values.cluster_ids import original_id

log = logging.getLogger(__name__)

_FILE_NAME = "clock"


class ClockSync:
    def __init__(self, runtime: ServerRuntime, home_files: HomeFiles) -> None:
        self._runtime, self._clock, self._home_files = runtime, runtime.clock, home_files
        self._saved: tuple[str, int] | None = None
        self._resumed = False
        self._reported = 0

    def resume(self, cluster: Cluster) -> None:
        """Continue from the time of this server's last run, if the machine has not rebooted since."""
        if not self._resumed:
            self._resumed, wall, carried = True, self._runtime.wall(), self._carried_time(original_id(cluster.id))
            # A wall clock that is behind is trusted at once if the log allows, since going back expires nothing.
            self._clock.synchronize(wall if carried is None or cluster.time <= wall <= carried else carried)
        self._clock.advance_to(cluster.time)

    def _carried_time(self, cluster_id: str) -> int | None:
        words = (self._home_files.read(_FILE_NAME) or "").split()
        if words[:-1] == [self._runtime.boot_id, cluster_id]:
            with suppress(ValueError):
                return int(words[-1]) + self._runtime.uptime()
        return None

    async def save(self, cluster_id: str) -> None:
        runtime, origin, saved = self._runtime, self._clock.origin, self._saved
        if runtime.boot_id and not (saved and saved[0] == cluster_id and abs(saved[1] - origin) < TOLERANCE // 2):
            text = f"{runtime.boot_id} {original_id(cluster_id)} {origin}"
            await runtime.run_blocking(lambda: self._home_files.write(_FILE_NAME, text))
            self._saved = cluster_id, origin

    def signed_time(self, keys: Keys, cluster_id: str) -> str:
        """The time, for a standby. Probes check no certificate, so the signature proves that it is the leader's."""
        return _signed(str(self._clock.now()), keys, cluster_id)

    def sync_with_leader(self, signed_time: str, keys: Keys, cluster: Cluster, asked_at: int) -> None:
        """Adopt the leader's time if its signature is valid. `asked_at` is the uptime at which the probe was sent."""
        time = signed_time.partition(" ")[0]
        if signed_time.isascii() and hmac.compare_digest(_signed(time, keys, cluster.id), signed_time):
            self._clock.synchronize(int(time), uncertainty=self._runtime.uptime() - asked_at)
            self._clock.advance_to(cluster.time)

    def log_offset_changes(self) -> None:
        """Log a message when the offset from the wall clock appears, jumps or disappears."""
        offset, before = self._clock.offset, self._reported
        self._reported = offset
        if offset and abs(offset - before) > TOLERANCE:
            log.warning("This machine's clock is %s See docs/operating/clocks.md.", describe_offset(offset))
        elif before and not offset:
            log.info("This machine's clock agrees with the cluster's time again.")


def _signed(time: str, keys: Keys, cluster_id: str) -> str:
    return f"{time} {keys.digest('time', f'{cluster_id} {time}'.encode())}"
