"""Which commands on an application would be accepted, found by deciding them and discarding their events.

A command raises its refusal before its first event, and only applying an event changes the state. So asking for the
first event runs all of the command's checks and has no effect.
"""

from msgspec import Struct

from clew.core.applications.commands import KillApplication, MoveApplication
from clew.core.applications.rerun_decisions import plan_rerun
from clew.core.applications.state import Application
from clew.core.commands.base import Command
from clew.core.errors import ClewError
from clew.core.queries.base import LongQuery, QueryContext
from clew.core.values.steps import Steps


class AvailableActions(Struct, frozen=True):
    kill: bool = False
    move_to: tuple[str, ...] = ()
    """The other queues that would take the application, in name order."""
    rerun: bool = False
    """It has ended, and is the caller's to rerun. Its queue or the loss of its files may still refuse that."""
    rerun_failed: bool = False
    """A rerun could leave out tasks that succeeded."""


class GetAvailableActions(LongQuery[AvailableActions], frozen=True):
    """Whether the caller could kill an application now and where they could move it, or how they could rerun it."""

    application_id: str

    def steps(self, view: QueryContext) -> Steps[AvailableActions]:
        app = view.cluster.application(self.application_id)
        if not app.live:
            return _reruns(app, view)
        # Both commands need the right to modify it, so this spares a check of every queue.
        if not _would_take_effect(KillApplication(app.id), view):
            return AvailableActions()
        queues = []
        for path in sorted(leaf.path for leaf in view.cluster.queues.root.leaves()):
            if _would_take_effect(MoveApplication(app.id, path), view):
                queues.append(path)
            yield
        return AvailableActions(kill=True, move_to=tuple(queues))


def _reruns(app: Application, view: QueryContext) -> AvailableActions:
    def left_out(*, failed_only: bool) -> bytes | None:
        try:
            return plan_rerun(view.cluster, view.caller, app, failed_only=failed_only).omitted
        except ClewError:
            return None

    whole = left_out(failed_only=False)
    return AvailableActions(rerun=whole is not None, rerun_failed=left_out(failed_only=True) not in (None, whole))


def _would_take_effect(command: Command[None], view: QueryContext) -> bool:
    try:
        return next(iter(command.decide(view.cluster, view.caller, view.now)), None) is not None
    except ClewError:
        return False
