"""Which cluster a log belongs to, and which server leads it."""

from enum import StrEnum

from msgspec import Struct


class Origin(StrEnum):
    """Where a log's events came from. Only a live log accepts a leader."""

    LIVE = "LIVE"
    IMPORTED = "IMPORTED"
    SIMULATED = "SIMULATED"


class ClusterIdentity(Struct, frozen=True):
    """Set by `ClusterCreated`. An upgrade changes the format level, and a restore changes the id."""

    cluster_id: str
    format_level: int
    origin: Origin


class LeaderTerm(Struct, frozen=True):
    """Set by `LeaderElected`, which documents the fields."""

    cluster_id: str
    leader_epoch: int
    url: str
    id_timestamp: int
    key_id: str
