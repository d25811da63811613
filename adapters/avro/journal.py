"""Encodes an engine's decisions, and keeps them until they are appended to a log."""

from clew.adapters.avro.events import encode_body, encode_decision, extend_chain, join
from clew.adapters.log.port import MAX_RECORD_BYTES, Record
from clew.core.cluster import Cluster
from clew.core.errors import InvalidRequestError
from clew.core.event import Event

_ROOM_FOR_HEADER = 4096


class AvroJournal:
    def __init__(self, cluster: Cluster, chain: bytes) -> None:
        self.chain = chain
        """Over every event of every closed decision."""
        self.records: list[Record] = []
        self._cluster = cluster
        self._staged: list[tuple[Event, bytes]] = []

    def stage(self, event: Event) -> None:
        body = encode_body(event)
        if len(body) > MAX_RECORD_BYTES - _ROOM_FOR_HEADER:
            raise InvalidRequestError(f"This would be an event of {len(body):,} bytes, which is too large. Send less.")
        self._staged.append((event, body))

    def close_decision(self, time: int, actor: str, request_id: str | None) -> None:
        staged, self._staged, last = self._staged, [], self._cluster.position
        decision = encode_decision(self._cluster.epoch, time, actor, request_id)
        for position, (event, body) in enumerate(staged, last - len(staged) + 1):
            value = join(event, position, decision, position == last, body)
            self.chain = extend_chain(self.chain, value)
            self.records.append(Record(event.subject, value))

    def take(self) -> list[Record]:
        records, self.records = self.records, []
        return records
