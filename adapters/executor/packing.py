"""Packs a function and its arguments, with the code that they need, into a zip file that Python can run."""

import io
import os
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

import cloudpickle

from clew.adapters.executor import runner

Call = tuple[tuple[object, ...], Mapping[str, object]]
"""The positional and the keyword arguments of one call."""


def pack(function: Callable[..., object], tasks: Iterable[Sequence[Call]]) -> bytes:
    entries = {runner.PYTHON: runner.python_version().encode(), runner.FUNCTION: cloudpickle.dumps(function)}
    entries |= {f"{runner.ARGUMENTS}/{index}": cloudpickle.dumps(calls) for index, calls in enumerate(tasks)}
    entries["__main__.py"] = Path(runner.__file__).read_bytes()
    entries |= {
        f"cloudpickle/{each.name}": each.read_bytes() for each in Path(cloudpickle.__file__).parent.glob("*.py")
    }
    for name, source in _own_modules():
        # A package with no `__init__.py` is found only if the zip file lists its folder.
        entries |= {f"{runner.MODULES}/{folder}/": b"" for folder in name.parents[:-1]}
        entries[f"{runner.MODULES}/{name}"] = source.read_bytes()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as bundle:
        for name_in_zip, content in entries.items():
            bundle.writestr(zipfile.ZipInfo(name_in_zip), content)
    return packed.getvalue()


def _own_modules() -> Iterator[tuple[PurePosixPath, Path]]:
    """The modules that were imported from the script's folder or the current one. A pickle holds only their names."""
    roots = {os.path.abspath(sys.path[0]), os.getcwd()}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or name.partition(".")[0] in ("__main__", "clew"):
            continue
        stem = name.replace(".", "/")
        for relative in f"{stem}.py", f"{stem}/__init__.py":
            if any(file == os.path.join(root, *relative.split("/")) for root in roots) and os.path.exists(file):
                yield PurePosixPath(relative), Path(file)
