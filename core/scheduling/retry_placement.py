"""The order in which a retry prefers nodes. No node is ruled out here, so it never decides whether an ask waits.

A job that crashes its node interrupts its neighbours too, and nothing shows which job did it. If they were all retried
by the same rule, they would land together each time and all reach the cap on interruptions. So work that keeps being
interrupted, called a suspect here, prefers nodes that run no suspect of another application.
"""

from collections.abc import Iterable, Iterator, Sequence

from clew.core.applications.ask_state import Ask
from clew.core.applications.asks import Purpose
from clew.core.applications.retry_state import WHOLE_ATTEMPT, Failure
from clew.core.applications.state import Application
from clew.core.nodes.state import Node
from clew.core.state.cluster import Cluster

_INTERRUPTIONS_OF_A_SUSPECT = 2
_NODES_SEARCHED = 16
"""After a large outage every node may have a suspect, so the search for one with none is bounded."""


def in_retry_order(cluster: Cluster, app: Application, ask: Ask, nodes: Iterable[Node]) -> Iterable[Node]:
    failures = _failures_of_next(app, ask)
    nodes = _failed_last(nodes, failures)
    return _apart_from_suspects(cluster, app, nodes) if _is_suspect(failures) else nodes


def _failures_of_next(app: Application, ask: Ask) -> Sequence[Failure]:
    """The failures of the task, gang or master that will be granted next. A master places its workers itself."""
    failures, again = app.retries.failures if app.retries else {}, app.tasks.again
    if ask.purpose is Purpose.MASTER or app.spec.gang:
        return failures.get(WHOLE_ATTEMPT, ())
    return failures.get(again[0], ()) if again and ask.purpose is Purpose.TASK else ()


def _failed_last(nodes: Iterable[Node], failures: Sequence[Failure]) -> Iterator[Node]:
    """Put the nodes that it failed on last, with the most recent failure at the very end."""
    last_failed, deferred = {failure.node: failure.position for failure in failures}, []
    for node in nodes:
        if node.name in last_failed:
            deferred.append(node)
        else:
            yield node
    yield from sorted(deferred, key=lambda node: last_failed[node.name])


def _apart_from_suspects(cluster: Cluster, app: Application, nodes: Iterable[Node]) -> Iterator[Node]:
    deferred, rest = [], iter(nodes)
    for node in rest:
        if not _has_other_suspect(cluster, app, node):
            yield node
            continue
        deferred.append(node)
        if len(deferred) == _NODES_SEARCHED:
            break
    yield from deferred
    yield from rest


def _has_other_suspect(cluster: Cluster, app: Application, node: Node) -> bool:
    containers = (cluster.containers[each] for each in node.containers)
    others = (each for each in containers if each.application_id != app.id)
    return any(_is_suspect(cluster.applications[each.application_id].failures_of(each)) for each in others)


def _is_suspect(failures: Sequence[Failure]) -> bool:
    """Whether work was interrupted so often that it may be the cause. Faults that a node reported do not count."""
    return sum(each.is_interruption and each.node_fault is None for each in failures) >= _INTERRUPTIONS_OF_A_SUSPECT
