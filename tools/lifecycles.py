"""Draws the manual's page on lifecycles: the states come from each machine, and the labels from replaying logs."""

from typing import Any

from clew.core.applications.lifecycle import APPLICATION, ATTEMPT
from clew.core.containers.lifecycle import CONTAINER
from clew.core.nodes.lifecycle import NODE
from clew.core.queues.lifecycle import QUEUE
from clew.core.reservations.lifecycle import RESERVATION
from clew.core.schedules.lifecycle import SCHEDULE
from clew.core.values.lifecycle import Lifecycle
from tests.core.every_transition import causes

_INTRO = """# Lifecycles

These diagrams show every state change that an application, attempt, container, node, queue, reservation or
schedule can make. Each arrow is labelled with the [events](events.md) that cause it, so a consumer can follow the
states from the events alone. For example, `ApplicationStarted` takes an application from ACCEPTED to RUNNING. An event
that asks for any other change is an error in the log.

Where one event labels several arrows, its fields or the current state choose between them. One event may also take
two arrows in a row. For example, stopping an empty queue takes it through DRAINING to STOPPED."""

DESCRIPTIONS: dict[Lifecycle[Any], str] = {
    APPLICATION: (
        "An application is ACCEPTED while it waits for a task to start or its master to register, and again at each "
        "retry."
    ),
    ATTEMPT: (
        "An attempt of tasks goes straight from SCHEDULED to RUNNING. ALLOCATED and LAUNCHED describe a master's "
        "container, and an unmanaged master starts at LAUNCHED."
    ),
    CONTAINER: (
        "`ContainerGranted` creates a container. Reports show these phases as YARN's three states: NEW until its "
        "process starts, then RUNNING, and then COMPLETE."
    ),
    NODE: (
        "`NodeRegistered` makes a node RUNNING. If the node is still unhealthy or drained, the events that say so "
        "follow in the same decision. A suspended node goes straight back to UNHEALTHY, within the event that made "
        "it RUNNING."
    ),
    QUEUE: ("A queue that is configured as `stopped` is DRAINING until its last application ends or moves away."),
    RESERVATION: (
        "`ReservationAccepted` creates a reservation. It is ACTIVE while it holds capacity, and ACCEPTED before and "
        "between those periods."
    ),
    SCHEDULE: "`ScheduleAdded` creates a schedule, and `ScheduleRemoved` removes it in either state.",
}


def transitions(lifecycle: Lifecycle[Any]) -> dict[tuple[str, str], list[str]]:
    """The events that cause each transition. The list is empty if the machine allows one that no decision makes."""
    pairs = (pair for row in lifecycle.table.values() for pair in row.items())
    return {(old, new): sorted(causes().get((lifecycle.name, old, new), ())) for old, new in pairs}


def page() -> str:
    parts = [_INTRO]
    for lifecycle, description in DESCRIPTIONS.items():
        parts += [f"## {lifecycle.name.capitalize()}", description, *_diagram(lifecycle)]
    return "\n\n".join(parts) + "\n"


def _diagram(lifecycle: Lifecycle[Any]) -> list[str]:
    arrows, loops, unused = [], [], []
    for (old, new), events in transitions(lifecycle).items():
        if not events:
            unused.append(f"{old} to {new}")
        elif old == new:
            loops.append(f"| {old} | {', '.join(f'`{event}`' for event in events)} |")
        else:
            arrows.append(f"{old} --> {new}: {', '.join(events)}")
    lines = "\n    ".join(["stateDiagram-v2", f"[*] --> {lifecycle.initial}", *arrows])
    parts = [f"```mermaid\n{lines}\n```"]
    if loops:
        parts.append("\n".join(["| In this state | These events leave the state unchanged |", "|---|---|", *loops]))
    if unused:
        parts.append(f"Also legal in a log, though Clew's own decisions never cause them: {', '.join(unused)}.")
    return parts
