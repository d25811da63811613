"""What keeps an ask waiting, and the signals that make the scheduler test it again."""

from collections.abc import Hashable
from enum import IntEnum, auto

from msgspec import Struct

from clew.core.scheduling.candidate import Candidate
from clew.core.scheduling.quotas import Quota
from clew.core.scheduling.reasons import Reason


class Wake(IntEnum):
    """The kinds of signal. A parked ask is woken by a signal whose kind and subject both equal one that it named.

    `Scheduler._apply_changes` sends most of them, from what events recorded in `Changes`. A subject that is never sent
    raises no error: the ask is not woken, and `why` says "unblocked". The first three kinds are for limits. The rest
    are the scheduler's own, for `starvation.py`.
    """

    RELEASE = auto()
    """Resources were released in a queue. The subject is a `Quota`: the queue's, or one user's there."""
    APPLICATION_ENDS = auto()
    """An application ended. The subject is its user's name, or its `Queue` or any above that. It is never its id."""
    SHARES = auto()
    """Instantaneous fair shares changed. The subject is None."""
    NODE_FREED = auto()
    """Some node may now have enough free. The subject is a `NodeRequirement`."""
    HOLD_ENDS = auto()
    """The subject is the leaf `Queue` that had the hold."""
    OVERTAKEN = auto()
    """Another ask is about to be granted under a `Quota`, which is the subject."""
    PERIODIC = auto()
    """Sent every few seconds, but only while containers are being granted, so it is no timer. The subject is None."""


Signal = tuple[Wake, Hashable]


class Obstacle(Struct, frozen=True):
    """One thing that keeps an ask waiting: an `AskLimit`, or the lack of a node."""

    @property
    def code(self) -> str:
        """Its name in `why`, for programs. A subclass usually sets it as a plain class attribute."""
        raise NotImplementedError

    @property
    def scope(self) -> str:
        """Tells apart two obstacles of one ask that have the same code. `audit` keeps one for each code and scope."""
        return ""

    @property
    def quota(self) -> Quota | None:
        """The maximum that is in the way, if the obstacle is one."""
        return None

    @property
    def is_contention(self) -> bool:
        """Whether it lasts only while other containers use resources, so that a hold or preemption could end it."""
        return False

    def explain(self, candidate: Candidate) -> Reason:
        """For `why`: what is short, by how much, and what would help."""
        raise NotImplementedError

    def past_cause(self, candidate: Candidate) -> str:
        """For `audit`: words that complete "1 task waited: ...". It runs for every wait in a log, so keep it quick."""
        raise NotImplementedError
