"""`tasks_per_node`: how an application's tasks are divided among nodes.

Independent tasks have a *cap*: a node runs at most that many at once. A gang has *blocks*: each of its nodes runs
exactly that many, and one more node runs the remainder. Frameworks that compute ranks from a node's rank need that.
"""

from collections.abc import Hashable, Iterable

from clew.core.applications.ask_state import Ask
from clew.core.applications.asks import Purpose
from clew.core.applications.state import Application


def layout_key(app: Application, ask: Ask) -> Hashable:
    """Equal for asks that the setting affects alike. Once an application has run, its cap depends on its tasks."""
    per_node = app.spec.tasks_per_node
    if per_node is None or ask.purpose is not Purpose.TASK:
        return None
    return (per_node, app.id) if app.launch_time and not app.spec.gang else per_node


def blocks_of(wanted: int, block: int) -> list[tuple[int, int]]:
    """The sizes of a gang's blocks, largest first, each with the number of nodes that run a block of that size."""
    full, remainder = divmod(wanted, block)
    return [(size, nodes) for size, nodes in ((block, full), (remainder, 1)) if size and nodes]


def block_for(room: int, left: int, block: int) -> int:
    """How many tasks a node with room for `room` takes, when `left` of the gang have no node yet.

    Offering nodes to this in any order places the whole gang whenever that is possible.
    """
    if room >= block <= left:
        return block
    return left % block if room >= left % block else 0


def blocks_fit(rooms: Iterable[int], wanted: int, block: int) -> bool:
    for room in rooms:
        wanted -= block_for(room, wanted, block)
        if not wanted:
            return True
    return False
