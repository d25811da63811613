"""The lifecycles of an application and of an attempt, under YARN's public names."""

from enum import StrEnum

from clew.core.values.lifecycle import Lifecycle


class ApplicationState(StrEnum):
    NEW = "NEW"
    SUBMITTED = "SUBMITTED"
    ACCEPTED = "ACCEPTED"
    RUNNING = "RUNNING"
    FINISHED = "FINISHED"
    FAILED = "FAILED"
    KILLED = "KILLED"


class FinalStatus(StrEnum):
    """The outcome that the application reports. A master may finish normally and report that it failed."""

    UNDEFINED = "UNDEFINED"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    KILLED = "KILLED"
    ENDED = "ENDED"


class AttemptState(StrEnum):
    NEW = "NEW"
    SCHEDULED = "SCHEDULED"
    ALLOCATED = "ALLOCATED"
    LAUNCHED = "LAUNCHED"
    RUNNING = "RUNNING"
    FINISHING = "FINISHING"
    FINISHED = "FINISHED"
    FAILED = "FAILED"
    KILLED = "KILLED"


_A = ApplicationState
APPLICATION = Lifecycle(
    "application",
    ApplicationState,
    initial=_A.NEW,
    transitions=[
        ("submit", _A.NEW, _A.SUBMITTED),
        ("accept", _A.SUBMITTED, _A.ACCEPTED),
        ("run", _A.ACCEPTED, _A.RUNNING),
        ("start_attempt", [_A.ACCEPTED, _A.RUNNING], _A.ACCEPTED),
        ("finish", [_A.ACCEPTED, _A.RUNNING], _A.FINISHED),
        ("fail", [_A.SUBMITTED, _A.ACCEPTED, _A.RUNNING], _A.FAILED),
        ("kill", [_A.SUBMITTED, _A.ACCEPTED, _A.RUNNING], _A.KILLED),
    ],
)
LIVE_STATES = frozenset({_A.NEW, _A.SUBMITTED, _A.ACCEPTED, _A.RUNNING})

_T = AttemptState
_ACTIVE = [_T.SCHEDULED, _T.ALLOCATED, _T.LAUNCHED, _T.RUNNING]
ATTEMPT = Lifecycle(
    "attempt",
    AttemptState,
    initial=_T.NEW,
    transitions=[
        ("schedule", _T.NEW, _T.SCHEDULED),
        ("allocate", _T.SCHEDULED, _T.ALLOCATED),
        # An unmanaged master needs no container, and tasks have no master.
        ("launch", [_T.NEW, _T.ALLOCATED], _T.LAUNCHED),
        ("run", [_T.SCHEDULED, _T.LAUNCHED], _T.RUNNING),
        ("unregister", _T.RUNNING, _T.FINISHING),
        ("finish", [_T.LAUNCHED, _T.RUNNING, _T.FINISHING], _T.FINISHED),
        ("fail", _ACTIVE, _T.FAILED),
        ("kill", _ACTIVE, _T.KILLED),
    ],
)
ACTIVE_ATTEMPT_STATES = frozenset(_ACTIVE)

END_TRIGGERS = {"FINISHED": "finish", "FAILED": "fail", "KILLED": "kill"}
"""The trigger that leads to each final state, in both lifecycles."""
