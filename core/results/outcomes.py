"""Whether a container's results are in the store, and the totals for an application."""

from enum import StrEnum

from msgspec import Struct

from clew.core.values.units import format_bytes

MAX_NOTE_LENGTH = 1000


class ResultsState(StrEnum):
    """Whether results are in the store. An application has the first of these that any of its containers has."""

    REMOVED = "REMOVED"
    DELAYED = "DELAYED"
    SAVING = "SAVING"
    LOST = "LOST"
    NOT_SAVED = "NOT_SAVED"
    PARTIAL = "PARTIAL"
    SAVED = "SAVED"


PENDING_STATES = frozenset({ResultsState.SAVING, ResultsState.DELAYED})
"""The node has the results, and is still trying to save them."""
OPEN_STATES = PENDING_STATES | {ResultsState.LOST}
"""The results may yet be saved. Those that are LOST are saved if their node returns with its disk."""
STORED_STATES = frozenset({ResultsState.SAVED, ResultsState.PARTIAL})
_PREDICATES = {
    ResultsState.REMOVED: "were removed from the store",
    ResultsState.DELAYED: "are not saved yet",
    ResultsState.SAVING: "are being saved",
    ResultsState.LOST: "were lost",
    ResultsState.NOT_SAVED: "were not saved",
    ResultsState.PARTIAL: "were saved in part",
    ResultsState.SAVED: "were saved",
}


class Results(Struct, frozen=True):
    """What became of a container's output and kept files."""

    state: ResultsState
    note: str = ""
    """Why they are not all in the store, or which pattern matched nothing."""
    key: str = ""
    """The tar file in the store that holds them. Empty if there is none, as when there was nothing to save."""
    size_bytes: int = 0
    """The size of that file."""
    files: int = 0
    """How many files it holds, besides the output."""
    manifest_offset: int = 0
    """Where in that file the list of its contents begins."""

    @property
    def predicate(self) -> str:
        """Words that complete "The results ..."."""
        size = f" ({format_bytes(self.size_bytes)})" if self.size_bytes else ""
        return _PREDICATES[self.state] + size

    def __str__(self) -> str:
        return _describe(self.state, self.size_bytes, self.note)


class ResultsTotals(Struct, frozen=True):
    """The results of an application's containers, added up."""

    containers: dict[str, int] = {}
    """How many containers' results are in each state."""
    notes: dict[str, str] = {}
    """The latest note for each state."""
    size_bytes: int = 0
    cluster_id: str = ""
    """The cluster's id when they were saved, which starts their keys. `clew import` gives a cluster a new one."""

    @property
    def state(self) -> ResultsState:
        return next((state for state in ResultsState if state in self.containers), ResultsState.SAVED)

    def after(self, previous: ResultsState | None, results: Results) -> "ResultsTotals":
        """The totals once one container's results have changed. Those that can change take no space."""
        counts, notes, state = dict(self.containers), dict(self.notes), results.state.value
        counts[state] = counts.get(state, 0) + 1
        if results.note:
            notes[state] = results.note
        if previous:
            counts[previous] -= 1
            if not counts[previous]:
                del counts[previous]
                notes.pop(previous, None)
        return ResultsTotals(counts, notes, self.size_bytes + results.size_bytes, self.cluster_id)


class ResultsSummary(Struct, frozen=True):
    """Whether an application's results are in the store."""

    state: ResultsState
    note: str
    """Why they are not all there."""
    size_bytes: int
    containers: dict[str, int]
    """How many containers' results are in each state."""

    @property
    def needs_attention(self) -> bool:
        """Whether something is missing or late. SAVING is normal for a job that was stopped, or kept large files."""
        return self.state is not ResultsState.SAVING and (self.state is not ResultsState.SAVED or bool(self.note))

    def __str__(self) -> str:
        count, total = self.containers.get(self.state, 0), sum(self.containers.values())
        share = f" for {count:,} of {total:,} containers" if count < total else ""
        return _describe(self.state + share, self.size_bytes, self.note)


def _describe(state: str, size_bytes: int, note: str) -> str:
    size = f", {format_bytes(size_bytes)} in the store" if size_bytes else ""
    return state + size + (f". {note}" if note else "")
