"""Taking room back: for a reservation, and for a queue that has long been below its minimum or its fair share.

It settles, because a claim never lifts a queue above its fair share and only a queue above its share can lose
containers, and because the freed room is held for the claimant.
"""

from collections.abc import Callable, Iterator

from clew.core.applications.ask_state import Ask
from clew.core.applications.asks import HoldKind, Purpose
from clew.core.applications.decisions import STOP_GRACE
from clew.core.applications.events import HoldEnded, RoomHeld
from clew.core.applications.state import Application
from clew.core.containers.events import PreemptionWarned, PreemptionWithdrawn
from clew.core.containers.state import Container, Preemption
from clew.core.events.base import Event
from clew.core.queues.state import Queue
from clew.core.reservations.state import Reservation
from clew.core.resources import ZERO, Resource
from clew.core.scheduling.backfill import promised
from clew.core.scheduling.candidate import Block, Candidate
from clew.core.scheduling.eviction import Eviction, Rule, evicted_together
from clew.core.scheduling.order import application_key
from clew.core.scheduling.queue_shares import instantaneous_share
from clew.core.scheduling.starvation_holds import crowding
from clew.core.state.cluster import Cluster
from clew.core.values.units import FOREVER, SECOND, format_time

SHARE_THRESHOLD = 0.5
RESERVATION_GRACE = SECOND
"""Between TERM and KILL, which therefore come this long before a reservation starts and as it does."""
CLAIM_PATIENCE = 2 * STOP_GRACE

Remind = Callable[[int], None]
"""Asks to be called again at a time, even if nothing changes."""


def claim(cluster: Cluster, now: int, remind: Remind) -> Iterator[Event]:
    for ask, hold in list(cluster.queues.root.holds.items()):
        if hold.kind is not HoldKind.TURN:
            if hold.kind is HoldKind.PREEMPTION and not crowding(Candidate(cluster, ask, now)):
                yield HoldEnded(ask.application_id, ask.key)
            elif hold.expected_start + CLAIM_PATIENCE > now:
                remind(hold.expected_start + CLAIM_PATIENCE)
            elif not any(_is_for(container, ask) for container in cluster.preempting.values()):
                yield HoldEnded(ask.application_id, ask.key)
    for reservation in cluster.reservations.values():
        if reservation.applications:
            yield from _claim_reserved(cluster, reservation, now, remind)
    for leaf in cluster.queues.values():
        timeouts = leaf.settings.preempt_for_min_after_ms, leaf.settings.preempt_for_share_after_ms
        if not leaf.is_parent and leaf.pending and timeouts != (None, None):
            yield from _claim_share(cluster, leaf, now, remind)


def withdraw_needless(cluster: Cluster, freed_nodes: set[str]) -> Iterator[Event]:
    """Spare warned containers whose room is no longer needed, the oldest first."""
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
    leaving = Resource.total(c.resource for c in others if (c.stop or c.preemption) and c not in unit)
    return not Resource.total(claims).fits_in(node.free + leaving)


def _claimed(asks: Iterator[Ask]) -> Resource:
    return Resource.total(
        ask.demand.resource * ask.hold.count for ask in asks if ask.hold and ask.hold.kind is not HoldKind.TURN
    )


def _unclaimed(app: Application, kind: HoldKind) -> list[Ask]:
    asks = [ask for ask in app.asks.values() if ask.pending and ask.purpose is not Purpose.INCREASE]
    asks = [ask for ask in asks if not app.is_backing_off(ask)]
    asks = [ask for ask in asks if ask.hold is None or ask.hold.kind not in (kind, HoldKind.RESERVATION)]
    return sorted(asks, key=lambda ask: (ask.demand.priority, ask.position))


def _claim_reserved(cluster: Cluster, reservation: Reservation, now: int, remind: Remind) -> Iterator[Event]:
    # Room that is about to be given up is not worth stopping anything for.
    moments = [(now, reservation.room.min(reservation.booking.reserved_at(now + 2 * RESERVATION_GRACE)))]
    if reservation.due is not None:
        warn_at = reservation.due - max(cluster.queues.config.preemption_grace_ms, 2 * RESERVATION_GRACE)
        if warn_at <= now:
            moments.append((reservation.due, reservation.booking.reserved_at(reservation.due)))
        else:
            remind(warn_at)
    home = cluster.queues[reservation.queue]
    apps = [cluster.applications[application_id] for application_id in reservation.applications]

    def borrowers(leaf: Queue, used: Resource, amount: Resource, types: list[str]) -> bool:
        return leaf is home or _over_share(cluster, firm=True)(leaf, used, amount, types)

    for start, room in moments:
        left = room - reservation.used - _claimed(ask for app in apps for ask in app.asks.values())
        for ask in (ask for app in apps for ask in _unclaimed(app, HoldKind.RESERVATION)):
            count = min(ask.pending, ask.demand.resource.count_that_fit(left))
            stop_at, reason = max(now, start - RESERVATION_GRACE), f"{reservation.id} holds {room}"
            reason += f" from {format_time(start)}." if start > now else "."
            # A promise is kept even if the borrowers' room is scattered over nodes where it is of no use.
            for rule in (borrowers, lambda *_: True):
                eviction = Eviction(Candidate(cluster, ask, now), HoldKind.RESERVATION, start, stop_at, rule)
                if eviction.plan(count):
                    yield from _evict(eviction, ask, HoldKind.RESERVATION, start, stop_at, reason, RESERVATION_GRACE)
                    left -= ask.demand.resource * sum(eviction.nodes.values())
                    break


