"""YARN's container exit statuses. From 0 up, a status is the process's own exit code."""

from enum import IntEnum


class ExitStatus(IntEnum):
    SUCCESS = 0
    INVALID = -1000
    ABORTED = -100
    DISKS_FAILED = -101
    PREEMPTED = -102
    KILLED_EXCEEDED_VMEM = -103
    KILLED_EXCEEDED_PMEM = -104
    KILLED_BY_APPMASTER = -105
    KILLED_BY_RESOURCEMANAGER = -106
    KILLED_AFTER_APP_COMPLETION = -107
    KILLED_BY_CONTAINER_SCHEDULER = -108
    KILLED_FOR_EXCESS_LOGS = -109


COULD_NOT_START = 125
"""The status of a container that its node could not set up."""

_CLUSTER_FAULTS = {
    ExitStatus.ABORTED,
    ExitStatus.DISKS_FAILED,
    ExitStatus.PREEMPTED,
    ExitStatus.KILLED_BY_RESOURCEMANAGER,
}


def counts_toward_max_attempts(exit_status: int) -> bool:
    """Whether a failure with this status is the application's own fault, and not the cluster's."""
    return exit_status not in _CLUSTER_FAULTS
