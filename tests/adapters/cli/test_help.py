"""What `--help` shows, and the options that commands share."""

import typer

from clew.adapters.cli.main import COMMANDS, command_line

CLEW = typer.main.get_command(command_line(*(name for panel in COMMANDS.values() for name in panel)))


def every_command(name="clew", command=CLEW):
    yield name, command
    for child, subcommand in getattr(command, "commands", {}).items():
        yield from every_command(f"{name} {child}", subcommand)


def defaults(command):
    return {each.opts[0]: each.default for each in CLEW.commands[command].params}


def test_every_command_and_option_has_help():
    missing = [name for name, command in every_command() if not command.help]
    missing += [
        f"{name} {each.opts[0]}" for name, command in every_command() for each in command.params if not each.help
    ]

    assert missing == []


def test_up_takes_the_options_of_serve_and_of_agent_with_the_same_defaults():
    expected = defaults("serve") | defaults("agent") | {"--stop-containers": False}
    del expected["--server"]

    assert defaults("up") == expected
