"""Clew: a cluster resource manager with YARN's semantics, whose only truth is an Avro event log.

Start with `Client` and `Submission` to run jobs, `Executor` to run functions, `Master` to write an application master,
`LocalCluster` for a cluster inside a test, `replay` to query a log without a server, and `follow` to keep your own
projection of it.

The names in `__all__` are public, as are those of `clew.events`. `clew.core` and `clew.adapters` are internal.
"""

from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from clew.adapters.api_contract.cleaning import CleanReport
    from clew.adapters.api_contract.history import (
        Audit,
        EventReport,
        UsageReport,
        UseOverTime,
        Verification,
        WaitingPeak,
    )
    from clew.adapters.api_contract.requests import IssuedToken, UpgradePlan
    from clew.adapters.bootstrap.follow import follow
    from clew.adapters.bootstrap.local_cluster import LocalCluster
    from clew.adapters.bootstrap.replay import Replay, replay
    from clew.adapters.client.client import Client
    from clew.adapters.client.follower import Decision, Follower, UnknownEvent
    from clew.adapters.client.master import Master, MasterUpdate
    from clew.adapters.client.queries import Queries
    from clew.adapters.client.results import FileListing
    from clew.adapters.client.submission import Submission
    from clew.adapters.executor.executor import Executor
    from clew.adapters.producer.outcome_reader import Outcome
    from clew.adapters.producer.producer import Producer
    from clew.core.access.acl import Acl
    from clew.core.access.reports import TokenReport
    from clew.core.applications.dependencies import Condition
    from clew.core.applications.dependency_reports import Dependency, DependencyReport
    from clew.core.applications.lifecycle import ApplicationState, AttemptState, FinalStatus
    from clew.core.applications.reports import ApplicationReport, AttemptReport
    from clew.core.applications.task_reports import TaskReport
    from clew.core.applications.task_state import TaskCounts, TaskState
    from clew.core.applications.warning_signal import WarningCause, WarningSignal
    from clew.core.containers.commands import ContainerResourceDecrease, ContainerResourceIncrease
    from clew.core.containers.exits import ExitStatus
    from clew.core.containers.file_listing import FileEntry, FileKind
    from clew.core.containers.lifecycle import ContainerState
    from clew.core.containers.reports import ApplicationChanges, ContainerReport
    from clew.core.errors import (
        AccessDeniedError,
        ApplicationNotFoundError,
        AttemptNotFoundError,
        AuthenticationError,
        ClewError,
        ConflictError,
        ContainerNotFoundError,
        DamagedLogError,
        InvalidRequestError,
        LogError,
        NodeNotFoundError,
        NotFoundError,
        OverCommitError,
        OverloadedError,
        PlanningError,
        PlanningQuotaError,
        QueueFileError,
        QueueNotFoundError,
        ReservationNotFoundError,
        ResultsUnavailableError,
        ScheduleNotFoundError,
        TaskFailedError,
        UnavailableError,
        UpgradeRequiredError,
        WaitTimeoutError,
    )
    from clew.core.ids import ApplicationId, AttemptId, ContainerId, ReservationId
    from clew.core.masters.reports import Registration
    from clew.core.nodes.lifecycle import NodeState
    from clew.core.nodes.reports import NodeReport
    from clew.core.queries.status import ClusterMetrics
    from clew.core.queries.transitions import Transition
    from clew.core.queues.fairness import PoolMetadata, ResourceMetadata
    from clew.core.queues.fairness_reports import FairnessReport
    from clew.core.queues.lifecycle import QueueState
    from clew.core.queues.reports import QueueAcls, QueueInfo
    from clew.core.reservations.definition import Interpreter, ReservationDefinition, ReservationStage
    from clew.core.reservations.lifecycle import ReservationState
    from clew.core.reservations.plan_reports import PlanReport
    from clew.core.reservations.reports import ReservationReport
    from clew.core.resources import Resource
    from clew.core.results.outcomes import Results, ResultsState, ResultsSummary, ResultsTotals
    from clew.core.schedules.definition import Overlap, SkipCause, Timetable
    from clew.core.schedules.lifecycle import ScheduleState
    from clew.core.schedules.reports import OccurrenceReport, ScheduleExplanation, ScheduleReport
    from clew.core.scheduling.reasons import Reason
    from clew.core.scheduling.why import Explanation

