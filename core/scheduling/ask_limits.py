"""The constraints that make an ask wait however much the nodes have free.

Each is one `AskLimit`, and defining it here is all that it takes. `why` lists them in the order of definition.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

from clew.core.applications.ask_state import Ask, Hold
from clew.core.applications.asks import Purpose
from clew.core.applications.state import Application
from clew.core.queues.state import Queue
from clew.core.resources import ZERO, Resource
from clew.core.scheduling.backfill import total_held
from clew.core.scheduling.candidate import Candidate
from clew.core.scheduling.obstacles import Obstacle, Signal, Wake
from clew.core.scheduling.queue_shares import instantaneous_share
from clew.core.scheduling.quotas import Quota, exceeded, quotas_of, shortfall_under
from clew.core.scheduling.reasons import (
    MAX_NAMED,
    Reason,
    advice,
    amounts,
    describe_hold,
    join,
    largest_users,
    nonzero,
    short_by,
    types_in,
)
from clew.core.state.cluster import Cluster
from clew.core.values.units import format_time, plural

DEFAULT_MASTER_SHARE = 0.5

ASK_LIMITS: list[type["AskLimit"]] = []
"""Every subclass of `AskLimit`, in the order of definition."""


class AskLimit(Obstacle, frozen=True):
    """A test that an ask must pass, whichever node it would run on.

    A subclass defines `of`, `blocks` and `wakes_on` from this class, and `code`, `explain` and `past_cause` from
    `Obstacle`. If `of` can return several limits, it also defines `scope`.

    An instance is its own key. Asks of one user and queue that have the same demand and equal limits are tested as one,
    so whatever else `blocks` reads of the application must be a field, or be implied by `of` returning the limit.
    """

    is_lifted_by_reservation: ClassVar[bool] = False
    """Set it if the limit does not bind an ask that its application's reservation covers."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        ASK_LIMITS.append(cls)

    @classmethod
    def of(cls, cluster: Cluster, app: Application, ask: Ask, leaf: Queue) -> Sequence[Self]:
        """The limits of this kind that could block the ask. It is called again when the application changes.

        It may not be called when only its containers change, or when anything else does, so test containers, other
        applications and totals in `blocks`. As in `NodeFilter.of`, the result may depend on the application or on
        `ask.demand`, but not on both.
        """
        raise NotImplementedError

    def blocks(self, candidate: Candidate) -> bool:
        """Whether the ask must wait now."""
        raise NotImplementedError

    def wakes_on(self, candidate: Candidate) -> list[Signal]:
        """The signals on which to test a blocked ask again. It is called only just after `blocks` returned True.

        The ask is also tested again when `of` gives other limits, and when the nodes or queues change. No signal comes
        at a given time: for that, a timer's event must change the application, as `RetryDelayEnded` does for `BackOff`.
        """
        raise NotImplementedError


class BackOff(AskLimit, frozen=True):
    """An application whose containers keep being interrupted is granted none for a while."""

    code = "backing_off"

    @classmethod
    def of(cls, cluster: Cluster, app: Application, ask: Ask, leaf: Queue) -> Sequence[Self]:
        return (cls(),) if app.retries and app.is_backing_off(ask) else ()

    def blocks(self, candidate: Candidate) -> bool:
        return True

    def wakes_on(self, candidate: Candidate) -> list[Signal]:
        return []

    def explain(self, candidate: Candidate) -> Reason:
        assert candidate.app.retries and candidate.app.retries.delay
        delay = candidate.app.retries.delay
        message = f"It is backing off until {format_time(delay.until)}. {delay.reason}"
        return Reason(self.code, message, expected_start=delay.until)

    def past_cause(self, candidate: Candidate) -> str:
        return "it was backing off, because its containers kept being interrupted"


class ReservationStart(AskLimit, frozen=True):
    """An application that was submitted to a reservation waits while the reservation promises nothing."""

    reservation_id: str
    code = "reservation_not_started"

    @classmethod
    def of(cls, cluster: Cluster, app: Application, ask: Ask, leaf: Queue) -> Sequence[Self]:
        reservation = cluster.reservation_of(app) if app.spec.reservation_id else None
        return (cls(reservation.id),) if reservation and not reservation.room else ()

    def blocks(self, candidate: Candidate) -> bool:
        return not candidate.reserved

    def wakes_on(self, candidate: Candidate) -> list[Signal]:
        return []

    def explain(self, candidate: Candidate) -> Reason:
        start = candidate.cluster.reservations[self.reservation_id].due or candidate.now
        message = (
            f"Its reservation, {self.reservation_id}, reserves nothing until {format_time(start)}. It starts then."
        )
        return Reason(self.code, message, expected_start=start)

    def past_cause(self, candidate: Candidate) -> str:
        return f"{self.reservation_id} had not started"


