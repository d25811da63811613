"""What has been taken from the topic of requests."""

from msgspec import Struct


class Intake(Struct):
    """How far the leader has read."""
