"""The options that choose applications, which `clew app list` and `clew app kill` share."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from typer import Option

from clew.adapters.cli.options import split
from clew.adapters.client.queries import members
from clew.core.applications.lifecycle import LIVE_STATES, ApplicationState

Repeatable = list[str] | None
_filter = partial(Option, rich_help_panel="Filters")


@dataclass(frozen=True, kw_only=True)
class AppFilters:
    state: Annotated[
        Repeatable, _filter(help="Such as RUNNING. Each filter may be repeated, or given a comma list.")
    ] = None
    final_status: Annotated[Repeatable, _filter(help="Such as FAILED.")] = None
    types: Annotated[Repeatable, _filter("--type", help="The application type, such as SPARK.")] = None
    user: Annotated[Repeatable, _filter(help="The owner.")] = None
    queue: Annotated[Repeatable, _filter(help="A parent queue includes its descendants.")] = None
    tag: Annotated[Repeatable, _filter(help="Has at least one of these tags.")] = None
    node: Annotated[
        str | None, _filter(help="Has a live container on this node. With finished applications: has ever had one.")
    ] = None
    waiting: Annotated[bool, _filter("--waiting", help="Waits for resources, to start or to grow.")] = False
    name: Annotated[str | None, _filter(help="The whole name.")] = None
    search: Annotated[str | None, _filter(help="Part of the name or the id.")] = None
    since: Annotated[str | None, _filter(metavar="TIME", help="Was live at or after this time.")] = None
    until: Annotated[str | None, _filter(metavar="TIME", help="Was live at or before this time.")] = None

    @property
    def about_the_past(self) -> bool:
        return bool(self.final_status or self.since or self.until)

    def arguments(self, *, finished: bool) -> dict[str, Any]:
        """The arguments of `get_applications`. Unless `finished` is set, only `--state` can add finished ones."""
        states = members(ApplicationState, split(self.state)) or (() if finished else sorted(LIVE_STATES))
        only_live = not finished and LIVE_STATES.issuperset(states)
        return {
            "types": split(self.types),
            "states": states,
            "final_statuses": split(self.final_status),
            "users": split(self.user),
            "queues": split(self.queue),
            "tags": split(self.tag),
            "running_on" if only_live else "node": self.node,
            "waiting": self.waiting,
            "name": self.name,
            "search": self.search,
            "since": self.since,
            "until": self.until,
        }
