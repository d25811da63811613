"""Find a user's classes by name, and find the source files that the nodes need in order to import them."""

import importlib
import inspect
import os
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from functools import cache, reduce
from pathlib import Path
from typing import Any

from clew import InvalidRequestError


def resolve(given: type[Any] | str, base: type[Any], folders: Iterable[Path] = ()) -> type[Any]:
    """Import a class if needed, and check that it takes no arguments. `folders` are searched first."""
    found = _import(given, list(folders)) if isinstance(given, str) else given
    name = given if isinstance(given, str) else getattr(given, "__qualname__", repr(given))
    if not isinstance(found, type) or not issubclass(found, base):
        raise InvalidRequestError(f"{name} is not a subclass of clew.iterative.{base.__name__}. Name one that is.")
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise InvalidRequestError(f"{name} must define {' and '.join(missing)}.")
    try:
        inspect.signature(found).bind()
    except TypeError:
        raise InvalidRequestError(f"{name} must take no arguments. Pass its settings as properties.") from None
    return found


def name_of(kind: type[Any]) -> str:
    """The `module:Class` by which another process can import the class."""
    module = main_name() if kind.__module__ == "__main__" else kind.__module__
    if module is None or "<locals>" in kind.__qualname__:
        raise InvalidRequestError(f"The nodes cannot import {kind.__qualname__}. Define it at the top level of a file.")
    return f"{module}:{kind.__qualname__}"


def main_name() -> str | None:
    """The name under which the running script can be imported, if it is a file."""
    main = sys.modules["__main__"]
    if main.__spec__:
        return main.__spec__.name
    path = Path(getattr(main, "__file__", ""))
    return path.stem if path.suffix == ".py" else None


def sources(kinds: Iterable[type[Any]]) -> dict[Path, Path]:
    """The user's own Python files, by the relative paths at which they can be imported.

    These are the classes' modules or whole packages, and those that were imported from beside them or from the
    current directory.
    """
    roots = {Path.cwd()} | {
        location[0] for kind in kinds if (location := _import_location(sys.modules[kind.__module__]))
    }
    locations = {
        location
        for module in list(sys.modules.values())
        if (location := _import_location(module)) and location[0] in roots
    }
    return {
        file.relative_to(root): file
        for root, top in sorted(locations)
        for file in (top.rglob("*.py") if top.is_dir() else [top])
        if file.is_file()
    }


def _import_location(module: object) -> tuple[Path, Path] | None:
    """For a user's own module, the folder that it was imported from, and its file or top-level package there."""
    names = getattr(module, "__dict__", {})
    file, spec = names.get("__file__"), names.get("__spec__")
    if not isinstance(file, str) or not file.endswith(".py") or file.startswith(_library_folders()):
        return None
    path, parts = Path(os.path.abspath(file)), spec.name.split(".") if spec else [""]
    top = [path, *path.parents][min(len(parts) - (path.name != "__init__.py"), len(path.parents))]
    return None if parts[0] == "clew" else (top.parent, top)


@cache
def _library_folders() -> tuple[str, ...]:
    folders = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    return tuple(os.path.join(folder, "") for folder in folders)


def _import(reference: str, folders: list[Path]) -> object:
    where, _, name = reference.strip().rpartition(":")
    if not where or not name:
        raise InvalidRequestError(f'"{reference}" does not name a class. Write it as module:Class or file.py:Class.')
    path = Path(where).expanduser().absolute() if where.endswith(".py") else None
    if path:
        if not path.is_file():
            raise InvalidRequestError(f"{reference} cannot be imported, as there is no file {where}.")
        folders, where = [path.parent, *folders], path.stem
    # The folders stay on the path: the module may import others later, and a result may use one of its classes.
    sys.path[:0] = [str(folder) for folder in folders if str(folder) not in sys.path]
    try:
        module = importlib.import_module(where)
    except (Exception, SystemExit) as error:
        raise InvalidRequestError(f"{reference} cannot be imported. {_cause(error, where)}") from None
    if path and not path.samefile(getattr(module, "__file__", None) or path.parent):
        raise InvalidRequestError(f"{reference} cannot be imported, as {module!r} has that name. Rename the file.")
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        raise InvalidRequestError(f"{reference} cannot be imported, as {module!r} has no {name}.") from None


def _cause(error: BaseException, module: str) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
        return f"There is no module {error.name} here. Run from its folder, or write path/to/file.py:Class."
    frames = [each for each in traceback.extract_tb(error.__traceback__)[1:] if "importlib" not in each.filename]
    place = f", at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
    return f"It raised {type(error).__name__}: {error}{place}."
