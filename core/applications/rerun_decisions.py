"""What a rerun of an application submits."""

from typing import NamedTuple

from msgspec.structs import replace

from clew.core.access.caller import Caller
from clew.core.applications.lifecycle import FinalStatus
from clew.core.applications.spec import ApplicationSpec, Kind
from clew.core.applications.state import Application
from clew.core.applications.task_state import TaskState
from clew.core.errors import AccessDeniedError, ConflictError
from clew.core.state.cluster import Cluster
from clew.core.values import bit_sets
from clew.core.values.bit_sets import BitSet


class RerunPlan(NamedTuple):
    spec: ApplicationSpec
    omitted: BitSet
    """The ordinals of the tasks that are left out. The spec keeps them, so `CLEW_TASK_COUNT` stays the same."""


def plan_rerun(cluster: Cluster, caller: Caller, app: Application, *, failed_only: bool) -> RerunPlan:
    """Not even an administrator may rerun another user's application: it would run with that user's secrets."""
    cluster.require_level(2, "Rerunning an application")
    if caller.user != app.user:
        raise AccessDeniedError(f"Only its owner, {app.user}, may rerun {app.id}, because it has their environment.")
    if app.spec.kind is Kind.UNMANAGED:
        raise ConflictError(f"{app.id} has an unmanaged master, so Clew has no command to run. Start it yourself.")
    # Those that it waited for have ended, or it has been killed because of one. Neither should settle the rerun.
    spec = replace(app.spec, after=(), after_failure=(), after_any=())
    reservation = cluster.reservations.get(spec.reservation_id or "")
    if spec.reservation_id and not (reservation and reservation.live):
        spec = replace(spec, reservation_id=None, queue=app.queue)
    return RerunPlan(spec, _all_but_failed(app) if failed_only else app.tasks.omitted)


def _all_but_failed(app: Application) -> BitSet:
    if app.live:
        raise ConflictError(f"{app.id} is still {app.state}. Wait for it to end, or kill it, before you use --failed.")
    if app.final_status is FinalStatus.SUCCEEDED:
        raise ConflictError(f"{app.id} succeeded, so nothing of it failed. Leave out --failed to run it all again.")
    if app.spec.kind is not Kind.TASKS or app.spec.gang:
        return b""
    succeeded = app.task_masks()[TaskState.SUCCEEDED]
    if succeeded.bit_count() == app.task_count:
        raise ConflictError(f"Every task of {app.id} succeeded. Leave out --failed to run them all again.")
    return bit_sets.from_mask(succeeded | bit_sets.to_mask(app.tasks.omitted))
