"""The state of the whole cluster. Only the `apply` methods of events change it.

Start with `cluster.py`, which holds all live work. `accounting.py` keeps the usage totals, `finished.py` holds work
that has ended, and `snapshot.py` saves and restores the live state. The state of one application, node or queue is
defined in its concept's folder.
"""
