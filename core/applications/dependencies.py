"""Dependencies: how another application must end before this one may ask for resources."""

from collections.abc import Mapping
from enum import StrEnum

from clew.core.applications.lifecycle import FinalStatus

MAX_DEPENDENCIES = 10_000
MAX_LISTED_IN_ENVIRONMENT = 1_000
"""At about 45 bytes each, these stay well below Linux's limit of 128 KiB for one variable."""


class Condition(StrEnum):
    """How an application must end for a dependency on it to be met."""

    SUCCESS = "SUCCESS"
    FAILURE = "FAILURE"
    """Any final status but SUCCEEDED, so a kill counts."""
    ANY = "ANY"

    def is_met_by(self, outcome: FinalStatus) -> bool:
        return self is Condition.ANY or (outcome is FinalStatus.SUCCEEDED) == (self is Condition.SUCCESS)

    @property
    def verb(self) -> str:
        """Completes "It waits for that application to ..."."""
        return {Condition.SUCCESS: "succeed", Condition.FAILURE: "fail", Condition.ANY: "end"}[self]


def outcome_variables(outcomes: Mapping[str, FinalStatus]) -> dict[str, str]:
    """The environment variables that tell a job how its dependencies ended. Failures are listed first."""
    failed = [other for other, outcome in outcomes.items() if outcome is not FinalStatus.SUCCEEDED]
    listed = failed + [other for other, outcome in outcomes.items() if outcome is FinalStatus.SUCCEEDED]
    return {
        "CLEW_DEPENDENCIES": " ".join(f"{other}={outcomes[other]}" for other in listed[:MAX_LISTED_IN_ENVIRONMENT]),
        "CLEW_DEPENDENCY_COUNT": str(len(outcomes)),
        "CLEW_DEPENDENCY_FAILURES": str(len(failed)),
    }
