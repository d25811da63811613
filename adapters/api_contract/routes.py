"""Every route of the HTTP API. The server, the client and the OpenAPI document all come from this table.

A request's field goes in the path if the route names it. The others go in the query string of a GET or a DELETE, and in
the JSON body of a POST or a PUT.
"""

import re
from functools import cache
from typing import Any, NamedTuple, get_args

from clew.adapters.api_contract import cleaning, decisions, history, requests, results, schedules, uploads
from clew.adapters.api_contract.result_claims import ClaimResults
from clew.core.access import commands as tokens
from clew.core.access import reports as token_reports
from clew.core.applications import commands as applications
from clew.core.applications import dependency_reports, lookup_reports, task_commands, task_reports
from clew.core.applications import reports as application_reports
from clew.core.commands import upgrades
from clew.core.containers import commands as container_commands
from clew.core.containers import reports as containers
from clew.core.masters import commands as masters
from clew.core.masters import reports as master_reports
from clew.core.nodes import commands as nodes
from clew.core.nodes import reports as node_reports
from clew.core.queries import status
from clew.core.queues import commands as queues
from clew.core.queues import fairness_reports
from clew.core.queues import reports as queue_reports
from clew.core.reservations import commands as reservations
from clew.core.reservations import plan_reports
from clew.core.reservations import reports as reservation_reports
from clew.core.results.commands import ReportResults
from clew.core.schedules import commands as schedule_commands
from clew.core.schedules import reports as schedule_reports
from clew.core.scheduling import why
from clew.core.values.request import Request

CLUSTER_HEADER = "Clew-Cluster"
POSITION_HEADER = "Clew-Position"
"""In a reply, the log position that it reflects. In a request, the oldest position that the client accepts."""
USER_HEADER = "Clew-User"
AGENT_HEADER = "Clew-Agent"
SERVERS_HEADER = "Clew-Servers"
"""In a reply, the URLs of the cluster's other servers, separated by commas."""
STANDBY_HEADER = "Clew-Standby"
"""In a standby's probe of `/healthz`, its own URL and a signature."""
VERSION_HEADER = "Clew-Version"
"""In a request or a reply, the release of Clew that sent it. 0.1.0 sends none."""
NEEDS_LEVEL = "needs_level"
"""A query parameter: the format level that the request needs. A server that lacks that level refuses it."""


class Route(NamedTuple):
    method: str
    path: str
    request: type[Request[Any]]

    @property
    def in_path(self) -> list[str]:
        return re.findall(r"{(\w+)}", self.path)

    @property
    def has_body(self) -> bool:
        return self.method in ("POST", "PUT")


