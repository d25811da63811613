"""Format levels: how event and request records gain fields while older releases keep working.

Start with `versions.py`, which lists the levels. `compatibility.py` finds the level that a record needs, from the table
that `make schemas` writes to `added_fields.py`.
"""
