"""What programs may rely on. A line of `public.txt` that no longer holds is a break: add lines, and never change one.

`python -m tests.test_public` adds the lines for what is new.
"""

import enum
import inspect
from pathlib import Path

import msgspec
import typer

import clew
import clew.events
import clew.iterative
from clew.adapters.api_contract.routes import ROUTES, reply_type
from clew.adapters.avro.registry import KINDS, versions_in
from clew.adapters.cli.main import COMMANDS, command_line
from tools.schemas import RELEASED_LEVEL

PINNED = Path(__file__).with_name("public.txt")


def surface():
    for package in (clew, clew.events, clew.iterative):
        for name in package.__all__:
            yield from python_lines(f"{package.__name__}.{name}", getattr(package, name))
    yield from command_lines("clew", typer.main.get_command(command_line(*(n for g in COMMANDS.values() for n in g))))
    for route in ROUTES:
        replied = getattr(reply_type(route.request), "__args__", [reply_type(route.request)])[0]
        yield f"{route.method} {route.path}: {' '.join(route.request.__struct_fields__)}".rstrip(": ")
        if fields := getattr(replied, "__struct_fields__", ()):
            yield f"{route.method} {route.path} gives: {' '.join(fields)}"
    for kind in KINDS:
        released = (each for each in versions_in(kind).values() if each.level <= RELEASED_LEVEL)
        yield from (f"schema {each.name} {each.fingerprint}" for each in released)


def python_lines(name, value):
    if not inspect.isclass(value):
        yield f"{name}: {parameters(value)}".rstrip(": ")
    elif issubclass(value, enum.Enum):
        yield f"{name}: {' '.join(value.__members__)}"
    elif issubclass(value, Exception):
        yield f"{name}: {' '.join(base.__name__ for base in value.__mro__[1:-3])}".rstrip(": ")
    elif issubclass(value, msgspec.Struct):
        yield f"{name}: {' '.join(value.__struct_fields__)}"
    else:
        yield f"{name}: {parameters(value.__init__)}".rstrip(": ")
        for member, found in inspect.getmembers(
            value, lambda each: inspect.isfunction(each) or isinstance(each, property)
        ):
            if not member.startswith("_"):
                yield from python_lines(f"{name}.{member}", found)


def parameters(function):
    names = inspect.signature(function).parameters if inspect.isfunction(function) else ()
    return " ".join(name for name in names if name != "self")


def command_lines(name, command):
    options = [option for each in command.params for option in each.opts if option.startswith("-")]
    yield f"{name}: {' '.join(options)}".rstrip(": ")
    for child, subcommand in getattr(command, "commands", {}).items():
        yield from command_lines(f"{name} {child}", subcommand)


def promises(lines):
    """Each thing, and each of its parts."""
    split = (line.partition(": ") for line in lines)
    return {(thing, part) for thing, _, parts in split for part in ("", *parts.split())}


def test_nothing_public_has_gone():
    assert promises(PINNED.read_text().splitlines()) - promises(surface()) == set()


def test_everything_public_is_pinned():
    assert promises(surface()) - promises(PINNED.read_text().splitlines()) == set()


if __name__ == "__main__":
    pinned = PINNED.read_text().splitlines() if PINNED.exists() else []
    known = promises(pinned)
    PINNED.write_text(
        "".join(f"{line}\n" for line in [*pinned, *(each for each in surface() if promises([each]) - known)])
    )
