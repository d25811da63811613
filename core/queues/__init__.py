"""Queues: the tree through which teams share the cluster, as in YARN's Fair and Capacity Schedulers.

config.py defines the settings that a queue file can give, and validation.py checks them. `ConfigureQueues` in
commands.py logs a whole configuration. state.py builds the tree from it, with each queue's resolved limits and present
use. placement.py chooses the queue for a submission. fair_shares.py divides a resource among sibling queues by
weight, and fairness.py measures how far the present use is from that.

Start reading at config.py.
"""
