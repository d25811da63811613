"""What happens to tokens."""

from clew.core.access.state import Token
from clew.core.access.tokens import Grant
from clew.core.events.base import Event
from clew.core.state.cluster import Cluster


class TokenIssued(Event, frozen=True):
    """A token was issued. Its secret is derived from its id and the cluster's key, and is not logged."""

    token_id: str
    grant: Grant
    expiry_time: int | None

    def apply(self, cluster: Cluster) -> None:
        cluster.tokens[self.token_id] = Token(self.token_id, self.grant, cluster.time, self.expiry_time)
        cluster.set_timer(self.token_id, self.expiry_time)


class TokenRenewed(Event, frozen=True):
    """A token was given a later expiry."""

    token_id: str
    expiry_time: int | None

    def apply(self, cluster: Cluster) -> None:
        cluster.tokens[self.token_id].expiry_time = self.expiry_time
        cluster.set_timer(self.token_id, self.expiry_time)


class _TokenEnded(Event, frozen=True):
    token_id: str

    def apply(self, cluster: Cluster) -> None:
        del cluster.tokens[self.token_id]
        cluster.set_timer(self.token_id, None)


class TokenCancelled(_TokenEnded, frozen=True):
    """A token was revoked."""


class TokenExpired(_TokenEnded, frozen=True):
    """A token reached its expiry time."""
