"""The entry point. Only the command that is asked for is imported, so that each starts quickly."""

import os
import sys
from importlib import import_module
from typing import Annotated, NamedTuple

import typer

import clew
from clew.adapters.cli.output import prepare_streams, show_message
from clew.core.errors import ClewError


class Entry(NamedTuple):
    module: str
    """It has a function of the module's own name, or a `typer.Typer` named `group`."""
    summary: str


COMMANDS = {
    "Run a cluster": {
        "up": Entry("up", "Run a server and an agent on this machine."),
        "serve": Entry("serve", "Run a server."),
        "agent": Entry("agent", "Offer this machine as a node."),
        "status": Entry("status", "Show who leads, and what is in use."),
        "console": Entry("console", "Print a link that signs you in to the web console."),
        "node": Entry("nodes", "List, drain, resume and remove nodes."),
        "queue": Entry("queues", "Show, check and change queues."),
        "token": Entry("tokens", "Create, renew and cancel tokens."),
        "upgrade": Entry("upgrade", "Raise the log's format level, once every server is upgraded."),
    },
    "Run work": {
        "run": Entry("run", "Run a command on the cluster."),
        "iterate": Entry("iterate", "Run an iterative master/worker job."),
        "app": Entry("applications", "List, watch, move and kill applications."),
        "container": Entry("containers", "List, read and resize containers."),
        "reservation": Entry("reservations", "Reserve room for later."),
        "why": Entry("why", "Say why an application waits."),
    },
    "Look back": {
        "audit": Entry("audit", "Tell the story of an application, container, node, queue or reservation."),
        "events": Entry("events", "List or follow the log's events."),
        "usage": Entry("usage", "Add up what was used, by user, queue or application."),
        "verify": Entry("verify", "Check the whole log, and the caches."),
        "simulate": Entry("simulate", "Run history again with other queues or nodes."),
    },
    "Exchange": {
        "export": Entry("export", "Write the log to a file."),
        "import": Entry("import_", "Make a log from an export, or from another scheduler's records."),
        "restore": Entry("restore", "Go on from a log that was put back from a backup."),
        "schemas": Entry("schemas", "Write out the Avro schemas."),
        "yarn-config": Entry("yarn_config", "Write the files that point YARN's tools at this cluster."),
    },
}


def _version(wanted: bool) -> None:
    if wanted:
        print(f"clew {clew.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    """Clew shares machines among teams, and keeps everything that ever happened. Begin with `clew up`."""


def command_line(*loaded: str) -> typer.Typer:
    """Every command is listed, and those named can be run."""
    root = typer.Typer(
        name="clew",
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for panel, entries in COMMANDS.items():
        for name, entry in entries.items():
            if name not in loaded:
                root.command(name, help=entry.summary, rich_help_panel=panel)(lambda: None)
                continue
            module = import_module(f"clew.adapters.cli.{entry.module}")
            if hasattr(module, "group"):
                root.add_typer(module.group, name=name, help=entry.summary, no_args_is_help=True)
            else:
                root.command(name, context_settings=getattr(module, "CONTEXT", None))(getattr(module, entry.module))
    return root


def main() -> None:
    prepare_streams()
    try:
        try:
            command_line(*[word for word in sys.argv[1:] if not word.startswith("-")][:1])()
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
        # Whoever read the output has had enough. Python would otherwise complain as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        show_message(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
        sys.exit(1)
