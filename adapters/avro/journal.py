"""Encode the engine's decisions in the schemas of the log's format level, and buffer them until they are appended."""

from clew.adapters.avro.event_codec import EventFormat, encode_decision, extend_chain, format_at, key_of
from clew.adapters.format_levels import at_level
from clew.adapters.log.interface import MAX_RECORD_BYTES, Record
from clew.core.errors import InvalidRequestError
from clew.core.events.base import Event
from clew.core.events.leadership import SETS_FORMAT_LEVEL
from clew.core.formats.versions import FORMAT_LEVEL
from clew.core.state.cluster import Cluster

_MAX_HEADER_BYTES = 4096


class AvroJournal:
    def __init__(self, cluster: Cluster, chain: bytes) -> None:
        self.chain = chain
        """The hash chain over every event of every closed decision."""
        self.records: list[Record] = []
        self._cluster = cluster
        self._staged: list[tuple[Event, EventFormat, bytes]] = []

    def stage(self, event: Event) -> Event:
        level = event.format_level if isinstance(event, SETS_FORMAT_LEVEL) else self._cluster.format_level
        form = format_at(type(event), level)
        if level < FORMAT_LEVEL and form is not format_at(type(event), FORMAT_LEVEL):
            event = at_level(event, level)
        body = form.encode_body(event)
        if len(body) > MAX_RECORD_BYTES - _MAX_HEADER_BYTES:
            raise InvalidRequestError(f"This would be an event of {len(body):,} bytes, which is too large. Send less.")
        self._staged.append((event, form, body))
        return event

    def close_decision(self, time: int, actor: str, request_id: str | None) -> None:
        staged, self._staged, last = self._staged, [], self._cluster.position
        decision = encode_decision(self._cluster.epoch, time, actor, request_id)
        for position, (event, form, body) in enumerate(staged, last - len(staged) + 1):
            value = form.join(position, decision, position == last, body)
            self.chain = extend_chain(self.chain, value)
            self.records.append(Record(key_of(event, value), value))

    def take(self) -> list[Record]:
        records, self.records = self.records, []
        return records