def _claim_share(cluster: Cluster, leaf: Queue, now: int, remind: Remind) -> Iterator[Event]:
    settings, least, share = leaf.settings, leaf.bounds.min, instantaneous_share(cluster.queues, leaf)
    threshold = SHARE_THRESHOLD if settings.preempt_share_threshold is None else settings.preempt_share_threshold
    stop_at, hopeless = now + cluster.queues.config.preemption_grace_ms, set()
    has = leaf.used + _claimed(iter(leaf.holds))

    def has_waited(ask: Ask, timeout: int | None) -> bool:
        due = FOREVER if timeout is None else ask.since + timeout
        if due > now:
            remind(due)
        return due <= now

    def below_min() -> bool:
        return bool(least) and has.share_of(least) < 1

    def below_share() -> bool:
        return has.share_of(share) < threshold

    if not below_min() and not below_share():
        return
    apps = sorted(leaf.applications.values(), key=lambda app: application_key(app, leaf, cluster.capacity))
    for ask in (ask for app in apps for ask in _unclaimed(app, HoldKind.PREEMPTION)):
        size, claims = ask.demand.resource, []
        if below_min() and least.min(size) and has_waited(ask, settings.preempt_for_min_after_ms):
            within = size.count_that_fit(
                Resource.of(share.as_dict() | {n: a for n, a in least.as_dict().items() if a}) - has
            )
            reason = f"{leaf.path} has {has}, and is guaranteed {least}."
            claims += [(within, True, reason), (max(within, ask.batch), False, reason)]
        if below_share() and has_waited(ask, settings.preempt_for_share_after_ms):
            claims.append((ask.pending, False, f"{leaf.path} has {has}, and its fair share is {share}."))
        kind = ask.demand, ask.batch, cluster.applications[ask.application_id].node_rules(ask), len(claims)
        if not claims or kind in hopeless or not (size * ask.batch).fits_in((share - has).max(ZERO)):
            continue
        candidate = Candidate(cluster, ask, now)
        if not crowding(candidate) or any(each.block is not Block.QUEUE_MAX for each in candidate.limits()):
            continue
        most = min(ask.pending, size.count_that_fit(share - has), _within_user_limits(candidate))
        for count, firm, reason in claims:
            eviction = Eviction(candidate, HoldKind.PREEMPTION, stop_at, stop_at, _over_share(cluster, firm=firm))
            if eviction.plan(min(count, most)):
                yield from _evict(eviction, ask, HoldKind.PREEMPTION, stop_at, stop_at, reason, STOP_GRACE)
                has += size * sum(eviction.nodes.values())
                break
        else:
            hopeless.add(kind)


def _within_user_limits(candidate: Candidate) -> int:
    most, rank = FOREVER, candidate.rank
    for ceiling in candidate.ceilings:
        if ceiling.user is not None:
            used = ceiling.used + promised(candidate.claims_under(ceiling, rank))
            for name, limit in ceiling.most.items():
                if candidate.size[name]:
                    most = min(most, (limit - used[name]) // candidate.size[name])
    return most


def _over_share(cluster: Cluster, *, firm: bool) -> Rule:
    """A firm claim may take from any queue above its share. Another must leave the queue with its share."""

    def rule(leaf: Queue, used: Resource, amount: Resource, types: list[str]) -> bool:
        share = instantaneous_share(cluster.queues, leaf)
        lost = ZERO if firm else amount
        return leaf.settings.preemptable and any(used[n] > share[n] and used[n] - lost[n] >= share[n] for n in types)

    return rule


def _evict(
    eviction: Eviction, ask: Ask, kind: HoldKind, start: int, stop_at: int, reason: str, grace_ms: int
) -> Iterator[Event]:
    yield RoomHeld(ask.application_id, ask.key, kind, sum(eviction.nodes.values()), eviction.nodes, start)
    for victim, node in eviction.victims.items():
        yield PreemptionWarned(victim.id, Preemption(stop_at, ask.application_id, ask.key, node, reason, grace_ms))
