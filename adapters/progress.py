"""The callback through which a long operation reports its progress."""

from collections.abc import Callable

ProgressCallback = Callable[[str, int, int | None], None]
"""Called with a description of the stage, the amount done, and the total if it is known."""


def no_progress(stage: str, done: int, total: int | None) -> None:
    """The default callback, which ignores the reports."""