__all__ = [
    "AccessDeniedError",
    "Acl",
    "ApplicationChanges",
    "ApplicationId",
    "ApplicationNotFoundError",
    "ApplicationReport",
    "ApplicationState",
    "AttemptId",
    "AttemptNotFoundError",
    "AttemptReport",
    "AttemptState",
    "Audit",
    "AuthenticationError",
    "CleanReport",
    "ClewError",
    "Client",
    "ClusterMetrics",
    "Condition",
    "ConflictError",
    "ContainerId",
    "ContainerNotFoundError",
    "ContainerReport",
    "ContainerResourceDecrease",
    "ContainerResourceIncrease",
    "ContainerState",
    "DamagedLogError",
    "Decision",
    "Dependency",
    "DependencyReport",
    "EventReport",
    "Executor",
    "ExitStatus",
    "Explanation",
    "FairnessReport",
    "FileEntry",
    "FileKind",
    "FileListing",
    "FinalStatus",
    "Follower",
    "Interpreter",
    "InvalidRequestError",
    "IssuedToken",
    "LocalCluster",
    "LogError",
    "Master",
    "MasterUpdate",
    "NodeNotFoundError",
    "NodeReport",
    "NodeState",
    "NotFoundError",
    "OccurrenceReport",
    "Outcome",
    "OverCommitError",
    "Overlap",
    "OverloadedError",
    "PlanReport",
    "PlanningError",
    "PlanningQuotaError",
    "PoolMetadata",
    "Producer",
    "Queries",
    "QueueAcls",
    "QueueFileError",
    "QueueInfo",
    "QueueNotFoundError",
    "QueueState",
    "Reason",
    "Registration",
    "Replay",
    "ReservationDefinition",
    "ReservationId",
    "ReservationNotFoundError",
    "ReservationReport",
    "ReservationStage",
    "ReservationState",
    "Resource",
    "ResourceMetadata",
    "Results",
    "ResultsState",
    "ResultsSummary",
    "ResultsTotals",
    "ResultsUnavailableError",
    "ScheduleExplanation",
    "ScheduleNotFoundError",
    "ScheduleReport",
    "ScheduleState",
    "SkipCause",
    "Submission",
    "TaskCounts",
    "TaskFailedError",
    "TaskReport",
    "TaskState",
    "Timetable",
    "TokenReport",
    "Transition",
    "UnavailableError",
    "UnknownEvent",
    "UpgradePlan",
    "UpgradeRequiredError",
    "UsageReport",
    "UseOverTime",
    "Verification",
    "WaitTimeoutError",
    "WaitingPeak",
    "WarningCause",
    "WarningSignal",
    "follow",
    "replay",
]

# Each name is imported when it is first used, so that a command or a worker loads only what it needs.
_MODULES = {
    "clew.adapters.api_contract.cleaning": "CleanReport",
    "clew.adapters.api_contract.history": "Audit EventReport UsageReport UseOverTime Verification WaitingPeak",
    "clew.adapters.producer.outcome_reader": "Outcome",
    "clew.adapters.producer.producer": "Producer",
    "clew.adapters.api_contract.requests": "IssuedToken UpgradePlan",
    "clew.adapters.client.client": "Client",
    "clew.adapters.client.follower": "Decision Follower UnknownEvent",
    "clew.adapters.client.master": "Master MasterUpdate",
    "clew.adapters.client.queries": "Queries",
    "clew.adapters.client.results": "FileListing",
    "clew.adapters.client.submission": "Submission",
    "clew.adapters.executor.executor": "Executor",
    "clew.adapters.bootstrap.follow": "follow",
    "clew.adapters.bootstrap.local_cluster": "LocalCluster",
    "clew.adapters.bootstrap.replay": "Replay replay",
    "clew.core.access.acl": "Acl",
    "clew.core.access.reports": "TokenReport",
    "clew.core.applications.dependencies": "Condition",
    "clew.core.applications.dependency_reports": "Dependency DependencyReport",
    "clew.core.applications.lifecycle": "ApplicationState AttemptState FinalStatus",
    "clew.core.applications.reports": "ApplicationReport AttemptReport",
    "clew.core.applications.task_reports": "TaskReport",
    "clew.core.applications.task_state": "TaskCounts TaskState",
    "clew.core.applications.warning_signal": "WarningCause WarningSignal",
    "clew.core.containers.exits": "ExitStatus",
    "clew.core.containers.file_listing": "FileEntry FileKind",
    "clew.core.containers.lifecycle": "ContainerState",
    "clew.core.containers.reports": "ApplicationChanges ContainerReport",
    "clew.core.containers.commands": "ContainerResourceDecrease ContainerResourceIncrease",
    "clew.core.errors": " ".join(name for name in __all__ if name.endswith("Error")),
    "clew.core.ids": "ApplicationId AttemptId ContainerId ReservationId",
    "clew.core.masters.reports": "Registration",
    "clew.core.nodes.lifecycle": "NodeState",
    "clew.core.nodes.reports": "NodeReport",
    "clew.core.queues.fairness": "PoolMetadata ResourceMetadata",
    "clew.core.queues.lifecycle": "QueueState",
    "clew.core.queues.fairness_reports": "FairnessReport",
    "clew.core.queues.reports": "QueueAcls QueueInfo",
    "clew.core.reservations.definition": "Interpreter ReservationDefinition ReservationStage",
    "clew.core.reservations.lifecycle": "ReservationState",
    "clew.core.reservations.plan_reports": "PlanReport",
    "clew.core.reservations.reports": "ReservationReport",
    "clew.core.resources": "Resource",
    "clew.core.results.outcomes": "Results ResultsState ResultsSummary ResultsTotals",
    "clew.core.schedules.definition": "Overlap SkipCause Timetable",
    "clew.core.schedules.lifecycle": "ScheduleState",
    "clew.core.schedules.reports": "OccurrenceReport ScheduleExplanation ScheduleReport",
    "clew.core.scheduling.reasons": "Reason",
    "clew.core.scheduling.why": "Explanation",
    "clew.core.queries.transitions": "Transition",
    "clew.core.queries.status": "ClusterMetrics",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module, names in _MODULES.items():
            if name in names.split():
                return globals().setdefault(name, getattr(import_module(module), name))
        raise AttributeError(f"module 'clew' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
