"""What recent events have changed, so that the scheduler can look at only that. It is not part of the logged state."""

from clew.core.applications.ask_state import Ask


class Changes:
    """`apply` methods fill this in, and the scheduler reads and clears it. A replica clears it now and then.

    Dicts stand in for sets, whose order differs between processes and would make the scheduler's choices differ too.
    """

    def __init__(self) -> None:
        self.applications: dict[str, bool | None] = {}
        """The applications that changed. The value is True if only their containers did."""
        self.asks: dict[Ask, None] = {}
        """Asks whose count, demand or hold changed. Their applications are in `applications` too."""
        self.freed_nodes: dict[str, None] = {}
        """Nodes on which resources were released, or will be sooner than expected, or on which a hold changed."""
        self.freed_queues: dict[tuple[str, str], None] = {}
        """The same for queues: each leaf queue's path, with the user whose resources or hold it was."""
        self.ended_applications: dict[tuple[str, str], None] = {}
        """The leaf queue's path and the user of each application that ended."""
        self.ended_holds: dict[str, None] = {}
        """The paths of the leaf queues in which a hold ended or was replaced."""
        self.shares = False
        """Whether a queue gained its first live application or lost its last, which changes the fair shares."""
        self.plans = False
        """Whether the reservation plans, or the capacity behind them, changed."""
        self.nodes = False
        """Whether a node joined, left or changed, which changes every share and bound."""
        self.everything = True
        """Whether the queue tree is new, so that nothing computed from the old one holds."""

    def __bool__(self) -> bool:
        # Freeing resources also sets `applications`, and changing a node also sets `plans`.
        return bool(self.applications) or self.plans or self.everything

    def clear(self) -> None:
        self.applications.clear()
        self.asks.clear()
        self.freed_nodes.clear()
        self.freed_queues.clear()
        self.ended_applications.clear()
        self.ended_holds.clear()
        self.shares = self.plans = self.nodes = self.everything = False
