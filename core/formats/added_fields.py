"""Made by `make schemas`: the format level at which each field or symbol was added to its type."""

ADDED: dict[str, dict[str, int]] = {
    "ApplicationAccepted": {
        "default_time_limit_ms": 2,
    },
    "ApplicationMoved": {
        "time_limit_ms": 2,
    },
    "ApplicationSpec": {
        "after": 2,
        "after_failure": 2,
        "after_any": 2,
        "array": 2,
        "keep_going": 2,
        "max_parallel": 2,
        "tasks_per_node": 2,
        "nodes": 2,
        "avoid_nodes": 2,
        "signal": 2,
        "kill_grace_ms": 2,
    },
    "ApplicationSubmitted": {
        "rerun_of": 2,
        "omitted": 2,
    },
    "ContainerFinished": {
        "cpu_ms": 2,
        "node_fault": 2,
        "run_ms": 2,
    },
    "ContainerStartIgnored": {
        "late_ms": 2,
    },
    "ContainerStarted": {
        "late_ms": 2,
    },
    "Launch": {
        "disk_mb": 2,
        "image": 2,
        "keep": 2,
        "output": 2,
    },
    "NodeDescription": {
        "version": 2,
        "features": 2,
        "rpc_port": 2,
        "shuffle_port": 2,
    },
    "NodeDrainStarted": {
        "reason": 2,
    },
    "QueueSettings": {
        "max_priority": 2,
        "default_time_limit_ms": 2,
        "max_time_limit_ms": 2,
        "max_kill_grace_ms": 2,
    },
    "QueuesConfigured": {
        "parts": 2,
    },
}
