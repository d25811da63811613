"""The request by which an agent learns whether, and how much, it may save of a container's results."""

from msgspec import Struct

from clew.core.access.caller import USERS_AND_AGENTS
from clew.core.values.request import Request


class ResultsAllowance(Struct, frozen=True, kw_only=True):
    refusal: str | None = None
    """Why the results must not be saved at all."""
    available_bytes: int = 0
    """What is left of the application's limit. If the claim was for no more, that much is now reserved."""
    limit_bytes: int = 0
    store_id: str = ""
    """What the servers' store has under `store_id_key`. Empty if the leader has not been able to read it."""


class ClaimResults(Request[ResultsAllowance], frozen=True):
    """An agent reserves part of an application's limit on results, before it saves a container's."""

    node: str
    cluster_id: str
    container_id: str
    size_bytes: int
    roles = USERS_AND_AGENTS
