"""The retry policy: whether a failure counts toward `max_attempts`, how long a retry waits, and which nodes it avoids.

An interruption is a failure that is not the application's own fault, such as a lost node, and its retry is free. So
that interruptions cannot repeat for ever, each one after the first few delays the retry for longer, and beyond a daily
cap they count like any other failure. Preemption and drains are always free.

A log at format level 1 cannot record a delay or an avoided node. The cap still applies there.
"""

from collections.abc import Iterator
from typing import NamedTuple

from clew.core.applications.asks import Purpose
from clew.core.applications.events import NodeAvoidanceEnded, NodeAvoided, RetryDelayed, RetryDelayEnded
from clew.core.applications.retry_state import Failure, Retries
from clew.core.applications.state import Application
from clew.core.containers.exits import COULD_NOT_START, ExitStatus, counts_toward_max_attempts
from clew.core.containers.state import Container
from clew.core.events.base import Event
from clew.core.scheduling.candidate import Candidate
from clew.core.state.cluster import Cluster
from clew.core.values.units import DAY, MINUTE, SECOND, plural

MAX_FREE_RETRIES_PER_DAY = 10
"""How many interruptions of one task, gang or master are retried without counting toward `max_attempts`."""
IMMEDIATE_RETRIES = 3
FIRST_DELAY, MAX_DELAY = SECOND, 15 * SECOND
DELAY_WINDOW = 10 * MINUTE
"""Only interruptions within this window lengthen the delay."""
FIRST_AVOIDANCE = 2 * MINUTE
"""How long a node is avoided after the first failure. The time doubles with each further failure."""
MAX_AVOIDED = 100
_MAX_REASON_LENGTH = 600


class RetryVerdict(NamedTuple):
    counted: bool
    """Whether the failure counts toward `max_attempts`."""
    note: str = ""
    """The explanation, if it counts only because of the daily cap."""


def classify_failure(
    cluster: Cluster, app: Application, container: Container, now: int, *, node_fault: bool
) -> RetryVerdict:
    """Decide whether the failure of a task or a master counts toward `max_attempts`."""
    status = container.exit_status or 0
    if status == ExitStatus.PREEMPTED:
        return RetryVerdict(counted=False)
    recent = _interruptions(app, container, now - DAY)
    has_better_node = node_fault and _another_node_could_do_better(cluster, app, container, recent)
    if counts_toward_max_attempts(status) and not has_better_node:
        return RetryVerdict(counted=True)
    ends = len(recent)
    if cluster.format_level > 1 and (has_better_node or not node_fault):
        # A job that waits for a busy node tries the faulty ones again now and then, so count each of those only once.
        ends = len({each.position if each.node_fault is None else each.node for each in recent})
    if ends <= MAX_FREE_RETRIES_PER_DAY:
        return RetryVerdict(counted=False)
    return RetryVerdict(
        True, f" It was interrupted more than {MAX_FREE_RETRIES_PER_DAY} times in a day, so this used up a try."
    )


def restrict_retry(cluster: Cluster, app: Application, container: Container, ending: str, now: int) -> Iterator[Event]:
    """Delay the retry of a failed container, or avoid its node, if needed. `ending` describes the failure."""
    failures = app.failures_of(container)
    if cluster.format_level < 2 or app.retries is None or not failures:
        return
    last, reason = failures[-1], ending[:_MAX_REASON_LENGTH]
    if last.position != container.changed or (last.node_fault is None and counts_toward_max_attempts(last.exit_status)):
        return
    avoided, delay = app.retries.avoided, app.retries.delay
    if last.node_fault is not None and last.node not in avoided and len(avoided) < MAX_AVOIDED:
        times = _count_interruptions(app, container, now - DAY)
        yield NodeAvoided(
            app.id, last.node, now + FIRST_AVOIDANCE * 2 ** (min(times, MAX_FREE_RETRIES_PER_DAY) - 1), reason
        )
    times = _count_interruptions(app, container, now - DELAY_WINDOW)
    until = now + min(FIRST_DELAY * 2 ** max(times - IMMEDIATE_RETRIES - 1, 0), MAX_DELAY)
    if times > IMMEDIATE_RETRIES and not (delay and delay.until >= until):
        yield RetryDelayed(app.id, until, f"{reason} That makes {plural(times, 'such end')} in ten minutes.")


def lift_restrictions(app: Application, now: int) -> Iterator[Event]:
    """End the delay and the node avoidances that have expired."""
    retries = app.retries or Retries()
    if retries.delay and retries.delay.until <= now:
        yield RetryDelayEnded(app.id)
    yield from [NodeAvoidanceEnded(app.id, node) for node, each in retries.avoided.items() if each.until <= now]


def _interruptions(app: Application, container: Container, since: int) -> list[Failure]:
    return [each for each in app.failures_of(container) if each.is_interruption and each.time > since]


def _count_interruptions(app: Application, container: Container, since: int) -> int:
    """Count the unit's interruptions since a time. A master's workers that fail together count as one."""
    recent = _interruptions(app, container, since)
    return len({each.time for each in recent}) if container.purpose is Purpose.WORKER else len(recent)


def _another_node_could_do_better(
    cluster: Cluster, app: Application, container: Container, recent: list[Failure]
) -> bool:
    failed = {each.node for each in recent if each.exit_status == COULD_NOT_START}.union(
        app.retries.avoided if app.retries else ()
    )
    candidate = Candidate(cluster, app.asks[container.key], container.finish_time)
    return candidate.could_fit_elsewhere(
        app.spec.tasks if app.spec.gang else 1, without=failed | {container.node or ""}
    )
