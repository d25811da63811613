"""Where a gang's tasks are, and the ranks that follow from that."""

from msgspec import Struct


class GangNode(Struct):
    """One node's part of a gang. The scheduler gives each node consecutive tasks."""

    rank: int
    first_task: int
    tasks: int = 0
