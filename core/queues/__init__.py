"""Queues: the tree through which teams share the cluster, as in YARN's Fair and Capacity Schedulers.

config.py defines the settings that a queue file can give, and validation.py checks them. `ConfigureQueues` in
commands.py logs a whole configuration. state.py builds the tree from it, with each queue's resolved limits and present
use. placement.py chooses the queue for a submission. The fair shares themselves are computed in `core/scheduling`.

Start reading at config.py.
"""