ROUTES = [
    # Agents. These come first, because routes are tried in order and most of a large cluster's calls are theirs.
    Route("POST", "/v1/nodes", nodes.RegisterNode),
    Route("GET", "/v1/nodes/{node}/orders", requests.GetOrders),
    Route("PUT", "/v1/nodes/{node}/status", nodes.ReportNode),
    Route("PUT", "/v1/nodes/{node}/reads/{read_id}", requests.AnswerRead),
    Route("POST", "/v1/nodes/{node}/result-claims", ClaimResults),
    Route("PUT", "/v1/nodes/{node}/results", ReportResults),
    Route("POST", "/v1/nodes/{node}/leave", nodes.LeaveCluster),
    # Applications
    Route("POST", "/v1/application-ids", requests.NewApplicationId),
    Route("POST", "/v1/applications", requests.Submit),
    Route("POST", "/v1/application-batches", requests.SubmitBatch),
    Route("GET", "/v1/applications", application_reports.ListApplications),
    Route("GET", "/v1/application-count", application_reports.CountApplications),
    Route("GET", "/v1/application-lookup", lookup_reports.ResolveApplication),
    Route("GET", "/v1/applications/{application_id}", application_reports.GetApplication),
    Route("GET", "/v1/applications/{application_id}/end", application_reports.WaitForApplication),
    Route("GET", "/v1/applications/{application_id}/changes", containers.WatchApplication),
    Route("GET", "/v1/applications/{application_id}/why", why.Explain),
    Route("GET", "/v1/applications/{application_id}/attempts", application_reports.ListAttempts),
    Route("GET", "/v1/applications/{application_id}/dependencies", dependency_reports.GetDependencies),
    Route("GET", "/v1/applications/{application_id}/master-token", requests.GetMasterToken),
    Route("POST", "/v1/applications/{application_id}/kill", applications.KillApplication),
    Route("POST", "/v1/applications/{application_id}/rerun", requests.Rerun),
    Route("POST", "/v1/applications/{application_id}/clean", cleaning.CleanApplication),
    Route("PUT", "/v1/applications/{application_id}/queue", applications.MoveApplication),
    Route("PUT", "/v1/applications/{application_id}/priority", applications.SetPriority),
    Route("PUT", "/v1/applications/{application_id}/deadline", applications.SetDeadline),
    Route("GET", "/v1/applications/{application_id}/tasks", task_reports.ListTasks),
    Route("GET", "/v1/applications/{application_id}/tasks/{task}", task_reports.GetTask),
    Route("POST", "/v1/applications/{application_id}/kill-task", task_commands.KillTask),
    Route("GET", "/v1/attempts/{attempt_id}", application_reports.GetAttempt),
    # Containers and files
    Route("GET", "/v1/containers", containers.ListContainers),
    Route("GET", "/v1/containers/{container_id}", containers.GetContainer),
    Route("GET", "/v1/containers/{container_id}/output", requests.ReadOutput),
    Route("GET", "/v1/containers/{container_id}/files", results.ListFiles),
    Route("GET", "/v1/containers/{container_id}/file", results.DownloadFile),
    Route("PUT", "/v1/containers/{container_id}/size", container_commands.ResizeContainer),
    Route("POST", "/v1/files", requests.PutFile),
    Route("GET", "/v1/files/{digest}", requests.GetFile),
    Route("GET", "/v1/files/{digest}/access", uploads.GetFileAccess),
    Route("POST", "/v1/file-lookup", uploads.FindFile),
    Route("GET", "/v1/upload-check", uploads.CheckUpload),
    Route("POST", "/v1/uploads", uploads.OfferFile),
    Route("PUT", "/v1/uploads/{digest}/parts/{number}", uploads.PutPart),
    # Masters
    Route("PUT", "/v1/master", masters.RegisterMaster),
    Route("GET", "/v1/master/changes", master_reports.GetChanges),
    Route("PUT", "/v1/master/asks", masters.PlaceAsks),
    Route("PUT", "/v1/master/containers/{container_id}", requests.LaunchWorker),
    Route("DELETE", "/v1/master/containers/{container_id}", masters.ReleaseContainer),
    Route("PUT", "/v1/master/progress", masters.ReportProgress),
    Route("PUT", "/v1/master/checkpoint", masters.SaveCheckpoint),
    Route("POST", "/v1/master/finish", masters.FinishApplication),
    # Queues
    Route("GET", "/v1/queues", queue_reports.ListQueues),
    Route("GET", "/v1/queues/{queue}", queue_reports.GetQueue),
    Route("GET", "/v1/queues/{queue}/pool", fairness_reports.GetPoolMetadata),
    Route("GET", "/v1/queue-acls", queue_reports.ListQueueAcls),
    Route("GET", "/v1/queue-config", queue_reports.GetQueueConfig),
    Route("PUT", "/v1/queue-config", queues.ConfigureQueues),
    Route("GET", "/v1/fairness", fairness_reports.GetFairness),
    # The cluster and its nodes
    Route("GET", "/v1/cluster", status.GetClusterMetrics),
    Route("GET", "/v1/upgrade", requests.GetUpgradePlan),
    Route("POST", "/v1/upgrade", upgrades.RaiseFormatLevel),
    Route("GET", "/v1/nodes", node_reports.ListNodes),
    Route("GET", "/v1/nodes/{node}", node_reports.GetNode),
    Route("GET", "/v1/nodes/{node}/containers", containers.ListNodeContainers),
    Route("GET", "/v1/nodes/{node}/lost-containers", history.ListLostContainers),
    Route("POST", "/v1/nodes/{node}/drain", nodes.DrainNode),
    Route("POST", "/v1/nodes/{node}/resume", nodes.ResumeNode),
    Route("DELETE", "/v1/nodes/{node}", nodes.RemoveNode),
    # Reservations
    Route("POST", "/v1/reservation-ids", requests.NewReservationId),
    Route("POST", "/v1/reservations", reservations.SubmitReservation),
    Route("GET", "/v1/reservations", reservation_reports.ListReservations),
    Route("GET", "/v1/plans", plan_reports.ListPlans),
    Route("PUT", "/v1/reservations/{reservation_id}", reservations.UpdateReservation),
    Route("DELETE", "/v1/reservations/{reservation_id}", reservations.DeleteReservation),
    # Schedules
    Route("GET", "/v1/schedules", schedule_reports.ListSchedules),
    Route("PUT", "/v1/schedules/{schedule}", schedules.AddSchedule),
    Route("GET", "/v1/schedules/{schedule}", schedule_reports.GetSchedule),
    Route("GET", "/v1/schedules/{schedule}/occurrences", schedule_reports.ListOccurrences),
    Route("GET", "/v1/schedules/{schedule}/why", schedule_reports.ExplainSchedule),
    Route("POST", "/v1/schedules/{schedule}/pause", schedule_commands.PauseSchedule),
    Route("POST", "/v1/schedules/{schedule}/resume", schedules.ResumeSchedule),
    Route("POST", "/v1/schedules/{schedule}/run", schedules.RunSchedule),
    Route("DELETE", "/v1/schedules/{schedule}", schedule_commands.RemoveSchedule),
    # History
    Route("GET", "/v1/events", history.ListEvents),
    Route("GET", "/v1/event-count", history.CountEvents),
    Route("GET", "/v1/decisions", decisions.ListDecisions),
    Route("GET", "/v1/audit/{subject}", history.GetAudit),
    Route("GET", "/v1/usage", history.GetUsage),
    Route("GET", "/v1/use-over-time", history.GetUseOverTime),
    Route("GET", "/v1/waiting-peak", history.GetWaitingPeak),
    Route("GET", "/v1/log-span", history.GetLogSpan),
    Route("GET", "/v1/verification", history.VerifyLog),
    # Tokens
    Route("GET", "/v1/tokens", token_reports.ListTokens),
    Route("POST", "/v1/tokens", requests.CreateToken),
    Route("POST", "/v1/delegation-tokens", requests.CreateDelegationToken),
    Route("POST", "/v1/tokens/{token_id}/renew", tokens.RenewToken),
    Route("DELETE", "/v1/tokens/{token_id}", tokens.CancelToken),
]
ROUTE_OF = {route.request: route for route in ROUTES}


@cache
def reply_type(request: type) -> Any:
    """The `R` of a request's `Request[R]` base class."""
    bases = (base for each in request.__mro__ for base in vars(each).get("__orig_bases__", ()))
    return next(get_args(base)[0] for base in bases if get_args(base))
