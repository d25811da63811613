"""Whether a failure uses up a try, how long the retry waits, and which nodes it keeps off.

An end that is not the application's own fault uses up no try. So that such ends cannot repeat for ever, each one after
the first few delays the retry for longer, and past a cap they use up tries like any other. Preemption and drains
are exempt.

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
"""How many ends of one task, gang or master may use up no try."""
IMMEDIATE_RETRIES = 3
FIRST_DELAY, LONGEST_DELAY = SECOND, 15 * SECOND
DELAY_WINDOW = 10 * MINUTE
"""Only this recent ends lengthen a delay."""
FIRST_AVOIDANCE = 2 * MINUTE
"""It doubles with each failure."""
MAX_AVOIDED = 100
_LONGEST_REASON = 600


class Verdict(NamedTuple):
    counted: bool
    """Whether the end uses up a try."""
    note: str = ""
    """Why it does, if its exit status would not."""


def judge(cluster: Cluster, app: Application, container: Container, now: int, *, node_fault: bool) -> Verdict:
    """For a task or a master that has just ended without success."""
    status = container.exit_status or 0
    if status == ExitStatus.PREEMPTED:
        return Verdict(counted=False)
    recent = _interruptions(app, container, now - DAY)
    has_better_node = node_fault and _another_node_could_do_better(cluster, app, container, recent)
    if counts_toward_max_attempts(status) and not has_better_node:
        return Verdict(counted=True)
    ends = len(recent)
    if cluster.format_level > 1 and (has_better_node or not node_fault):
        # A job that waits for a busy node goes back to the faulty ones now and then, and each of those counts once.
        ends = len({each.position if each.node_fault is None else each.node for each in recent})
    if ends <= MAX_FREE_RETRIES_PER_DAY:
        return Verdict(counted=False)
    return Verdict(
        True, f" It was interrupted more than {MAX_FREE_RETRIES_PER_DAY} times in a day, so this used up a try."
    )


def restrict_retry(cluster: Cluster, app: Application, container: Container, ending: str, now: int) -> Iterator[Event]:
    """After a container's end, when the application will ask for another. `ending` says how it ended."""
    failures = app.failures_of(container)
    if cluster.format_level < 2 or app.retries is None or not failures:
        return
    last, reason = failures[-1], ending[:_LONGEST_REASON]
    if last.position != container.changed or (last.node_fault is None and counts_toward_max_attempts(last.exit_status)):
        return
    avoided, delay = app.retries.avoided, app.retries.delay
    if last.node_fault is not None and last.node not in avoided and len(avoided) < MAX_AVOIDED:
        times = _occasions(app, container, now - DAY)
        yield NodeAvoided(
            app.id, last.node, now + FIRST_AVOIDANCE * 2 ** (min(times, MAX_FREE_RETRIES_PER_DAY) - 1), reason
        )
    times = _occasions(app, container, now - DELAY_WINDOW)
    until = now + min(FIRST_DELAY * 2 ** max(times - IMMEDIATE_RETRIES - 1, 0), LONGEST_DELAY)
    if times > IMMEDIATE_RETRIES and not (delay and delay.until >= until):
        yield RetryDelayed(app.id, until, f"{reason} That makes {plural(times, 'such end')} in ten minutes.")


def lift_restrictions(app: Application, now: int) -> Iterator[Event]:
    """Those whose time has come."""
    retries = app.retries or Retries()
    if retries.delay and retries.delay.until <= now:
        yield RetryDelayEnded(app.id)
    yield from [NodeAvoidanceEnded(app.id, node) for node, each in retries.avoided.items() if each.until <= now]


def _interruptions(app: Application, container: Container, since: int) -> list[Failure]:
    return [each for each in app.failures_of(container) if each.is_interruption and each.time > since]


def _occasions(app: Application, container: Container, since: int) -> int:
    """A master's workers that fail together count as one."""
    recent = _interruptions(app, container, since)
    return len({each.time for each in recent}) if container.purpose is Purpose.WORKER else len(recent)


def _another_node_could_do_better(
    cluster: Cluster, app: Application, container: Container, recent: list[Failure]
) -> bool:
    failed = {each.node for each in recent if each.exit_status == COULD_NOT_START}.union(
        app.retries.avoided if app.retries else ()
    )
    candidate = Candidate(cluster, app.asks[container.key], container.finish_time)
    return candidate.could_fit(app.spec.tasks if app.spec.gang else 1, without=failed | {container.node or ""})
