"""Exponential backoff, for the agent's retries."""

from collections.abc import Iterator

_FIRST_DELAY_SECONDS = 0.02
_MAX_DELAY_SECONDS = 1.0


def backoff() -> Iterator[float]:
    """Yield the seconds to wait before each retry, without end."""
    delay = _FIRST_DELAY_SECONDS
    while True:
        yield delay
        delay = min(delay * 2, _MAX_DELAY_SECONDS)
