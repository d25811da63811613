"""Finds the folder of external test vectors and data, which is not part of the project."""

import json
import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("CLEW_SHARED") or Path(__file__).parents[2] / "shared")


def unavailable(reason):
    """Skip a test because something is missing. Under CI it fails instead, since a skip would go unnoticed."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def shared_path(relative):
    path = SHARED / relative
    if not path.exists():
        unavailable(f"{path} is missing: set CLEW_SHARED to the folder that holds vectors/ and data/")
    return path


def vectors(name):
    """Decorate a test that takes `case`, to run it once for each case in `vectors/NAME.json`."""
    relative = f"vectors/{name}.json"

    def decorate(test):
        if not (SHARED / relative).exists():
            return pytest.mark.vectors(lambda: shared_path(relative))
        cases = json.loads((SHARED / relative).read_text())["cases"]
        ids = [f"{n}-{case.get('name') or case.get('source', '')}" for n, case in enumerate(cases)]
        return pytest.mark.vectors(pytest.mark.parametrize("case", cases, ids=ids)(test))

    return decorate
