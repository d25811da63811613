"""Preemption: for a reservation, and for a queue that has long been below its minimum or its fair share.

Preemption cannot go round in circles, for three reasons. It never lifts a queue above its fair share, only a queue
above its share loses containers, and what is freed is held for the ask that it was freed for.
"""

from collections.abc import Callable, Iterator

from clew.core.applications.ask_state import Ask
from clew.core.applications.asks import HoldKind, Purpose
from clew.core.applications.events import HoldEnded, RoomHeld
from clew.core.applications.spec import STOP_GRACE, ApplicationSpec
from clew.core.applications.state import Application
from clew.core.applications.warning_signal import WarningCause
from clew.core.containers.events import GraceShortened, PreemptionWarned, PreemptionWithdrawn
from clew.core.containers.state import Container, Preemption
from clew.core.containers.warning_decisions import warn
from clew.core.events.base import Event
from clew.core.queues.state import Queue
from clew.core.reservations.state import Reservation
from clew.core.resources import ZERO, Resource
from clew.core.scheduling.ask_limits import AskLimit, blocking_limits, is_blocked_despite_reservation
from clew.core.scheduling.backfill import total_held
from clew.core.scheduling.candidate import Candidate
from clew.core.scheduling.node_filters import node_filters
from clew.core.scheduling.node_obstacles import narrowest_contention
from clew.core.scheduling.order import application_key
from clew.core.scheduling.preemption_victims import Eviction, EvictionRule, evicted_together
from clew.core.scheduling.queue_shares import instantaneous_share
from clew.core.scheduling.tasks_per_node import layout_key
from clew.core.state.cluster import Cluster
from clew.core.values.units import FOREVER, SECOND, format_time

SHARE_THRESHOLD = 0.5
RESERVATION_GRACE = SECOND
"""A reservation's victims get TERM this long before it starts, and KILL as it starts."""
HOLD_TIMEOUT = 2 * STOP_GRACE
"""How long after its expected start a hold ends, if its victims are gone and the ask has still not been granted."""

WakeAt = Callable[[int], None]
"""Requests another pass at a time, even if nothing changes."""


def preempt(cluster: Cluster, now: int, wake_at: WakeAt) -> Iterator[Event]:
    """End the preemption and reservation holds that are no longer needed, and warn new victims."""
    for ask, hold in list(cluster.queues.root.holds.items()):
        if hold.kind is not HoldKind.TURN:
            if hold.kind is HoldKind.PREEMPTION and not narrowest_contention(Candidate(cluster, ask, now)):
                yield HoldEnded(ask.application_id, ask.key)
            elif hold.expected_start + HOLD_TIMEOUT > now:
                wake_at(hold.expected_start + HOLD_TIMEOUT)
            elif not any(_is_for(container, ask) for container in cluster.preempting.values()):
                yield HoldEnded(ask.application_id, ask.key)
    for reservation in cluster.reservations.values():
        if reservation.applications:
            yield from _preempt_for_reservation(cluster, reservation, now, wake_at)
    for leaf in cluster.queues.values():
        timeouts = leaf.settings.preempt_for_min_after_ms, leaf.settings.preempt_for_share_after_ms
        if not leaf.is_parent and leaf.pending and timeouts != (None, None):
            yield from _preempt_for_queue(cluster, leaf, now, wake_at)


def withdraw_needless(cluster: Cluster, freed_nodes: set[str]) -> Iterator[Event]:
    """Withdraw the warnings that are no longer needed, starting with the oldest container's."""
    for container in reversed(list(cluster.preempting.values())):
        warning = None if container.stop else container.preemption
        if warning is None or (warning.for_node in cluster.nodes and warning.for_node not in freed_nodes):
            continue
        if not _is_needed(cluster, container, warning):
            yield PreemptionWithdrawn(container.id)


def _is_for(container: Container, ask: Ask) -> bool:
    warning = container.preemption
    return warning is not None and (warning.for_application, warning.for_ask) == (ask.application_id, ask.key)


def _is_needed(cluster: Cluster, container: Container, warning: Preemption) -> bool:
    app = cluster.applications.get(warning.for_application)
    ask = app.asks.get(warning.for_ask) if app else None
    holds = cluster.holds.get(warning.for_node or "", {})
    if warning.for_node is None:
        return ask is not None and ask.hold is not None and ask.hold.kind is not HoldKind.TURN
    claims = [each.demand.resource * h.nodes[warning.for_node] for each, h in holds.items() if h.kind != HoldKind.TURN]
    if not claims:
        return False
    node, unit = cluster.nodes[warning.for_node], set(evicted_together(cluster, container))
    others = (cluster.containers[each] for each in node.containers)
    can_wait = all(hold.kind is not HoldKind.RESERVATION for hold in holds.values())
    in_time = (
        c for c in others if (c.preemption and can_wait) or ((c.stop or c.preemption) and c.ends_by <= warning.kill_at)
    )
    leaving = Resource.total(c.resource for c in in_time if c not in unit)
    return not Resource.total(claims).fits_in(node.free + leaving)


