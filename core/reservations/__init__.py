"""Reservations: resources guaranteed to a user for a future time, as in YARN's ReservationSystem.

A user submits a `ReservationDefinition` (definition.py) to a reservable queue. The planner (planner.py) places it in
that queue's plan (plan.py), within the sharing policy (policies.py), and the accepted allocation is logged. As time
passes, decisions.py activates and expires reservations, and drops those that a shrunken queue can no longer keep. The
scheduler lends unused reserved resources to other work, and preempts that work when the reservation needs them.

Start reading at commands.py. booked_load.py and step_function.py hold the planner's arithmetic.
"""
