"""The other servers of a cluster. Replies name them, so that a client given one address outlives that server."""

import hmac

from clew.adapters.server.keys import Keys
from clew.adapters.server.runtime import ServerRuntime

_FORGET_AFTER = 10.0


class Peers:
    def __init__(self, runtime: ServerRuntime) -> None:
        self._runtime = runtime
        self._heard: dict[str, tuple[float, str]] = {}
        """By URL, when each standby last probed this leader, and its version."""

    def hear(self, introduction: str, version: str, keys: Keys, cluster_id: str) -> None:
        """Clients will send their tokens there, so only a holder of the cluster's key can name a standby."""
        url = introduction.partition(" ")[0]
        if hmac.compare_digest(introduce(url, keys, cluster_id).encode(), introduction.encode()):
            self._heard = {each: self._heard[each] for each in self.standbys()}
            self._heard[url] = self._runtime.elapsed(), version

    def standbys(self) -> dict[str, str]:
        """The version of each, by its URL."""
        now = self._runtime.elapsed()
        return {url: version for url, (heard, version) in self._heard.items() if now - heard < _FORGET_AFTER}


def introduce(url: str, keys: Keys, cluster_id: str) -> str:
    """What a standby sends with each probe of its leader."""
    return f"{url} {keys.digest('standby', f'{cluster_id} {url}'.encode())}"
