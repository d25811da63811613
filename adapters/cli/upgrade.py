"""`clew upgrade`: raises the log's format level."""

from typing import Annotated

from typer import Option, confirm

from clew.adapters.api_contract.requests import UpgradePlan
from clew.adapters.cli.options import Server
from clew.adapters.cli.output import show_message
from clew.adapters.client.client import Client
from clew.core.formats.versions import RELEASES

_MAX_AGENTS_NAMED = 50


def upgrade(
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
    server: Server = None,
) -> None:
    """Raise the log's format level to the newest, which turns on the features that need it.

    Upgrade every server first, and everything else that reads the log. Older releases cannot read it afterwards.
    """
    with Client(server) as client:
        plan = client.get_upgrade_plan()
        _name_old_agents(plan)
        if plan.format_level == plan.newest_level:
            show_message(
                f"The cluster is already at format level {plan.format_level}, the newest that its leader knows."
            )
            return
        # If a server is too old, the leader refuses and names it, so there is nothing to confirm.
        if not yes and not plan.old_servers:
            show_message(
                f"This cannot be undone, and Clew {RELEASES[plan.format_level]} cannot read the log afterwards."
            )
            question = f"Raise the format level from {plan.format_level} to {plan.newest_level}?"
            confirm(question, abort=True, err=True)
        show_message(f"The cluster is at format level {client.upgrade(plan.newest_level)}.")


def _name_old_agents(plan: UpgradePlan) -> None:
    names = [f"{node} ({version or 'version unknown'})" for node, version in plan.old_agents.items()]
    if names:
        listed = ", ".join(names[:_MAX_AGENTS_NAMED])
        more = (
            f", and {len(names) - _MAX_AGENTS_NAMED:,} more in `clew node list`"
            if len(names) > _MAX_AGENTS_NAMED
            else ""
        )
        show_message(
            f"These agents are too old for format level {plan.newest_level}: {listed}{more}. "
            "They keep working, but get no work that needs a newer agent."
        )
