"""Starts one of Clew's own functions in a new Python process."""

import sys
from collections.abc import Callable


def command_line(function: Callable[..., object], *arguments: str) -> list[str]:
    """The child gets this process's `sys.path`, so it imports the same Clew and nothing from the working directory."""
    module, name = function.__module__, function.__name__
    start = f"import sys; sys.path[:] = {sys.path!r}; from {module} import {name}; {name}(*sys.argv[1:])"
    return [sys.executable, "-P", "-c", start, *arguments]
