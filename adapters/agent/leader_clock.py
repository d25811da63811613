"""Converts the leader's times to this node's clock, with which a job will compare them."""

TOLERANCE_MS = 2000
"""A smaller change of the offset is put down to the network's delay."""


class LeaderClock:
    def __init__(self) -> None:
        self._offset_ms = 0

    def observe(self, leader_ms: int, local_ms: int) -> None:
        """Take in what the two clocks read at about the same moment."""
        if abs(local_ms - leader_ms - self._offset_ms) > TOLERANCE_MS:
            self._offset_ms = local_ms - leader_ms

    def to_local(self, leader_ms: int | None) -> int | None:
        return None if leader_ms is None else leader_ms + self._offset_ms
