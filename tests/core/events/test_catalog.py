import subprocess
import sys
from importlib import import_module
from pkgutil import walk_packages

import clew.core
from clew.core.events.base import Event
from clew.core.events.catalog import EVENTS

ADDS_AN_EVENT = """
from clew.core.events.base import Event
from clew.core.events.catalog import EVENTS

class NodePainted(Event, frozen=True):
    node: str

EVENTS["NodePainted"] = NodePainted
import clew.core.audit.visibility
"""


def test_every_event_that_the_core_defines_is_in_the_catalog():
    modules = [import_module(each.name) for each in walk_packages(clew.core.__path__, "clew.core.")]
    defined = {
        each
        for module in modules
        for each in vars(module).values()
        if isinstance(each, type) and issubclass(each, Event) and not each.__name__.startswith("_")
    }
    assert defined - {Event} == set(EVENTS.values())


def test_a_new_event_cannot_be_left_without_a_rule_for_who_may_see_it():
    result = subprocess.run([sys.executable, "-c", ADDS_AN_EVENT], capture_output=True, text=True)
    assert "List NodePainted under exactly one rule in core/audit/visibility.py." in result.stderr
