"""The catalog of event types, from which the schemas, the codec and the reference page are built.

Every `Event` class that one of these modules defines is in it, unless its name begins with an underscore. A new type
also needs a rule in `audit/visibility.py` and a sentence in `audit/sentences.py`.
"""

from clew.core.access import events as tokens
from clew.core.applications import dependency_events
from clew.core.applications import events as applications
from clew.core.containers import events as containers
from clew.core.events import clock_steps, leadership, refusals, restores
from clew.core.events.base import Event
from clew.core.nodes import events as nodes
from clew.core.queues import events as queues
from clew.core.request_topic import events as request_topic
from clew.core.reservations import events as reservations
from clew.core.results import events as results
from clew.core.schedules import events as schedules

_MODULES = {
    "The log": leadership,
    "Applications": applications,
    "Dependencies": dependency_events,
    "Containers": containers,
    "Results": results,
    "Nodes": nodes,
    "Queues": queues,
    "Reservations": reservations,
    "Schedules": schedules,
    "Tokens": tokens,
    "Refusals": refusals,
    "Requests from producers": request_topic,
    "Restores": restores,
    "Clocks": clock_steps,
}

EVENTS_BY_CATEGORY: dict[str, list[type[Event]]] = {
    category: [
        each
        for name, each in vars(module).items()
        if isinstance(each, type) and issubclass(each, Event) and each.__module__ == module.__name__ and name[0] != "_"
    ]
    for category, module in _MODULES.items()
}
EVENTS: dict[str, type[Event]] = {each.__name__: each for events in EVENTS_BY_CATEGORY.values() for each in events}