class QueueRunningApplications(AskLimit, frozen=True):
    """`max_running_apps`. It binds an application until its first container."""

    queue: Queue
    limit: int
    code = "queue_running_apps"
    is_lifted_by_reservation = True

    @property
    def scope(self) -> str:
        return self.queue.path

    @classmethod
    def of(cls, cluster: Cluster, app: Application, ask: Ask, leaf: Queue) -> Sequence[Self]:
        if app.launch_time:
            return ()
        return [cls(queue, limit) for queue in leaf.chain if (limit := queue.settings.max_running_apps) is not None]

    def blocks(self, candidate: Candidate) -> bool:
        return self.queue.running_apps >= self.limit

    def wakes_on(self, candidate: Candidate) -> list[Signal]:
        return [(Wake.APPLICATION_ENDS, self.queue)]

    def explain(self, candidate: Candidate) -> Reason:
        running, path = [app.id for app in _running(self.queue)], self.queue.path
        return _too_many_running(self.code, path, "max_running_apps", self.limit, running, path)

    def past_cause(self, candidate: Candidate) -> str:
        return f"{self.queue.path} could run {plural(self.limit, 'application')} at once"


class UserRunningApplications(AskLimit, frozen=True):
    """`user_max_running_apps`. It binds an application until its first container."""

    user: str
    limit: int
    code = "user_running_apps"
    is_lifted_by_reservation = True

    @classmethod
    def of(cls, cluster: Cluster, app: Application, ask: Ask, leaf: Queue) -> Sequence[Self]:
        by_user = cluster.queues.config.user_max_running_apps
        limit = by_user.get(app.user, by_user.get("*")) if by_user and not app.launch_time else None
        return () if limit is None else (cls(app.user, limit),)

    def blocks(self, candidate: Candidate) -> bool:
        return candidate.cluster.running_by_user.get(self.user, 0) >= self.limit

    def wakes_on(self, candidate: Candidate) -> list[Signal]:
        return [(Wake.APPLICATION_ENDS, self.user)]

    def explain(self, candidate: Candidate) -> Reason:
        running = [app.id for app in _running(candidate.cluster.queues.root) if app.user == self.user]
        return _too_many_running(self.code, self.user, "user_max_running_apps", self.limit, running)

    def past_cause(self, candidate: Candidate) -> str:
        return f"{self.user} could run {plural(self.limit, 'application')} at once"


class MasterShare(AskLimit, frozen=True):
    """`max_master_share`. Without it, masters could fill a queue and leave nothing for their workers."""

    leaf: Queue
    code = "master_share"
    is_lifted_by_reservation = True

    @property
    def scope(self) -> str:
        return self.leaf.path

    @classmethod
    def of(cls, cluster: Cluster, app: Application, ask: Ask, leaf: Queue) -> Sequence[Self]:
        return (cls(leaf),) if ask.purpose is Purpose.MASTER else ()

    def blocks(self, candidate: Candidate) -> bool:
        # The first master is always admitted, or a small queue could never run anything.
        used = self.leaf.used_by_masters
        return bool(used and exceeded(self._limit(candidate.cluster), used, candidate.need))

    def wakes_on(self, candidate: Candidate) -> list[Signal]:
        return [(Wake.RELEASE, Quota(self.leaf, None)), (Wake.SHARES, None)]

    def explain(self, candidate: Candidate) -> Reason:
        leaf, limit, need = self.leaf, self._limit(candidate.cluster), candidate.need
        used = leaf.used_by_masters
        short = shortfall_under(limit, used, need)
        types = types_in(short)
        containers = (each for app in leaf.applications.values() for each in app.containers.values())
        holders = largest_users(
            (each for each in containers if each.purpose is Purpose.MASTER), types[0], candidate.app
        )
        message = (
            f"Masters in {leaf.path} may use {amounts(Resource.of(limit), types)}, have {amounts(used, types)} in use, "
            f"and this one needs {amounts(need, types)}, so it is {short_by(short)}. "
        )
        message += advice("raise max_master_share", holders) if holders else "Its last master is being stopped."
        return _over_limit(self.code, message, leaf, limit, used, short, holders)

    def past_cause(self, candidate: Candidate) -> str:
        leaf = self.leaf
        return _was_over(
            f"masters in {leaf.path}", self._limit(candidate.cluster), leaf.used_by_masters, candidate.need
        )

    def _limit(self, cluster: Cluster) -> dict[str, int]:
        part = self.leaf.settings.max_master_share
        part = DEFAULT_MASTER_SHARE if part is None else part
        if part >= 1:
            return {}
        share = instantaneous_share(cluster, self.leaf) or cluster.capacity
        return {name: int(amount * part + 1e-6) for name, amount in share.as_dict().items()}


