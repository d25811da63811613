"""The query for what an application waits for, and what waits for it."""

from itertools import islice

from msgspec import Struct

from clew.core.access.caller import USERS_AND_JOBS
from clew.core.access.decisions import may_view
from clew.core.applications.dependencies import MAX_DEPENDENCIES, Condition
from clew.core.applications.lifecycle import ApplicationState, FinalStatus
from clew.core.applications.reports import viewable
from clew.core.applications.state import Application
from clew.core.queries.base import LongQuery, QueryContext
from clew.core.values import limits
from clew.core.values.steps import Steps, scan_in_steps


class Dependency(Struct, frozen=True, kw_only=True):
    """The application at the other end of a dependency. Any user may know these things of any application."""

    application_id: str
    name: str
    state: ApplicationState
    final_status: FinalStatus
    unmet_dependencies: int
    condition: Condition
    """How the earlier of the two applications must end."""
    met: bool


class DependencyReport(Struct, frozen=True, kw_only=True):
    dependencies: list[Dependency]
    """The applications on which it depends: first the unmet ones, and then those that did not succeed."""
    dependents: list[Dependency]
    """The applications that still wait for it, and that the caller may view, oldest first."""
    dependency_count: int
    """How many dependencies there are, including those beyond the limit."""
    dependent_count: int


class GetDependencies(LongQuery[DependencyReport], frozen=True):
    """The applications on which one depends, and those that wait for it."""

    application_id: str
    limit: int = MAX_DEPENDENCIES
    """The most to list of each."""
    roles = USERS_AND_JOBS

    def steps(self, view: QueryContext) -> Steps[DependencyReport]:
        limits.require_range(self.limit, "The limit", 1, MAX_DEPENDENCIES)
        cluster, app = view.cluster, viewable(view, self.application_id)
        conditions = app.spec.dependencies
        unmet, outcomes = (set(app.dependencies.unmet), app.dependencies.outcomes) if app.dependencies else (set(), {})
        ordered = sorted(conditions, key=lambda id_: (id_ not in unmet, outcomes.get(id_) is FinalStatus.SUCCEEDED))
        waiting = [cluster.applications[each] for each in cluster.dependents.of.get(app.id, ())]

        def dependents_among(others: list[Application]) -> list[Dependency]:
            visible = (other for other in others if may_view(cluster, view.caller, other))
            needs = ((other, other.dependencies and other.dependencies.unmet.get(app.id)) for other in visible)
            return [_describe(other, condition, met=False) for other, condition in needs if condition]

        dependents = yield from scan_in_steps(dependents_among, waiting)
        dependencies = []
        for other in islice(ordered, self.limit):
            dependencies.append(_describe(cluster.application(other), conditions[other], met=other not in unmet))
            yield
        return DependencyReport(
            dependencies=dependencies,
            dependents=dependents[: self.limit],
            dependency_count=len(conditions),
            dependent_count=len(dependents),
        )


def _describe(app: Application, condition: Condition, *, met: bool) -> Dependency:
    return Dependency(
        application_id=app.id,
        name=app.name,
        state=app.state,
        final_status=app.final_status,
        unmet_dependencies=app.unmet_dependencies,
        condition=condition,
        met=met,
    )
