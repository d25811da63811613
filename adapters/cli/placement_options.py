"""The options that choose a job's nodes, and how its tasks are divided among them."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from msgspec.structs import replace
from typer import Option

from clew.adapters.cli import options
from clew.adapters.client.submission import Submission
from clew.core.errors import InvalidRequestError

_option = partial(Option, rich_help_panel="Placement")


@dataclass(frozen=True, kw_only=True)
class PlacementOptions:
    tasks_per_node: Annotated[
        int | None, _option(metavar="N", help="Run at most this many tasks on a node. A gang runs exactly this many.")
    ] = None
    nodes: Annotated[
        list[str] | None, _option("--node", metavar="NAME", help="Run only on the nodes named. May be repeated.")
    ] = None
    avoid_nodes: Annotated[
        list[str] | None, _option("--avoid-node", metavar="NAME", help="Do not run on this node. May be repeated.")
    ] = None

    def apply_to(self, submission: Submission) -> Submission:
        if self.nodes and not options.split(self.nodes):
            raise InvalidRequestError("--node is empty. Give a node's name, or leave it out to use any node.")
        return replace(
            submission,
            tasks_per_node=self.tasks_per_node,
            nodes=options.split(self.nodes),
            avoid_nodes=options.split(self.avoid_nodes),
        )
