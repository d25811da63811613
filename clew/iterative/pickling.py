"""Pickle the results that pass between a job's processes, and that its checkpoints and result file hold.

A pickle names each class by its module. It may be loaded by a later release, in which one of Clew's public classes
lives in another module, so those classes are looked up by their public names.
"""

import io
import pickle
import sys
from typing import Any

import clew


def dumps(value: object, what: str) -> bytes:
    """`what` names the value in the error if it cannot be pickled."""
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        error.add_note(f"{what} cannot be pickled. Use plain values, arrays, or classes at the top level of a module.")
        raise


def loads(data: bytes, main_module: str | None = None) -> Any:
    """Classes of `main_module` are taken from `__main__`: the nodes import a submitting script by its file's name."""
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.main_module = main_module
    return unpickler.load()


class _Unpickler(pickle.Unpickler):
    main_module: str | None

    def find_class(self, module: str, name: str) -> Any:
        if module == self.main_module:
            module = "__main__"
        elif module.startswith(("clew.core.", "clew.adapters.")) and name in clew.__all__:
            module = "clew"
        elif module.startswith("clew.iterative.") and name in sys.modules["clew.iterative"].__all__:
            module = "clew.iterative"
        return super().find_class(module, name)