class Maximum(AskLimit, frozen=True):
    """A queue's `max` or `user_max`. What is held for other asks under it counts as used."""

    quota: Quota
    is_contention = True

    @property
    def code(self) -> str:
        return "queue_max" if self.quota.user is None else "user_max"

    @property
    def scope(self) -> str:
        return self.quota.queue.path

    @classmethod
    def of(cls, cluster: Cluster, app: Application, ask: Ask, leaf: Queue) -> Sequence[Self]:
        quotas = quotas_of(leaf, app.user)
        return [cls(quota) for quota in quotas] if quotas else ()

    def blocks(self, candidate: Candidate) -> bool:
        quota = self.quota
        if candidate.reserved and quota.user is not None:
            return False
        return not quota.admits(candidate.need) or bool(quota.queue.holds and candidate.hold_delayed_under(quota))

    def wakes_on(self, candidate: Candidate) -> list[Signal]:
        return [] if candidate.need.would_exceed(ZERO, self.quota.limit) else [(Wake.RELEASE, self.quota)]

    def explain(self, candidate: Candidate) -> Reason:
        quota, need, hold = self.quota, candidate.need, self._hold(candidate)
        limit, used, setting = quota.limit, quota.used, "max" if quota.user is None else "user_max"
        held = total_held(candidate.held_under(quota, candidate.rank)) if hold else ZERO
        short = quota.shortfall(need, used + held)
        types = types_in(short)
        message = (
            f"{self._who} may use {amounts(Resource.of(limit), types)}, has {amounts(used, types)} in use"
            f"{f' and {amounts(held, types)} held' if hold else ''}, and this needs {amounts(need, types)}, "
            f"so it is {short_by(short)}. "
        )
        holders = largest_users(quota.containers(), types[0], candidate.app)
        if hold:
            holders, kept_for = describe_hold(candidate.cluster, hold, candidate.app)
            message += f"What is held is {kept_for}"
        elif exceeded(limit, ZERO, need):
            message += f"It cannot run until {setting} is raised or the cluster grows."
        else:
            message += advice(f"raise {setting}", holders)
        return _over_limit(self.code, message, quota.queue, limit, used, short, holders)

    def past_cause(self, candidate: Candidate) -> str:
        if self._hold(candidate):
            return f"what {self._who} could still use was kept for an ask that went first"
        return _was_over(self._who, self.quota.limit, self.quota.used, candidate.need)

    def _hold(self, candidate: Candidate) -> Hold | None:
        """Set if the quota has enough left, but that is kept for another ask."""
        quota = self.quota
        return candidate.hold_delayed_under(quota) if quota.queue.holds and quota.admits(candidate.need) else None

    @property
    def _who(self) -> str:
        queue, user = self.quota.queue, self.quota.user
        return queue.path if user is None else f"{user} in {queue.path}"


def ask_limits(cluster: Cluster, app: Application, ask: Ask, leaf: Queue) -> tuple[AskLimit, ...]:
    """The limits that could block an ask."""
    found: tuple[AskLimit, ...] = ()
    for kind in ASK_LIMITS:
        if limits := kind.of(cluster, app, ask, leaf):
            found += tuple(limits)
    return found


def blocking_limits(candidate: Candidate) -> Iterator[AskLimit]:
    """The limits that block the ask now."""
    return blocking_among(ask_limits(candidate.cluster, candidate.app, candidate.ask, candidate.leaf), candidate)


def blocking_among(limits: Iterable[AskLimit], candidate: Candidate) -> Iterator[AskLimit]:
    """A limit that a reservation lifts is left out while the ask is within the reservation, or waits for its start."""
    relies_on_reservation = candidate.reserved
    for limit in limits:
        if not (relies_on_reservation and limit.is_lifted_by_reservation) and limit.blocks(candidate):
            relies_on_reservation = relies_on_reservation or isinstance(limit, ReservationStart)
            yield limit


def is_blocked_despite_reservation(candidate: Candidate) -> bool:
    """Whether the ask would still wait if its reservation had started and the resources were free."""
    return any(
        not (limit.is_lifted_by_reservation or limit.is_contention or isinstance(limit, ReservationStart))
        for limit in blocking_limits(candidate)
    )


def _running(queue: Queue) -> Iterator[Application]:
    return (app for leaf in queue.leaves() for app in leaf.applications.values() if app.live and app.launch_time)


def _too_many_running(
    code: str, who: str, setting: str, limit: int, running: list[str], queue: str | None = None
) -> Reason:
    holders = tuple(sorted(running)[:MAX_NAMED])
    message = f"{who} may run {plural(limit, 'application')} at once, and runs {len(running):,}. "
    message += f"Wait for {join(holders, 'or')}, or raise {setting}." if limit else f"Raise {setting}."
    return Reason(code, message, queue=queue, limit=limit, used=len(running), holders=holders)


def _over_limit(
    code: str,
    message: str,
    queue: Queue,
    limit: dict[str, int],
    used: Resource,
    short: Resource,
    holders: tuple[str, ...],
) -> Reason:
    return Reason(code, message, None, queue.path, limit, used.as_dict(), holders=holders, short=nonzero(short))


def _was_over(who: str, limit: dict[str, int], used: Resource, need: Resource) -> str:
    types = exceeded(limit, used, need)
    allowed, had, needed = (amounts(each, types) for each in (Resource.of(limit), used, need))
    return f"{who} could use {allowed}, had {had} in use, and this needed {needed}"
