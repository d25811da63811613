"""How far the leader has read the requests topic, and the recent requests by which it recognises duplicates."""

from msgspec import Struct, field

from clew.core.values.units import DAY

DEDUP_WINDOW_SIZE = 10_000
"""Two windows are kept, so at least this many of the latest outcomes are remembered, and at most twice as many."""
MAX_REQUEST_AGE = DAY
"""An encrypted request that is older than this is refused."""


class Seal(Struct, frozen=True):
    """The unique identity of an encrypted request, by which a replayed copy is recognised."""

    token_id: str
    nonce: str
    """In hexadecimal."""
    sent_time: int

    @property
    def name(self) -> str:
        return f"{self.token_id} {self.nonce}"


class AcceptedRequest(Struct, frozen=True, array_like=True):
    """What is needed to answer a retry of a request that was executed."""

    digest: str
    application_id: str | None
    reservation_id: str | None


class DedupWindow(Struct):
    """Up to `DEDUP_WINDOW_SIZE` consecutive outcomes."""

    count: int = 0
    accepted: dict[str, AcceptedRequest] = field(default_factory=dict, name="obeyed")
    """By `dedup_key`. Stored snapshots have it under its other name."""
    seals: dict[str, None] = {}
    """Not a set, whose order would make snapshots of one state differ."""
    latest: dict[str, int] = {}
    """For each token, the latest `sent_time` among the seals."""


class RequestTopicState(Struct):
    """The leader's offset in the topic, and enough of what it has read that no request is executed twice."""

    cluster_id: str = ""
    topic_id: str = ""
    offset: int = 0
    """The offset of the next record to read."""
    newer: DedupWindow | None = None
    older: DedupWindow | None = None
    forgotten: dict[str, int] = {}
    """For each token, the latest `sent_time` among the seals of the windows that have been dropped."""

    def accepted(self, user: str, request_id: str) -> AcceptedRequest | None:
        key = dedup_key(user, request_id)
        return next((each.accepted[key] for each in (self.newer, self.older) if each and key in each.accepted), None)

    def has_seen(self, seal: Seal) -> bool:
        return any(each and seal.name in each.seals for each in (self.newer, self.older))

    def may_have_forgotten(self, seal: Seal, now: int) -> bool:
        """Whether the record is so old that it could be a duplicate which `has_seen` no longer recognises."""
        return seal.sent_time <= max(self.forgotten.get(seal.token_id, 0), now - MAX_REQUEST_AGE)

    def count_outcome(self, now: int) -> DedupWindow:
        """Return the window in which to record one more outcome. When the newer one is full, drop the older."""
        if self.newer is None or self.newer.count >= DEDUP_WINDOW_SIZE:
            for token_id, sent_time in self.older.latest.items() if self.older else ():
                self.forgotten[token_id] = max(self.forgotten.get(token_id, 0), sent_time)
            # The log's time may be far ahead of the senders' clocks, by which their seals are still valid.
            oldest = min(now, max(self.forgotten.values(), default=0)) - MAX_REQUEST_AGE
            self.forgotten = {token: time for token, time in self.forgotten.items() if time > oldest}
            self.older, self.newer = self.newer, DedupWindow()
        self.newer.count += 1
        return self.newer


def dedup_key(user: str, request_id: str) -> str:
    return f"{user} {request_id}"
