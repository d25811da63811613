"""The leader's list of its standbys. Replies name them, so a client that was given one address can fail over."""

import hmac

from clew.adapters.server.keys import Keys
from clew.adapters.server.runtime import ServerRuntime

_FORGET_AFTER = 10.0


class Peers:
    def __init__(self, runtime: ServerRuntime) -> None:
        self._runtime = runtime
        self._last_probes: dict[str, tuple[float, str]] = {}
        """For each standby's URL, when it last probed this leader, and its version of Clew."""

    def record_probe(self, introduction: str, version: str, keys: Keys, cluster_id: str) -> None:
        """Record a standby if its introduction is signed with the cluster's key. Clients will send it their tokens."""
        url = introduction.partition(" ")[0]
        if hmac.compare_digest(introduce(url, keys, cluster_id).encode(), introduction.encode()):
            self._last_probes = {each: self._last_probes[each] for each in self.standbys()}
            self._last_probes[url] = self._runtime.elapsed(), version

    def standbys(self) -> dict[str, str]:
        """The version of each standby that has probed recently, by URL."""
        now = self._runtime.elapsed()
        return {
            url: version for url, (probed_at, version) in self._last_probes.items() if now - probed_at < _FORGET_AFTER
        }


def introduce(url: str, keys: Keys, cluster_id: str) -> str:
    """A standby's URL and its signature, which it sends with each probe of the leader."""
    return f"{url} {keys.digest('standby', f'{cluster_id} {url}'.encode())}"
