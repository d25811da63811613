"""How long work tells whoever waits for it where it is."""

from collections.abc import Callable

ProgressCallback = Callable[[str, int, int | None], None]
"""Takes what is being done, how much of it is done, and how much there is, if that is known."""


def no_progress(stage: str, done: int, total: int | None) -> None:
    """For callers that nobody is watching."""
