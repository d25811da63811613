"""Types and algorithms that every concept may use, and that know nothing of the cluster's state.

`lifecycle.py` is the state machine behind each concept's lifecycle, and `request.py` is the base of commands and
queries. `units.py` and `limits.py` parse and bound what users send.
"""
