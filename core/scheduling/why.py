"""Why an application waits: the scheduler's own obstacles, put into words and numbers."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from clew.core.access.caller import USERS_AND_JOBS
from clew.core.applications.ask_state import Ask, Hold
from clew.core.applications.asks import HoldKind, Purpose
from clew.core.applications.lifecycle import ApplicationState, AttemptState
from clew.core.applications.reports import viewable
from clew.core.applications.spec import Kind
from clew.core.applications.state import Application
from clew.core.containers.state import Container
from clew.core.formats.versions import RELEASES
from clew.core.nodes.lifecycle import CONNECTED_STATES, NodeState
from clew.core.nodes.state import Node, slots_in
from clew.core.queries.base import LongQuery, QueryContext
from clew.core.resources import ZERO, Resource, format_amount
from clew.core.scheduling.candidate import Block, Candidate, Obstacle
from clew.core.scheduling.quotas import Ceiling, exceeded
from clew.core.state.cluster import Cluster
from clew.core.values.steps import Steps
from clew.core.values.units import FOREVER, format_time, plural

_NAMED = 3
_ASKS_EXPLAINED = 20
_NODES_SEARCHED = 1_000
"""For the applications that have the room. They are those that come nearest to having it free."""


class Reason(Struct, frozen=True, omit_defaults=True):
    """One thing that an application waits for. The amounts are by resource type, or else count applications."""

    code: str
    message: str
    ask: str | None = None
    """The key of the ask that waits."""
    queue: str | None = None
    limit: dict[str, int] | int | None = None
    used: dict[str, int] | int | None = None
    asked: dict[str, int] | None = None
    free: dict[str, int] | None = None
    holders: tuple[str, ...] = ()
    """The applications that have most of the room."""
    expected_start: int | None = None


class Explanation(Struct, frozen=True):
    application_id: str
    state: ApplicationState
    summary: str
    reasons: list[Reason]


class Explain(LongQuery[Explanation], frozen=True):
    """Why an application waits, who has the room, and what would let it run."""

    application_id: str
    roles = USERS_AND_JOBS

    def steps(self, view: QueryContext) -> Steps[Explanation]:
        app = viewable(view, self.application_id)
        found = yield from reasons(view.cluster, app, view.now)
        if not app.live:
            summary = f"{app.id} is {app.state}. {app.diagnostics}".strip()
        elif app.pending:
            summary = f"{app.id} has {app.used} in {app.queue}, and waits for {app.pending}."
        else:
            summary = f"{app.id} is {app.state} in {app.queue} with {app.used}, and waits for no room."
        return Explanation(app.id, app.state, summary, found)


def reasons(cluster: Cluster, app: Application, now: int) -> Steps[list[Reason]]:
    """One ask in each step."""
    found: list[Reason] = []
    for ask in list(islice((ask for ask in app.asks.values() if ask.pending), _ASKS_EXPLAINED)):
        if found:
            yield
        if ask.pending:
            found += _reasons_of(cluster, ask, now)
    return found or list(_waits_for_no_room(app))


def _reasons_of(cluster: Cluster, ask: Ask, now: int) -> list[Reason]:
    candidate = Candidate(cluster, ask, now)
    own = [_describe(candidate, obstacle) for obstacle in candidate.obstacles()]
    own = own or [Reason("unblocked", "Nothing that Clew knows of is in its way: it has yet to be given its room.")]
    own += _nodes_ruled_out(candidate) if candidate.nodes() is None else []
    own += [_own_hold(candidate, ask.hold)] if ask.hold else []
    return [replace(reason, ask=ask.key, asked=candidate.need.as_dict()) for reason in own]


def _waits_for_no_room(app: Application) -> Iterator[Reason]:
    if not app.live or not app.attempts:
        return
    if not app.attempt.is_active:
        left = plural(len(app.containers), "task")
        yield Reason("gang_restarting", f"The gang failed, and starts again once its last {left} have stopped.")
    elif app.attempt.state is AttemptState.LAUNCHED:
        whose = "Start it with the token from get_amrm_token." if app.spec.kind is Kind.UNMANAGED else "See its output."
        yield Reason("master_not_registered", f"Its master has not registered yet. {whose}")
    elif app.state is ApplicationState.ACCEPTED:
        nodes = _list(sorted({container.node or "" for container in app.containers.values()})[:_NAMED])
        yield Reason("starting", f"It has its room, and the agent on {nodes} has yet to report its start.")


def _describe(candidate: Candidate, obstacle: Obstacle) -> Reason:
    if obstacle.ceiling:
        return _ceiling(candidate, obstacle, obstacle.ceiling)
    match obstacle.block:
        case Block.RESERVATION_NOT_STARTED:
            reservation = candidate.cluster.reservations[candidate.app.spec.reservation_id or ""]
            start = reservation.due or candidate.now
            message = f"Its reservation, {reservation.id}, holds no room until {format_time(start)}. It starts then."
            return Reason(obstacle.block, message, expected_start=start)
        case Block.BACKING_OFF if (retries := candidate.app.retries) and (delay := retries.delay):
            message = f"It is backing off until {format_time(delay.until)}. {delay.reason}"
            return Reason(obstacle.block, message, expected_start=delay.until)
        case Block.QUEUE_RUNNING_APPS | Block.USER_RUNNING_APPS:
            return _running_limit(candidate, obstacle)
        case Block.MASTER_SHARE:
            return _master_share(candidate)
        case Block.NO_NODES:
            advice = "" if _out_of_service(candidate.cluster) else " Start one with `clew agent`."
            return Reason(obstacle.block, f"There are no nodes in service.{advice}")
        case Block.NO_MATCHING_NODE:
            return Reason(obstacle.block, _no_match(candidate))
        case Block.TOO_LARGE:
            return _too_large(candidate)
        case _:
            return _no_room(candidate)


def _ceiling(candidate: Candidate, obstacle: Obstacle, ceiling: Ceiling) -> Reason:
    most, used, path, need = ceiling.most, ceiling.used, ceiling.queue.path, candidate.need
    who, setting = (path, "max") if ceiling.user is None else (f"{ceiling.user} in {path}", "user_max")
    names = exceeded(most, used, need) or list(most)
    message = f"{who} may use {_amounts(names, Resource.of(most))}, has {_amounts(names, used)} in use, and this needs "
    holders = _holders(ceiling.containers(), names[0])
    if obstacle.hold:
        holders, rest = _held_for(candidate.cluster, obstacle.hold)
        message += f"{_amounts(names, need)}. What is left is {rest}"
    elif exceeded(most, ZERO, need):
        message += f"{_amounts(names, need)}. It cannot run until {setting} is raised or the cluster grows."
    else:
        message += f"{_amounts(names, need)}. Raise {setting}, or wait for {_list(holders)}."
    return Reason(obstacle.block, message, queue=path, limit=most, used=used.as_dict(), holders=holders)


def _running_limit(candidate: Candidate, obstacle: Obstacle) -> Reason:
    queue, user = obstacle.queue, candidate.app.user
    apps = (app for leaf in (queue or candidate.cluster.queues.root).leaves() for app in leaf.applications.values())
    running = [app.id for app in apps if app.live and app.launch_time and (queue or app.user == user)]
    limit = (queue.settings.max_running_apps or 0) if queue else candidate.user_running_limit()
    who, setting = (queue.path, "max_running_apps") if queue else (user, "user_max_running_apps")
    holders = tuple(sorted(running)[:_NAMED])
    message = f"{who} may run {plural(limit, 'application')} at once, and runs {len(running):,}. Raise {setting}"
    message += f", or wait for {_list(holders)}." if holders else "."
    path = queue.path if queue else None
    return Reason(obstacle.block, message, queue=path, limit=limit, used=len(running), holders=holders)


def _master_share(candidate: Candidate) -> Reason:
    leaf, most, need = candidate.leaf, candidate.master_limit(), candidate.need
    used = leaf.used_by_masters
    names = exceeded(most, used, need)
    masters = (c for app in leaf.applications.values() for c in app.containers.values() if c.purpose is Purpose.MASTER)
    holders = _holders(masters, names[0])
    message = (
        f"Masters in {leaf.path} may use {_amounts(names, Resource.of(most))}, have {_amounts(names, used)} in use, "
        f"and this one needs {_amounts(names, need)}. Raise max_master_share, or wait for {_list(holders)}."
    )
    return Reason(Block.MASTER_SHARE, message, queue=leaf.path, limit=most, used=used.as_dict(), holders=holders)


def _no_match(candidate: Candidate) -> str:
    demand, app = candidate.ask.demand, candidate.app
    if candidate.ask.purpose is Purpose.INCREASE:
        return (
            f"{candidate.ask.key} can grow only on {app.containers[candidate.ask.key].node}, which is not in service."
        )
    wishes = [f'has the label "{label}"' for label in demand.labels]
    if not demand.relax_locality:
        wishes.append(f"is in {_list(demand.hosts + demand.racks)}")
    if candidate.agent_level > 1:
        wishes.append(f"has an agent of Clew {RELEASES[candidate.agent_level]} or later")
    if app.blacklist:
        wishes.append("is off its blacklist")
    if candidate.leaf.settings.labels is not None:
        wishes.append(f"has only labels that {candidate.leaf.path} may use")
    return f"No node in service {' and '.join(wishes)}. Add such a node, or ask for less."


def _nodes_ruled_out(candidate: Candidate) -> Iterator[Reason]:
    """Why nodes that may look idle are of no use to it."""
    if outdated := candidate.outdated_nodes():
        message = (
            f"Its launch needs an agent of Clew {RELEASES[candidate.agent_level]} or later, which rules out "
            f"{plural(outdated, 'node')}. `clew node list` shows which agents to upgrade."
        )
        yield Reason("agent_too_old", message)
    if candidate.avoided and (retries := candidate.app.retries):
        name, first = min(retries.avoided.items(), key=lambda each: each[1].until)
        others = (
            f", and {plural(len(retries.avoided) - 1, 'other node')} for longer" if len(retries.avoided) > 1 else ""
        )
        yield Reason("avoiding_nodes", f"It keeps off {name} until {format_time(first.until)}{others}. {first.reason}")
    if suitable := [node for node in _out_of_service(candidate.cluster) if candidate.would_suit(node)]:
        node = min(suitable, key=lambda each: each.name)
        drain = f'It was drained: "{node.drain_reason}".' if node.drain_reason else ""
        more = f"`clew node list` shows {plural(len(suitable) - 1, 'other node')} out of service that would do."
        parts = f"{node.name} is {node.state}.", drain, node.diagnostics, more if len(suitable) > 1 else ""
        yield Reason("node_out_of_service", " ".join(filter(None, parts)))


def _out_of_service(cluster: Cluster) -> list[Node]:
    """The nodes that have an agent and are drained, unhealthy or suspended."""
    running = NodeState.RUNNING
    return [node for node in cluster.nodes.values() if node.state is not running and node.state in CONNECTED_STATES]


def _too_large(candidate: Candidate) -> Reason:
    size, capacities = candidate.size, candidate.capacities()
    most = sum(candidate.count_that_fit(capacity) * count for capacity, count in capacities)
    best = min((each for each, _ in capacities), key=lambda each: (size.shortfall(each).share_of(size), repr(each)))
    if most:
        message = (
            f"The gang needs {candidate.ask.batch:,} containers of {size} at once, and the nodes could hold {most:,}."
        )
    else:
        message = (
            f"No node is large enough for {size}: the nearest has {best} in all, and lacks {size.shortfall(best)}."
        )
    return Reason(Block.TOO_LARGE, f"{message} Add a node, or ask for less.", limit=best.as_dict())


def _no_room(candidate: Candidate) -> Reason:
    size, ask = candidate.size, candidate.ask
    wants = f"{ask.batch:,} containers of {size} at once" if ask.batch > 1 else str(size)
    wants = f"{size} more for {ask.key}" if ask.purpose is Purpose.INCREASE else wants
    if hold := candidate.hold_in_the_way():
        holders, rest = _held_for(candidate.cluster, hold)
        return Reason("room_held", f"It needs {wants}, and the room that is free is {rest}", holders=holders)
    every = candidate.choices(candidate.cluster.vacancies.all(ask.demand.labels))
    nodes = [node for node in every if size.fits_in(node.capacity)]
    fit = sum(size.count_that_fit(node.free) for node in nodes)
    short_of_slots = [node for node in nodes if candidate.slots_on(node) < size.count_that_fit(node.free)]
    if fit >= ask.batch and short_of_slots:
        return _no_slots(candidate, short_of_slots[0])
    shortfall = cache(lambda free: size.shortfall(free).share_of(size))
    nearest = heapq.nsmallest(_NODES_SEARCHED, nodes, key=lambda node: (shortfall(node.free), node.name))
    best = nearest[0]
    lacking = size.shortfall(best.free) or size
    scarce = max(lacking.as_dict(), key=lambda name: lacking[name] / (size[name] or 1))
    in_the_way = (each for node in nearest for each in candidate.containers_on(node) if not candidate.outlasts(each))
    holders = _holders(in_the_way, scarce)
    free = best.free.max(ZERO)
    found = f"there is room for {fit:,}" if fit else f"the node that comes nearest, {best.name}, has {free} free"
    message = f"It needs {wants}, and {found}. Wait for {_list(holders)}, or add a node."
    return Reason(Block.NO_ROOM, message, free=free.as_dict(), holders=holders)


def _no_slots(candidate: Candidate, node: Node) -> Reason:
    most = slots_in(node.capacity)
    holders = _holders((each for each in candidate.containers_on(node) if not each.resource.vcores), "memory_mb")
    message = (
        f"The nodes that have the memory take no more containers with no vcores: {node.name} takes {most:,}, "
        f"and has {node.used_slots:,}. Ask for 1 vcore, or wait for {_list(holders)}."
    )
    return Reason("container_limit", message, limit=most, used=node.used_slots, holders=holders)


def _own_hold(candidate: Candidate, hold: Hold) -> Reason:
    start = hold.expected_start if hold.expected_start < FOREVER else None
    where = f"on {_list(list(hold.nodes)[:_NAMED], 'and')}" if hold.nodes else f"in {hold.queue}"
    when = f"It should start by {format_time(start)}." if start else "The work in its way has no time limit."
    warned = [
        container
        for container in candidate.cluster.preempting.values()
        if container.preemption and container.preemption.for_application == candidate.app.id
    ]
    if hold.kind is HoldKind.TURN or not warned:
        return Reason("holding", f"Room {where} is kept for it as others leave. {when}", expected_start=start)
    holders = _holders(warned, "memory_mb")
    message = f"{plural(len(warned), 'container')} of {_list(holders, 'and')} will be preempted for it. {when}"
    return Reason("preempting", message, holders=holders, expected_start=start)


def _held_for(cluster: Cluster, hold: Hold) -> tuple[tuple[str, ...], str]:
    holder = next(ask.application_id for ask, each in cluster.queues.root.holds.items() if each is hold)
    why = {
        HoldKind.RESERVATION: "which has a reservation",
        HoldKind.PREEMPTION: "whose queue is owed it",
        HoldKind.TURN: "whose turn came first",
    }[hold.kind]
    by = f" that ends by {format_time(hold.expected_start)}" if hold.expected_start < FOREVER else ""
    return (holder,), f"kept for {holder}, {why}. Work with a time limit{by} may use it meanwhile."


def _holders(containers: Iterable[Container], name: str) -> tuple[str, ...]:
    amounts: Counter[str] = Counter()
    for container in containers:
        amounts[container.application_id] += container.resource[name]
    return tuple(sorted(+amounts, key=lambda each: (-amounts[each], each))[:_NAMED])


def _amounts(names: list[str], resource: Resource) -> str:
    return " and ".join(format_amount(name, resource[name]) for name in names)


def _list(items: Iterable[str], last: str = "or") -> str:
    *others, final = list(items) or ["other work"]
    return f"{', '.join(others)} {last} {final}" if others else final
