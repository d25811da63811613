"""When a node's word on results is logged, and when a container's end waits for its results."""

from collections.abc import Iterator

from msgspec.structs import replace

from clew.core import ids
from clew.core.applications.state import Application
from clew.core.containers.lifecycle import COMPLETE, GRANTED
from clew.core.containers.state import Container
from clew.core.errors import InvalidRequestError
from clew.core.events.base import Event
from clew.core.nodes.features import STORE
from clew.core.nodes.state import Node
from clew.core.results.events import ResultsChanged, ResultsRemoved
from clew.core.results.outcomes import MAX_NOTE_LENGTH, OPEN_STATES, STORED_STATES, Results, ResultsState, ResultsTotals
from clew.core.state.cluster import Cluster
from clew.core.values import limits
from clew.core.values.units import FOREVER, SECOND

_DEADLINE_MARGIN = 15 * SECOND
"""Longer than a node holds back a container's end."""
_MAX_BYTES = 2**40


def totals_of(cluster: Cluster, app: Application) -> ResultsTotals | None:
    """None if no container of the application has results, as in a cluster with no store."""
    if app.results is None or app.id in cluster.applications:
        return app.results
    update = cluster.finished_store.update(app.id)
    return update.totals if update else app.results


def results_of(cluster: Cluster, app: Application, container: Container) -> Results | None:
    """None if the container has not ended, never ran, or ran in a cluster with no store."""
    if container.results is None:
        return None
    if not app.live and (totals := totals_of(cluster, app)) and totals.state is ResultsState.REMOVED:
        return Results(ResultsState.REMOVED, totals.notes[ResultsState.REMOVED])
    update = cluster.finished_store.update(container.id) if container.results.state in OPEN_STATES else None
    return update.results if update else container.results


def saves_results(cluster: Cluster, container: Container) -> bool:
    """Whether a live container has been launched on a node that will save its results."""
    node = cluster.nodes.get(container.node or "")
    return node is not None and container.phase is not GRANTED and STORE.name in node.description.features


def may_wait_for_results(cluster: Cluster, container: Container, now: int) -> bool:
    """Whether the end of a container that has exited can be put off. It must not be killed for a deadline meanwhile."""
    deadline = min(container.ends_by, cluster.applications[container.application_id].deadline or FOREVER)
    return cluster.format_level >= 2 and not container.stop and deadline > now + _DEADLINE_MARGIN


def change_results(cluster: Cluster, container: Container, results: Results) -> Iterator[Event]:
    """Log a container's results, unless they are already final or this tells nothing new."""
    app = cluster.application(container.application_id)
    known = results_of(cluster, app, container)
    if known is None:
        if container.phase is COMPLETE or cluster.format_level < 2:
            return
    elif known.state not in OPEN_STATES or results.state in (known.state, ResultsState.SAVING):
        return
    yield ResultsChanged(
        container.id,
        container.node or "",
        replace(results, note=results.note[:MAX_NOTE_LENGTH]),
        known.state if known else None,
        None if app.id in cluster.applications else totals_of(cluster, app),
    )


def lose_results(cluster: Cluster, node: Node, note: str) -> Iterator[Event]:
    """Mark as lost what a node had yet to save, including the results of the containers that it is running."""
    yield from lose_unsaved_results(cluster, node, note)
    for container in [each for each in map(cluster.container, node.containers) if saves_results(cluster, each)]:
        yield from change_results(cluster, container, Results(ResultsState.LOST, note))


def lose_unsaved_results(cluster: Cluster, node: Node, note: str) -> Iterator[Event]:
    for container_id in list(node.unsaved):
        yield from change_results(cluster, cluster.container(container_id), Results(ResultsState.LOST, note))


def remove_results(cluster: Cluster, app: Application, note: str, *, expired: bool = False) -> Iterator[Event]:
    totals = totals_of(cluster, app)
    if totals and totals.state is not ResultsState.REMOVED:
        nodes = (cluster.nodes[name] for name in app.nodes if name in cluster.nodes)
        unsaved_on = tuple(node.name for node in nodes if app.id in map(ids.application_of, node.unsaved))
        count = sum(totals.containers.values())
        yield ResultsRemoved(app.id, note, count, unsaved_on, app.finish_time if expired else None)


def require_valid(results: Results) -> None:
    """Check what an agent reports."""
    limits.require_length(results.key, "The key of a container's results", limits.MAX_URL)
    for number in (results.size_bytes, results.files, results.manifest_offset):
        limits.require_range(number, "The size of a container's results", 0, _MAX_BYTES)
    if results.state is ResultsState.REMOVED or (results.size_bytes and results.state not in STORED_STATES):
        raise InvalidRequestError(f"An agent cannot report these results as {results.state}.")
