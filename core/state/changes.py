"""What recent events touched. It is not logged state: it only spares its readers from looking at everything."""

from clew.core.applications.ask_state import Ask


class Changes:
    """Read and cleared by the scheduler. A state with no scheduler clears it now and then.

    These are dicts because the order of a set differs between processes, and would reach the scheduler's choices.
    """

    def __init__(self) -> None:
        self.applications: dict[str, None] = {}
        self.asks: dict[Ask, None] = {}
        """Those whose count, demand or hold changed. Their applications are listed too."""
        self.freed_nodes: dict[str, None] = {}
        self.freed_queues: dict[tuple[str, str], None] = {}
        """Each leaf with the user whose room it was."""
        self.ended_applications: dict[tuple[str, str], None] = {}
        """Likewise."""
        self.ended_holds: dict[str, None] = {}
        """The queues that had them."""
        self.shares = False
        self.plans = False
        self.nodes = False
        """One came, went or changed, and with it every share and bound."""
        self.everything = True
        """The queue tree is a new one."""

    def __bool__(self) -> bool:
        # Whatever eases a node or a queue also changes an application, and a node changes what plans can promise.
        return bool(self.applications) or self.plans or self.everything

    def clear(self) -> None:
        self.applications.clear()
        self.asks.clear()
        self.freed_nodes.clear()
        self.freed_queues.clear()
        self.ended_applications.clear()
        self.ended_holds.clear()
        self.shares = self.plans = self.nodes = self.everything = False
