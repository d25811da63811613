"""`clew app rerun`."""

from typing import Annotated

from typer import Exit, Option

from clew.adapters.cli.follow_output import exit_code, follow
from clew.adapters.cli.options import App, Server
from clew.adapters.cli.output import show_message
from clew.adapters.cli.run import killed_if_interrupted
from clew.adapters.cli.submission_options import Detach
from clew.adapters.client.client import Client
from clew.core.values.units import plural


def rerun(
    app: App,
    failed: Annotated[bool, Option("--failed", help="Run only the tasks that did not succeed.")] = False,
    detach: Detach = False,
    server: Server = None,
) -> None:
    """Submit one of your applications again, with the same options, environment and files, and follow it as `run` does.

    The new application waits for no other. It uses the original's reservation only if that has not ended.
    """
    with Client(server) as client:
        app = client.resolve_application(app, to_change=True)
        if detach:
            print(client.rerun_application(app, failed=failed))
            return
        with killed_if_interrupted(client, lambda new: client.rerun_application(app, failed=failed, new_id=new)) as new:
            report = client.get_application_report(new)
            show_message(f"{new} reruns {plural(report.tasks, 'task') if report.task_counts else 'all'} of {app}.")
            report = follow(server, new)
    raise Exit(exit_code(report))
