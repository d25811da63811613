"""Submitting an application. Its command is that of a master, as on YARN."""

from typing import Literal

from msgspec import Struct, field
from starlette.responses import Response

from clew.adapters.api_contract.requests import NewApplicationId, Submit
from clew.adapters.yarn.capacity import GetLargestContainer
from clew.adapters.yarn.credentials import master_setup
from clew.adapters.yarn.launch_script import LocalResource, launch_of
from clew.adapters.yarn.rest.calls import Exchange
from clew.adapters.yarn.rest.error_responses import as_bad_request
from clew.adapters.yarn.rest.json_types import Json, Map, Size, listed, resource
from clew.core.access.acl import Acl
from clew.core.applications.spec import ApplicationSpec, Kind, Launch
from clew.core.errors import AccessDeniedError, NotFoundError
from clew.core.resources import DEFAULT_CONTAINER


class _File(Struct):
    resource: str
    type: Literal["FILE", "ARCHIVE", "PATTERN"] = "FILE"
    timestamp: int = 0


class _Commands(Struct, forbid_unknown_fields=True):
    command: list[str] | str = []


class _Tags(Struct, forbid_unknown_fields=True):
    tag: list[str] | str = []


class _LaunchContext(Struct, rename="kebab"):
    commands: _Commands = field(default_factory=_Commands)
    environment: Map[str | int] = field(default_factory=Map)
    local_resources: Map[_File] = field(default_factory=Map)
    application_acls: Map[str] = field(default_factory=Map)

    def as_launch(self) -> tuple[Launch, dict[str, str]]:
        env = {name: str(value) for name, value in self.environment.as_dict().items()}
        files = [
            LocalResource(name, file.resource, file.type != "FILE", file.timestamp)
            for name, file in self.local_resources.as_dict().items()
        ]
        return launch_of(listed(self.commands.command), env, files, master_setup())


class _Context(Struct, rename="kebab"):
    application_id: str | None = None
    application_name: str = ""
    application_type: str = ""
    application_tags: _Tags = field(default_factory=_Tags)
    queue: str = ""
    priority: int | None = None
    am_container_spec: _LaunchContext = field(default_factory=_LaunchContext)
    resource: Size = field(default_factory=Size)
    unmanaged: bool = field(default=False, name="unmanaged-AM")
    max_app_attempts: int = 0
    attempt_failures_validity_interval: int = -1
    keep_containers_across_application_attempts: bool = False
    reservation_id: str = ""
    app_node_label_expression: str = ""
    am_container_node_label_expression: str = ""

    def as_request(self) -> Submit:
        launch, env = (Launch(), {}) if self.unmanaged else self.am_container_spec.as_launch()
        acls = self.am_container_spec.application_acls.as_dict()
        label = self.app_node_label_expression.strip() or self.am_container_node_label_expression.strip()
        tags: list[str] = listed(self.application_tags.tag)
        spec = ApplicationSpec(
            kind=Kind.UNMANAGED if self.unmanaged else Kind.MASTER,
            launch=launch,
            resource=DEFAULT_CONTAINER if self.unmanaged else self.resource.as_resource(),
            name=self.application_name or "N/A",
            queue=self.queue or None,
            application_type=self.application_type or "YARN",
            tags=tuple(sorted({tag.lower() for tag in tags})),
            labels=(label,) if label else (),
            priority=self.priority,
            attempts=_if_set(self.max_app_attempts),
            failure_window_ms=_if_set(self.attempt_failures_validity_interval),
            keep_containers=self.keep_containers_across_application_attempts,
            reservation_id=self.reservation_id or None,
            view_acl=Acl.parse(acls.get("VIEW_APP", "")),
            modify_acl=Acl.parse(acls.get("MODIFY_APP", "")),
        )
        return Submit(spec, env, self.application_id)


def _if_set(number: int) -> int | None:
    return number if number > 0 else None


async def new_application(exchange: Exchange) -> Json:
    application_id, largest = await exchange.call(NewApplicationId()), await exchange.call(GetLargestContainer())
    return {"application-id": application_id, "maximum-resource-capability": resource(largest)}


async def submit(exchange: Exchange) -> Response:
    context = await exchange.body(_Context, "application-submission-context")
    with as_bad_request(NotFoundError, AccessDeniedError):
        application_id = await exchange.call(context.as_request())
    collection = str(exchange.http.url.replace(query="")).rstrip("/")
    return Response(status_code=202, headers={"Location": f"{collection}/{application_id}"})
