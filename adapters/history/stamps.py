"""What a cache was built from, and whether a log still fits it."""

import hashlib
from contextlib import closing
from functools import cache
from pathlib import Path

import msgspec

import clew.core
from clew.adapters.avro.events import CHAIN_START
from clew.adapters.history.replica import Replica
from clew.adapters.log.port import Log


class Stamp(msgspec.Struct, frozen=True):
    code: str
    cluster_id: str = ""
    position: int = 0
    chain: bytes = CHAIN_START
    last: bytes = b""
    """The stored bytes of the event at the position."""

    @staticmethod
    def of(replica: Replica) -> "Stamp":
        return Stamp(code_version(), replica.cluster.id, replica.cluster.position, replica.chain, replica.last)

    def fits(self, log: Log) -> bool:
        """One event is compared, which tells one history from another. `verify` compares the chain."""
        if self.code != code_version() or not self.position:
            return self.code == code_version()
        with closing(log.reader(after=self.position - 1)) as reader:
            return reader.read()[:1] == [self.last]


@cache
def code_version() -> str:
    """Any change to the core may change what replay gives."""
    sources = sorted([*Path(clew.core.__file__).parent.rglob("*.py"), *Path(__file__).parent.glob("*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
