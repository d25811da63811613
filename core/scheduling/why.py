"""Answers `clew why`: it runs the scheduler's own tests on each waiting ask, and each obstacle explains itself."""

from collections.abc import Iterator
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from clew.core.access.caller import USERS_AND_JOBS
from clew.core.applications.ask_state import Ask, Hold
from clew.core.applications.asks import TASKS_KEY, HoldKind
from clew.core.applications.dependency_state import Dependencies
from clew.core.applications.lifecycle import ApplicationState, AttemptState
from clew.core.applications.reports import viewable
from clew.core.applications.spec import Kind
from clew.core.applications.state import Application
from clew.core.queries.base import LongQuery, QueryContext
from clew.core.resources import MEMORY
from clew.core.scheduling import excluded_nodes
from clew.core.scheduling.candidate import Candidate
from clew.core.scheduling.node_obstacles import capped_nodes, obstacles
from clew.core.scheduling.reasons import MAX_NAMED, Reason, describe_conditions, join, largest_users, some_of
from clew.core.state.cluster import Cluster
from clew.core.values.steps import Steps
from clew.core.values.units import FOREVER, format_duration, format_time, plural

ASKS_EXPLAINED = 20


class Explanation(Struct, frozen=True):
    application_id: str
    state: ApplicationState
    summary: str
    reasons: list[Reason]
    """What it waits for now."""
    waits: list[Reason] = []
    """Once it has ended, what it waited for, oldest first."""


class Explain(LongQuery[Explanation], frozen=True):
    """Why an application waits, what is short, and what would let it run. Once it has ended, what it waited for."""

    application_id: str
    roles = USERS_AND_JOBS

    def steps(self, view: QueryContext) -> Steps[Explanation]:
        """The state does not hold past waits, so whoever has the log's index adds `waits`."""
        app = viewable(view, self.application_id)
        found = yield from reasons(view.cluster, app, view.now)
        summary = _summary(app)
        if app.live and app.spec.independent:
            summary += f" It has {plural(app.task_count, 'task')}: {app.task_counts()}."
        return Explanation(app.id, app.state, summary, found)


def _summary(app: Application) -> str:
    if app.live and app.pending:
        return f"{app.id} has {app.used} in {app.queue}, and waits for {app.pending}."
    if app.awaits_dependencies:
        return f"{app.id} is {app.state} in {app.queue}, and asks for no resources until its dependencies are met."
    if app.live:
        return f"{app.id} is {app.state} in {app.queue} with {app.used}, and waits for no resources."
    wait = format_duration(app.wait_ms(app.finish_time))
    if not app.eligible_time:
        waited = "Its dependencies were never met."
    elif app.launch_time:
        waited = f"It waited {wait} for its first container."
    else:
        waited = f"It was given no container in the {wait} that it waited."
    return f"{app.id} is {app.state}. {waited} {app.diagnostics}".strip()


def reasons(cluster: Cluster, app: Application, now: int) -> Steps[list[Reason]]:
    """All that an application waits for now. Each step explains one ask."""
    found: list[Reason] = []
    for ask in list(islice((ask for ask in app.asks.values() if ask.pending), ASKS_EXPLAINED)):
        if found:
            yield
        if ask.pending:
            found += _reasons_of(cluster, ask, now)
    return found or list(_reasons_besides_resources(cluster, app))


def _reasons_of(cluster: Cluster, ask: Ask, now: int) -> list[Reason]:
    candidate = Candidate(cluster, ask, now)
    found = [obstacle.explain(candidate) for obstacle in obstacles(candidate)]
    found = found or [Reason("unblocked", "Nothing that Clew knows of is in its way. It has not been granted yet.")]
    if candidate.find_nodes() is None:
        found += *capped_nodes(candidate), *excluded_nodes.details(candidate)
    found += [_own_hold(candidate, ask.hold)] if ask.hold else []
    return [replace(reason, ask=ask.key, asked=candidate.need.as_dict()) for reason in found]


def _reasons_besides_resources(cluster: Cluster, app: Application) -> Iterator[Reason]:
    if not app.live or not app.attempts:
        return
    if app.dependencies and app.awaits_dependencies:
        yield _unmet_dependencies(cluster, app.dependencies)
    elif not app.attempt.is_active:
        left = "task has" if len(app.containers) == 1 else f"{plural(len(app.containers), 'task')} have"
        yield Reason("gang_restarting", f"The gang failed, and starts again once its last {left} stopped.")
    elif (cap := app.spec.max_parallel) and len(app.containers) >= cap and (waiting := app.task_counts().waiting):
        message = (
            f"It may run {plural(cap, 'task')} at once (--max-parallel). {waiting:,} more will start as those end."
        )
        yield Reason("max_parallel", message, ask=TASKS_KEY, limit=cap, used=len(app.containers))
    elif app.attempt.state is AttemptState.LAUNCHED:
        advice = (
            "Start it with the token from get_amrm_token." if app.spec.kind is Kind.UNMANAGED else "See its output."
        )
        yield Reason("master_not_registered", f"Its master has not registered yet. {advice}")
    elif app.state is ApplicationState.ACCEPTED:
        nodes = some_of(sorted({container.node or "" for container in app.containers.values()}), "node", "or")
        yield Reason(
            "starting", f"It has been granted its resources. The agent on {nodes} has not yet reported its start."
        )


def _unmet_dependencies(cluster: Cluster, dependencies: Dependencies) -> Reason:
    first = tuple(islice(dependencies.unmet, MAX_NAMED))
    message = f"It waits for {describe_conditions(dependencies.unmet)}."
    for other in filter(None, map(cluster.applications.get, first)):
        if not other.live:
            message += f" {other.id} is {other.state}, and its containers have not all ended yet."
    return Reason("dependency", message, holders=first)


def _own_hold(candidate: Candidate, hold: Hold) -> Reason:
    start = hold.expected_start if hold.expected_start < FOREVER else None
    where = f"on {some_of(list(hold.nodes), 'node')}" if hold.nodes else f"in {hold.queue}"
    when = f"It should start by {format_time(start)}." if start else "The work in its way has no time limit."
    warned = [
        container
        for container in candidate.cluster.preempting.values()
        if container.preemption and container.preemption.for_application == candidate.app.id
    ]
    if hold.kind is HoldKind.TURN or not warned:
        return Reason("holding", f"Resources {where} are kept for it as they come free. {when}", expected_start=start)
    holders = largest_users(warned, MEMORY, candidate.app)
    message = f"{plural(len(warned), 'container')} of {join(holders, 'and')} will be preempted for it. {when}"
    return Reason("preempting", message, holders=holders, expected_start=start)
