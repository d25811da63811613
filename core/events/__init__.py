"""The base class of events, the catalog of all their types, and the events about the cluster as a whole.

Start with `base.py`. Most events are defined in their concept's `events.py`, and `catalog.py` lists those modules.
"""
