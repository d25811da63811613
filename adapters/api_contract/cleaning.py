"""The request that removes a finished application's output and files from the nodes that ran it and from the store."""

from msgspec import Struct

from clew.core.values.request import Request


class CleanReport(Struct, frozen=True, kw_only=True):
    application_id: str
    freed_bytes: int
    cleaned: list[str]
    """The nodes that ran the application and no longer have any of its files."""
    not_cleaned: dict[str, str]
    """For each other node that ran it, why its files may still be there."""
    store_freed_bytes: int = 0
    store_problem: str | None = None
    """Why its results may still be in the store."""


class CleanApplication(Request[CleanReport], frozen=True):
    """Remove a finished application's output and files from its nodes and the store. It is safe to repeat."""

    application_id: str
    changes_state = True
    may_be_slow = True
