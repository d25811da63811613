"""Decisions that span concepts, most of which are caused by time passing and not by a command.

Start with `timers.py`, which says what happens when a deadline comes or a heartbeat expires. `liveness.py` finds the
expired heartbeats.
"""
