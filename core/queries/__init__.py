"""The base classes of queries, and the queries about the cluster as a whole.

Start with `base.py`. Most queries are defined in their concept's `reports.py`. `invariants.py` checks that the state is
consistent, for tests and `clew verify`.
"""
