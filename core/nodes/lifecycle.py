"""A node's lifecycle, under YARN's names."""

from enum import StrEnum

from clew.core.values.lifecycle import Lifecycle


class NodeState(StrEnum):
    NEW = "NEW"
    RUNNING = "RUNNING"
    UNHEALTHY = "UNHEALTHY"
    DECOMMISSIONING = "DECOMMISSIONING"
    DECOMMISSIONED = "DECOMMISSIONED"
    LOST = "LOST"
    REBOOTED = "REBOOTED"
    SHUTDOWN = "SHUTDOWN"


_N = NodeState
CONNECTED_STATES = [_N.RUNNING, _N.UNHEALTHY, _N.DECOMMISSIONING, _N.DECOMMISSIONED]
"""The states in which the node's agent is expected to send heartbeats."""

NODE = Lifecycle(
    "node",
    NodeState,
    initial=_N.NEW,
    transitions=[
        ("register", list(NodeState), _N.RUNNING),
        ("mark_unhealthy", _N.RUNNING, _N.UNHEALTHY),
        ("recover", _N.UNHEALTHY, _N.RUNNING),
        ("drain", [_N.RUNNING, _N.UNHEALTHY, _N.DECOMMISSIONING], _N.DECOMMISSIONING),
        ("finish_draining", _N.DECOMMISSIONING, _N.DECOMMISSIONED),
        ("resume", [_N.DECOMMISSIONING, _N.DECOMMISSIONED], _N.RUNNING),
        ("expire", CONNECTED_STATES, _N.LOST),
        ("reboot", CONNECTED_STATES, _N.REBOOTED),
        ("shut_down", CONNECTED_STATES, _N.SHUTDOWN),
        # These leave the state as it is. They decide what it will be when the node is resumed, or its agent returns.
        *(("mark_unhealthy", state, state) for state in (_N.UNHEALTHY, _N.DECOMMISSIONING, _N.DECOMMISSIONED)),
        *(("recover", state, state) for state in (_N.DECOMMISSIONING, _N.DECOMMISSIONED)),
        *(("drain", state, state) for state in (_N.DECOMMISSIONED, _N.LOST, _N.SHUTDOWN)),
        *(("resume", state, state) for state in (_N.LOST, _N.SHUTDOWN)),
    ],
)
