"""The entry point. Only the command that is asked for is imported, so that each starts quickly."""

import gc
import os
import sys
from importlib import import_module
from typing import Annotated, NamedTuple

import typer

import clew
from clew.adapters.cli.output import prepare_streams, show_message
from clew.core.errors import ClewError


class Subcommand(NamedTuple):
    module: str
    """The module in this package. It defines a function of its own name, a `typer.Typer` named `group`, or a
    function `group_for` that builds one."""
    summary: str


COMMANDS = {
    "Run a cluster": {
        "up": Subcommand("up", "Run a one-machine cluster: a server and an agent."),
        "serve": Subcommand("serve", "Run a server."),
        "agent": Subcommand("agent", "Join this machine to a cluster as a node."),
        "status": Subcommand("status", "Show the leader, the nodes, and the capacity in use."),
        "console": Subcommand("console", "Print a link that signs you in to the web console."),
        "node": Subcommand("nodes", "List, drain, resume and remove nodes."),
        "queue": Subcommand("queues", "Show, check and change queues."),
        "token": Subcommand("tokens", "Create, renew and cancel tokens."),
        "upgrade": Subcommand("upgrade", "Raise the log's format level, once every server is upgraded."),
    },
    "Run jobs": {
        "run": Subcommand("run", "Run a command on the cluster."),
        "iterate": Subcommand("iterate", "Run an iterative master/worker job."),
        "app": Subcommand("applications", "List, watch, move and kill applications."),
        "container": Subcommand("containers", "List, read and resize containers."),
        "reservation": Subcommand("reservations", "Book capacity for a later time."),
        "schedule": Subcommand("schedules", "Run a command regularly, at the times of a cron expression."),
        "why": Subcommand("why", "Explain why an application is waiting."),
    },
    "History": {
        "audit": Subcommand("audit", "Show what happened to an application, container, node, queue or reservation."),
        "events": Subcommand("events", "List or follow the log's events."),
        "usage": Subcommand("usage", "Total the resources used, by user, queue, tag or application."),
        "verify": Subcommand("verify", "Check the log and the caches for damage."),
        "simulate": Subcommand("simulate", "Simulate past jobs with other queues or nodes."),
    },
    "Backups and other systems": {
        "publish": Subcommand("publish", "Write reports and state changes to Kafka topics, for other tools."),
        "export": Subcommand("export", "Write the log to a file."),
        "import": Subcommand("import_", "Create a log from an export, or from another scheduler's records."),
        "restore": Subcommand("restore", "Prepare a log from a backup to be served again."),
        "schemas": Subcommand("schemas", "Write out the Avro schemas."),
        "yarn-config": Subcommand("yarn_config", "Write the files that point YARN's tools at this cluster."),
    },
}


def _version(wanted: bool) -> None:
    if wanted:
        print(f"clew {clew.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    """Clew runs jobs on a cluster that teams share, and keeps a full history of it. Start with `clew up`."""


def command_line(*loaded: str) -> typer.Typer:
    """The command line. Every command is listed in its help, but only those in `loaded` are imported and can run."""
    root = _without_commands()
    for panel, subcommands in COMMANDS.items():
        for name, subcommand in subcommands.items():
            if name in loaded:
                _add(root, name, subcommand)
            else:
                root.command(name, help=subcommand.summary, rich_help_panel=panel)(lambda: None)
    return root


def _command_line_for(arguments: list[str]) -> typer.Typer:
    """As much of the command line as these arguments need."""
    name, next_word, *_ = *arguments, None, None
    for subcommands in COMMANDS.values():
        if name in subcommands:
            _add(root := _without_commands(), name, subcommands[name], next_word)
            return root
    return command_line(*[word for word in arguments if not word.startswith("-")][:1])


def _add(root: typer.Typer, name: str, subcommand: Subcommand, next_word: str | None = None) -> None:
    module = import_module(f"clew.adapters.cli.{subcommand.module}")
    if group := module.group_for(next_word) if hasattr(module, "group_for") else getattr(module, "group", None):
        root.add_typer(group, name=name, help=subcommand.summary, no_args_is_help=True)
    else:
        root.command(name, context_settings=getattr(module, "CONTEXT", None))(getattr(module, subcommand.module))


def _without_commands() -> typer.Typer:
    return typer.Typer(
        name="clew",
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def main() -> None:
    prepare_streams()
    try:
        try:
            # What imports create lasts until the end, so the garbage collector need never look at it.
            gc.disable()
            command = _command_line_for(sys.argv[1:])
            gc.freeze()
            gc.enable()
            command()
        finally:
            sys.stdout.flush()
    except ClewError as error:
        show_message(str(error))
        sys.exit(1)
    except UnicodeEncodeError as error:
        # An argument held bytes that are not text, or a file's name does not fit this locale.
        show_message(f"{error.object[:80]!a} cannot be written in {error.encoding}. Use UTF-8 text, in a UTF-8 locale.")
        sys.exit(1)
    except BrokenPipeError:
        # The reader of the output has closed it. Redirect the rest, or Python reports an error as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        show_message(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
        sys.exit(1)
