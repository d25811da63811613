"""What some nodes can do and others cannot. An agent detects these, where an operator chooses labels."""

from typing import NamedTuple


class Feature(NamedTuple):
    name: str
    """Its entry in `NodeDescription.features`."""
    ability: str
    """Words that complete "A node that can ..."."""
    advice: str
    """How an operator gives a node this feature."""


IMAGES = Feature("images", "run images", "Install Apptainer on a node, and restart its agent.")
STORE = Feature("store", "use the store", "Start the agents with the servers' --store.")