def _being_freed_for(asks: Iterator[Ask]) -> Resource:
    return Resource.total(
        ask.demand.resource * ask.hold.count for ask in asks if ask.hold and ask.hold.kind is not HoldKind.TURN
    )


def _asks_without_hold(app: Application, kind: HoldKind) -> list[Ask]:
    asks = [ask for ask in app.asks.values() if ask.pending and ask.purpose is not Purpose.INCREASE]
    asks = [ask for ask in asks if ask.hold is None or ask.hold.kind not in (kind, HoldKind.RESERVATION)]
    return sorted(asks, key=lambda ask: (ask.demand.priority, ask.position))


def _preempt_for_reservation(cluster: Cluster, reservation: Reservation, now: int, wake_at: WakeAt) -> Iterator[Event]:
    # Nothing is preempted for a part of the reservation that is about to end.
    moments = [(now, reservation.room.min(reservation.booking.reserved_at(now + 2 * RESERVATION_GRACE)))]
    if reservation.due is not None:
        warn_at = reservation.due - max(cluster.queues.config.preemption_grace_ms, 2 * RESERVATION_GRACE)
        if warn_at <= now:
            moments.append((reservation.due, reservation.booking.reserved_at(reservation.due)))
        else:
            wake_at(warn_at)
    home = cluster.queues[reservation.queue]
    apps = [cluster.applications[application_id] for application_id in reservation.applications]

    def borrowers(leaf: Queue, used: Resource, amount: Resource, types: list[str]) -> bool:
        return leaf is home or _over_share(cluster, may_go_below=True)(leaf, used, amount, types)

    for start, room in moments:
        left = room - reservation.used - _being_freed_for(ask for app in apps for ask in app.asks.values())
        for ask in (ask for app in apps for ask in _asks_without_hold(app, HoldKind.RESERVATION)):
            candidate = Candidate(cluster, ask, now)
            if is_blocked_despite_reservation(candidate):
                continue
            count = min(ask.pending, ask.demand.resource.count_that_fit(left))
            stop_at, reason = max(now, start - RESERVATION_GRACE), f"{reservation.id} holds {room}"
            kill_at = stop_at + RESERVATION_GRACE
            reason += f" from {format_time(start)}." if start > now else "."
            # Try the reservation's own queue and those above their shares. A reservation is a promise, so if what they
            # would free is too scattered to use, any queue may lose containers.
            for rule in (borrowers, lambda *_: True):
                eviction = Eviction(candidate, HoldKind.RESERVATION, start, kill_at, rule)
                if eviction.plan(count):
                    yield from _evict_for_reservation(eviction, candidate, start, stop_at, reason)
                    left -= ask.demand.resource * sum(eviction.nodes.values())
                    break


def _preempt_for_queue(cluster: Cluster, leaf: Queue, now: int, wake_at: WakeAt) -> Iterator[Event]:
    settings, least, share = leaf.settings, leaf.bounds.min, instantaneous_share(cluster, leaf)
    threshold = SHARE_THRESHOLD if settings.preempt_share_threshold is None else settings.preempt_share_threshold
    stop_at, failed_keys = now + cluster.queues.config.preemption_grace_ms, set()
    kill_at = stop_at + STOP_GRACE
    has = leaf.used + _being_freed_for(iter(leaf.holds))

    def has_waited(ask: Ask, timeout: int | None) -> bool:
        due = FOREVER if timeout is None else ask.since + timeout
        if due > now:
            wake_at(due)
        return due <= now

    def below_min() -> bool:
        return bool(least) and has.share_of(least) < 1

    def below_share() -> bool:
        return has.share_of(share) < threshold

    if not below_min() and not below_share():
        return
    apps = sorted(leaf.applications.values(), key=lambda app: application_key(app, leaf, cluster.capacity))
    for ask in (ask for app in apps for ask in _asks_without_hold(app, HoldKind.PREEMPTION)):
        # Each claim is a count of containers, whether victims' queues may be left below their shares, and a reason.
        size, claims = ask.demand.resource, []
        if below_min() and least.min(size) and has_waited(ask, settings.preempt_for_min_after_ms):
            within = size.count_that_fit(
                Resource.of(share.as_dict() | {n: a for n, a in least.as_dict().items() if a}) - has
            )
            reason = f"{leaf.path} has {has}, and is guaranteed {least}."
            claims += [(within, True, reason), (max(within, ask.batch), False, reason)]
        if below_share() and has_waited(ask, settings.preempt_for_share_after_ms):
            claims.append((ask.pending, False, f"{leaf.path} has {has}, and its fair share is {share}."))
        app = cluster.applications[ask.application_id]
        key = ask.demand, ask.batch, node_filters(app, ask, leaf), layout_key(app, ask), len(claims)
        if not claims or key in failed_keys or not (size * ask.batch).fits_in((share - has).max(ZERO)):
            continue
        candidate = Candidate(cluster, ask, now)
        if not narrowest_contention(candidate) or not all(map(_is_queue_maximum, blocking_limits(candidate))):
            continue
        most = min(ask.pending, size.count_that_fit(share - has), _within_user_limits(candidate))
        for count, may_go_below, reason in claims:
            eviction = Eviction(
                candidate, HoldKind.PREEMPTION, stop_at, kill_at, _over_share(cluster, may_go_below=may_go_below)
            )
            if eviction.plan(min(count, most)):
                yield from _evict_for_queue(eviction, candidate, stop_at, reason)
                has += size * sum(eviction.nodes.values())
                break
        else:
            failed_keys.add(key)


