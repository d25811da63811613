"""The state at any moment of a log."""

from contextlib import closing

from clew.adapters.api.moments import Moment
from clew.adapters.history.caches import Caches
from clew.adapters.log.port import Log
from clew.core.access.caller import Caller
from clew.core.errors import InvalidRequestError
from clew.core.units import FOREVER
from clew.core.view import Live, View


class Timeline:
    def __init__(self, log: Log, caches: Caches) -> None:
        self.log = log
        self._caches = caches

    def view(self, moment: Moment | None, caller: Caller) -> View:
        """After the last whole decision up to the moment. With none, at the end of the log. Blocks."""
        position = FOREVER if moment is None or moment.position is None else moment.position
        time = FOREVER if moment is None or moment.time is None else moment.time
        replica = self._caches.restore(position, time)
        cluster = replica.cluster
        with closing(self.log.reader(after=cluster.position)) as reader:
            while (values := reader.read()) and replica.feed(values, position=position, time=time):
                pass
        if not values and cluster.position < position < FOREVER:
            raise InvalidRequestError(f"The log ends at position {cluster.position:,}, so it has no {position:,}.")
        return View(cluster, caller, time if time < FOREVER else cluster.time, Live())
