"""Lets several commands share one definition of a group of options, which Typer cannot do by itself."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from functools import wraps
from typing import Any


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter as options, and pass the command the filled dataclass.

    A group may contain other groups.
    """

    @wraps(command)
    def expanded(**values: Any) -> None:
        _call(command, values)

    parameters = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in _options(command)]
    vars(expanded)["__signature__"] = inspect.Signature(parameters)
    expanded.__annotations__ = {each.name: each.annotation for each in parameters}
    return expanded


def _is_group(parameter: inspect.Parameter) -> bool:
    return isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation)


def _options(target: Callable[..., object]) -> Iterator[inspect.Parameter]:
    for parameter in inspect.signature(target).parameters.values():
        yield from _options(parameter.annotation) if _is_group(parameter) else [parameter]


def _call(target: Callable[..., object], values: dict[str, Any]) -> object:
    parameters = inspect.signature(target).parameters.values()
    return target(
        **{each.name: _call(each.annotation, values) if _is_group(each) else values[each.name] for each in parameters}
    )