def _is_queue_maximum(limit: AskLimit) -> bool:
    """A queue's `max` is the only limit that preempting other users' containers can lift."""
    return limit.quota is not None and limit.quota.user is None


def _within_user_limits(candidate: Candidate) -> int:
    most, rank = FOREVER, candidate.rank
    for quota in candidate.quotas:
        if quota.user is not None:
            used = quota.used + total_held(candidate.held_under(quota, rank))
            for name, limit in quota.limit.items():
                if candidate.size[name]:
                    most = min(most, (limit - used[name]) // candidate.size[name])
    return most


def _over_share(cluster: Cluster, *, may_go_below: bool) -> EvictionRule:
    """Only a queue above its share loses containers. Unless `may_go_below` is set, it must be left with its share."""

    def rule(leaf: Queue, used: Resource, amount: Resource, types: list[str]) -> bool:
        share = instantaneous_share(cluster, leaf)
        lost = ZERO if may_go_below else amount
        return leaf.settings.preemptable and any(used[n] > share[n] and used[n] - lost[n] >= share[n] for n in types)

    return rule


def _evict_for_queue(eviction: Eviction, candidate: Candidate, stop_at: int, reason: str) -> Iterator[Event]:
    """Each victim has all its grace, so the ask waits for the slowest."""
    gone = max((each.ends_by if each.stop else stop_at + each.grace_ms for each in eviction.victims), default=0)
    yield _hold(eviction, candidate, HoldKind.PREEMPTION, max(stop_at, gone - STOP_GRACE))
    for victim, node in eviction.victims.items():
        if not victim.stop:
            yield from _warn_victim(candidate, victim, node, stop_at, victim.grace_ms, reason)


def _evict_for_reservation(
    eviction: Eviction, candidate: Candidate, start: int, stop_at: int, reason: str
) -> Iterator[Event]:
    """Every victim is gone `RESERVATION_GRACE` after `stop_at`, whatever grace it asked for."""
    now, kill_at = candidate.now, stop_at + RESERVATION_GRACE
    yield _hold(eviction, candidate, HoldKind.RESERVATION, start)
    for victim, node in eviction.victims.items():
        if victim.stop:
            yield GraceShortened(victim.id, kill_at - now, candidate.app.id)
        else:
            term_at = _term_time(candidate.cluster.applications[victim.application_id].spec, now, stop_at, kill_at)
            yield from _warn_victim(candidate, victim, node, term_at, min(victim.grace_ms, kill_at - term_at), reason)


def _hold(eviction: Eviction, candidate: Candidate, kind: HoldKind, start: int) -> RoomHeld:
    return RoomHeld(candidate.app.id, candidate.ask.key, kind, sum(eviction.nodes.values()), eviction.nodes, start)


def _warn_victim(
    candidate: Candidate, victim: Container, node: str | None, term_at: int, grace_ms: int, reason: str
) -> Iterator[Event]:
    yield PreemptionWarned(victim.id, Preemption(term_at, candidate.app.id, candidate.ask.key, node, reason, grace_ms))
    if WarningCause.PREEMPTION not in victim.standing_warnings:
        yield from warn(candidate.cluster, victim, WarningCause.PREEMPTION, term_at)


def _term_time(spec: ApplicationSpec, now: int, stop_at: int, kill_at: int) -> int:
    """A victim that asked for a longer grace gets TERM before `stop_at`, but not within its signal's lead time."""
    if spec.kill_grace_ms is None:
        return stop_at
    return min(stop_at, max(kill_at - spec.kill_grace_ms, now + (spec.signal.lead_ms if spec.signal else 0)))
