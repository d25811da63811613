"""What follows for an application when those on which it depends end: it asks for resources, or it is killed.

A dependent has an attempt from the start, but no ask, so the scheduler does not see it. An application counts as ended
here once its last container has, so that a dependent never overlaps it. The decision that ends it does nothing for its
dependents. The engine finds them in `cluster.dependents.due`, which follows from the state, and settles a bounded
number in each decision. So a long chain needs no recursion, and a new leader continues where the old one stopped.
"""

from collections.abc import Iterator
from itertools import islice

from clew.core.applications.decisions import end_application, place_ask
from clew.core.applications.dependency_events import DependenciesEnded, DependenciesMet
from clew.core.applications.lifecycle import ApplicationState, FinalStatus
from clew.core.applications.spec import ApplicationSpec
from clew.core.applications.state import Application
from clew.core.errors import ApplicationNotFoundError, InvalidRequestError
from clew.core.events.base import Event
from clew.core.ids import ApplicationId
from clew.core.queues.state import Queue
from clew.core.state.cluster import Cluster
from clew.core.values.units import FOREVER

MAX_DEPENDENTS_PER_DECISION = 100


def deadline_for(spec: ApplicationSpec, leaf: Queue, now: int) -> int | None:
    """When the application's lifetime ends, if it begins now."""
    settings = leaf.settings
    lifetime = min(spec.lifetime_ms or settings.default_lifetime_ms or FOREVER, settings.max_lifetime_ms or FOREVER)
    return now + lifetime if lifetime < FOREVER else None


def already_met(cluster: Cluster, spec: ApplicationSpec) -> dict[str, FinalStatus]:
    """The outcomes that already meet a submission's dependencies. Raises if it names an unknown application."""
    conditions = spec.dependencies
    gone = [other for other in conditions if other not in cluster.applications]
    outcomes = cluster.finished_store.outcomes(gone)
    for other in gone:
        if other not in outcomes:
            if (in_full := ApplicationId(other)) != other:
                raise InvalidRequestError(f"Write the id of a dependency in full: {in_full}.")
            raise ApplicationNotFoundError(
                f"There is no {other} to depend on. Submit it first. `clew app list --all` shows every application."
            )
    return {other: outcomes[other] for other in gone if conditions[other].is_met_by(outcomes[other])}


def meet_dependencies(
    cluster: Cluster, app: Application, outcomes: dict[str, FinalStatus], now: int
) -> Iterator[Event]:
    """Log outcomes that meet some dependencies. If no others are left, the application asks for its resources."""
    assert app.dependencies is not None
    if outcomes:
        yield DependenciesEnded(app.id, outcomes)
    if not app.dependencies.unmet:
        yield DependenciesMet(app.id, app.deadline or deadline_for(app.spec, cluster.queues[app.queue], now))
        yield from place_ask(cluster, app)


def settle_dependents(cluster: Cluster, ended_id: str, now: int) -> Iterator[Event]:
    """Release or kill some of the applications that wait for one that has ended."""
    outcome = cluster.finished_store.outcomes([ended_id])[ended_id]
    for dependent in list(islice(cluster.dependents.of[ended_id], MAX_DEPENDENTS_PER_DECISION)):
        app = cluster.applications[dependent]
        assert app.dependencies is not None
        condition = app.dependencies.unmet[ended_id]
        if condition.is_met_by(outcome):
            yield from meet_dependencies(cluster, app, {ended_id: outcome}, now)
        else:
            yield DependenciesEnded(app.id, {ended_id: outcome})
            cause = f"It needed {ended_id} to {condition.verb}, and that ended as {outcome}."
            yield from end_application(cluster, app, ApplicationState.KILLED, cause, now)
