"""The lifecycle diagrams account for every transition."""

from tests.core.every_transition import causes
from tools.lifecycles import DESCRIPTIONS, transitions

# A released transition is never removed, so a machine may allow one that no decision makes.
NEVER_DECIDED = {
    # A submission is accepted in the same decision, or refused with no event.
    ("application", "SUBMITTED", "FAILED"),
    ("application", "SUBMITTED", "KILLED"),
    # A master's container is launched in the decision that grants it.
    ("attempt", "ALLOCATED", "FAILED"),
    ("attempt", "ALLOCATED", "KILLED"),
    # Only a node with no containers shuts down, and a draining node with none is already DECOMMISSIONED.
    ("node", "DECOMMISSIONING", "SHUTDOWN"),
}


def test_every_transition_has_an_event_or_a_reason_to_have_none():
    """For a new transition, add a situation or an action to tests/core/every_transition.py."""
    unlabelled = {
        (lifecycle.name, *transition)
        for lifecycle in DESCRIPTIONS
        for transition, events in transitions(lifecycle).items()
        if not events
    }

    assert unlabelled == NEVER_DECIDED


def test_every_lifecycle_is_drawn():
    assert {name for name, _, _ in causes()} == {lifecycle.name for lifecycle in DESCRIPTIONS}
