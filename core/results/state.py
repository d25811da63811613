"""Changes to the results of work that has already finished."""

from msgspec import Struct

from clew.core.results.outcomes import Results, ResultsTotals


class ResultsUpdate(Struct, eq=False):
    """Replaces the `results` of a finished container or application. The latest for an id is the one in force."""

    id: str
    changed: int
    """The position of its event."""
    results: Results | None = None
    """Set for a container."""
    totals: ResultsTotals | None = None
    """Set for an application."""
