"""An in-memory log whose appends can fail, or have an unknown outcome. It checks the invariants after each append."""

from clew.adapters.history.replica import Replica
from clew.adapters.log.positions import position_of
from clew.adapters.server.long_polls import EVERYTHING, Watchers
from clew.core.errors import FencedError, LogUnavailableError
from clew.core.queries import invariants
from tests.simulation import pipelines


class WouldBlock(Exception):
    """Raised in place of a blocking read, so that the caller can wait on the virtual loop."""

    def __init__(self, reader, seconds):
        self.reader, self.seconds = reader, seconds


class FaultyLog:
    url = "memory://"

    def __init__(self, faults):
        self.values, self.truth, self.writer, self.blobs = [], Replica(), None, NoBlobs()
        self.appended, self.faults = Watchers(), faults
        self.commits = []
        """The position at which each append ended."""

    def require_up(self):
        if self.faults.log_is_down:
            raise LogUnavailableError("The log is down.")

    def reader(self, after=0):
        self.require_up()
        return Reader(self, after)

    def event_at(self, position):
        self.require_up()
        return self.values[position - 1] if position <= len(self.values) else None

    def fence(self):
        self.require_up()
        self.writer = Writer(self)
        return self.writer

    def request_reader(self):
        return None

    def truncate_to(self, position):
        """Replace the log with a backup that was taken at the position."""
        values, self.values, self.commits, self.truth = self.values[:position], [], [], Replica()
        self.commit(values)

    def commit(self, values):
        assert not values or position_of(values[0]) == len(self.values) + 1, "Two leaders wrote at one position."
        self.values += values
        self.commits.append(len(self.values))
        self.truth.feed(values)
        cluster = self.truth.cluster
        assert cluster.position == len(self.values), "An append ended in the middle of a decision."
        assert not (broken := invariants.violations(cluster)), broken
        for node in cluster.nodes.values():
            assert node.used.fits_in(node.capacity), f"{node.name} is over its capacity."
        pipelines.check_live(cluster)
        self.appended.wake([EVERYTHING])


class Reader:
    def __init__(self, log, after):
        self._log, self._position = log, after

    def read(self, wait=0):
        self._log.require_up()
        values = self._log.values[self._position : self._position + self._log.faults.random.choice([3, 1000, 1000])]
        if wait and not values:
            raise WouldBlock(self, wait)
        self._position += len(values)
        return values

    def close(self):
        pass


class Writer:
    def __init__(self, log):
        self._log, self._failed = log, False

    def is_fenced(self):
        return self._log.writer is not self

    def append(self, records):
        assert not self._failed, "A writer was used after an error."
        self._failed = True
        self._log.require_up()
        if self.is_fenced():
            raise FencedError("A newer writer has the log.")
        if self._log.faults.happens("append fails"):
            raise LogUnavailableError("The append failed.")
        self._log.commit([record.value for record in records])
        if self._log.faults.happens("append's outcome unknown"):
            raise LogUnavailableError("The append's outcome is unknown.")
        self._failed = False

    def close(self):
        pass


class NoBlobs:
    def sizes(self):
        return {}

    def has_space(self, size):
        return True
