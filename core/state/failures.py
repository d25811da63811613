"""Records containers that failed, and strikes against nodes that failed to start them. Only `apply` methods call this.

It makes no decisions. `applications/retry_decisions.py` and `nodes/suspension_decisions.py` act on what it records.
"""

from clew.core.applications.retry_state import WORKERS, Failure, Retries, unit_of
from clew.core.applications.state import Application
from clew.core.applications.warning_signal import WarningCause
from clew.core.containers.exits import ExitStatus
from clew.core.containers.state import Container
from clew.core.nodes.lifecycle import CONNECTED_STATES
from clew.core.nodes.state import Node, Strikes
from clew.core.state.cluster import Cluster

_MAX_USERS = 2


def note_start(cluster: Cluster, app: Application, container: Container, node: Node) -> None:
    """Clear the node's strikes. The work can start, so count its earlier failures to start against their nodes."""
    node.strikes, node.strikes_from, node.suspensions = None, cluster.position, 0
    for failure in app.failures_of(container):
        if failure.unproven:
            failure.unproven = False
            other = cluster.nodes.get(failure.node)
            if other and failure.position > other.strikes_from:
                _add_strike(other, app.user, failure)


def note_end(cluster: Cluster, app: Application, container: Container, *, launched: bool) -> None:
    """Record a container's failure if it bears on a retry, or forget its task's failures if it succeeded."""
    if container.node is None or not app.live or container.exit_status == ExitStatus.PREEMPTED:
        return
    node, unit = cluster.nodes[container.node], unit_of(container, gang=app.spec.gang)
    told_to_leave = container.stop or WarningCause.DRAIN in container.warnings
    if node.drained and told_to_leave and container.exit_status == ExitStatus.ABORTED:
        return
    if container.task in app.tasks.being_killed:
        return
    if container.exit_status == ExitStatus.SUCCESS:
        if app.retries and unit >= 0:
            app.retries.failures.pop(unit, None)
        return
    reported = launched and container.stop is None and node.state in CONNECTED_STATES
    failure = Failure.of(container, cluster.position, reported=reported)
    if unit == WORKERS:
        # A master handles its workers' failures, releases and lost nodes itself. Record only what may need a backoff.
        relevant = reported and (failure.is_interruption or failure.unproven)
    else:
        # The containers of an attempt that has failed are stopped, which is not another failure.
        relevant = unit >= 0 or (container.attempt_id == app.attempt.id and app.attempt.is_active)
    if relevant:
        app.retries = app.retries or Retries()
        app.retries.add(unit, failure)


def _add_strike(node: Node, user: str, failure: Failure) -> None:
    strikes = node.strikes = node.strikes or Strikes()
    strikes.count += 1
    strikes.node_faults += failure.node_fault is not None
    if user not in strikes.users and len(strikes.users) < _MAX_USERS:
        strikes.users.append(user)
    # Everyone may read a node's report, so leave out other diagnostics, which may quote the job's command.
    strikes.last = failure.node_fault or f"The last ended with status {failure.exit_status}."
