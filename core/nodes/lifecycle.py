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
PRESENT = [_N.RUNNING, _N.UNHEALTHY, _N.DECOMMISSIONING, _N.DECOMMISSIONED]
"""The states in which its agent is expected to call."""

NODE = Lifecycle(
    "node",
    NodeState,
    initial=_N.NEW,
    transitions=[
        ("register", list(NodeState), _N.RUNNING),
        ("fall_ill", _N.RUNNING, _N.UNHEALTHY),
        ("recover", _N.UNHEALTHY, _N.RUNNING),
        ("drain", [_N.RUNNING, _N.UNHEALTHY, _N.DECOMMISSIONING], _N.DECOMMISSIONING),
        ("finish_draining", _N.DECOMMISSIONING, _N.DECOMMISSIONED),
        ("resume", [_N.DECOMMISSIONING, _N.DECOMMISSIONED], _N.RUNNING),
        ("expire", PRESENT, _N.LOST),
        ("reboot", PRESENT, _N.REBOOTED),
        ("shut_down", PRESENT, _N.SHUTDOWN),
        # These leave the state as it is. They decide what it will be when the node is resumed, or its agent returns.
        *(("fall_ill", state, state) for state in (_N.UNHEALTHY, _N.DECOMMISSIONING, _N.DECOMMISSIONED)),
        *(("recover", state, state) for state in (_N.DECOMMISSIONING, _N.DECOMMISSIONED)),
        *(("drain", state, state) for state in (_N.DECOMMISSIONED, _N.LOST, _N.SHUTDOWN)),
        *(("resume", state, state) for state in (_N.LOST, _N.SHUTDOWN)),
    ],
)
