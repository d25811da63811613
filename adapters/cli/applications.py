"""`clew app`. Its subcommands are many, so only the one that is asked for is imported."""

from importlib import import_module

from typer import Typer

_SUBCOMMANDS = {
    "list": "app_list.list_",
    "status": "app_status.status",
    "tasks": "app_tasks.tasks",
    "wait": "app_wait.wait",
    "logs": "app_logs.logs",
    "ls": "app_ls.ls",
    "fetch": "app_fetch.fetch",
    "kill": "app_kill.kill",
    "rerun": "app_rerun.rerun",
    "clean": "app_clean.clean",
    "move": "app_changes.move",
    "priority": "app_changes.priority",
    "attempts": "app_status.attempts",
    "dependencies": "app_dependencies.dependencies",
}
"""The module and the function of each, in the order of the help."""
_CONTEXTS = {"priority": {"ignore_unknown_options": True}}


def group_for(wanted: str | None) -> Typer:
    """The group with only this subcommand, or with all if there is none of that name."""
    group = Typer()
    for name in [wanted] if wanted in _SUBCOMMANDS else _SUBCOMMANDS:
        module, _, function = _SUBCOMMANDS[name].partition(".")
        command = getattr(import_module(f"clew.adapters.cli.{module}"), function)
        group.command(name, context_settings=_CONTEXTS.get(name))(command)
    return group
