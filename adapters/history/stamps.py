"""The stamp that each cache carries: which log it was built from, up to which position, and in which format version."""

from contextlib import closing

import msgspec

from clew.adapters.avro.event_codec import CHAIN_START
from clew.adapters.history.replica import Replica
from clew.adapters.log.interface import Log

# A cache of another version is rebuilt, so raise its version whenever what it holds for a given log changes.
# `make schemas` does that for any change that shows on the fixture logs, and a test fails until it has.
SNAPSHOT_VERSION = 5
ARCHIVE_VERSION = 5
INDEX_VERSION = 3


class CacheStamp(msgspec.Struct, frozen=True):
    cluster_id: str = ""
    position: int = 0
    chain: bytes = CHAIN_START
    last: bytes = b""
    """The stored bytes of the event at the position."""
    version: int = 0
    """The format version of the cache. It is 0 until the stamp is stored, and in the caches of 0.1.0."""

    @staticmethod
    def of(replica: Replica) -> "CacheStamp":
        return CacheStamp(replica.cluster.id, replica.cluster.position, replica.chain, replica.last)

    def with_version(self, version: int) -> "CacheStamp":
        return msgspec.structs.replace(self, version=version)

    def matches(self, log: Log) -> bool:
        """Whether the log has the same event at this position. `clew verify` also compares the whole hash chain."""
        if not self.position:
            return True
        with closing(log.reader(after=self.position - 1)) as reader:
            return reader.read()[:1] == [self.last]
