"""`clew app`: its subcommands, in the order of its help."""

from typer import Typer

from clew.adapters.cli.app_changes import move, priority
from clew.adapters.cli.app_clean import clean
from clew.adapters.cli.app_dependencies import dependencies
from clew.adapters.cli.app_fetch import fetch
from clew.adapters.cli.app_kill import kill
from clew.adapters.cli.app_list import list_
from clew.adapters.cli.app_logs import logs
from clew.adapters.cli.app_ls import ls
from clew.adapters.cli.app_rerun import rerun
from clew.adapters.cli.app_status import attempts, status
from clew.adapters.cli.app_tasks import tasks
from clew.adapters.cli.app_wait import wait

group = Typer()
group.command("list")(list_)
group.command()(status)
group.command()(tasks)
group.command()(wait)
group.command()(logs)
group.command()(ls)
group.command()(fetch)
group.command()(kill)
group.command()(rerun)
group.command()(clean)
group.command()(move)
group.command(context_settings={"ignore_unknown_options": True})(priority)
group.command()(attempts)
group.command()(dependencies)
