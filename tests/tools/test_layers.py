"""The import contract in pyproject.toml, run by lint-imports on a copy of the source with a violation added."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOR_TYPES = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import {}\n"


def lint(folder, new_files):
    shutil.copytree(ROOT / "clew", folder / "clew", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", folder)
    (folder / "tools").symlink_to(ROOT / "tools")
    for path, text in new_files.items():
        file = folder / "clew/core" / path
        file.parent.mkdir(exist_ok=True)
        (file.parent / "__init__.py").touch()
        file.write_text(text)
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return result.returncode, " ".join(result.stdout.split())


def test_a_new_concept_whose_files_import_downwards_passes(tmp_path):
    files = {
        "arrays/events.py": "import clew.core.state.cluster\n",
        "arrays/commands.py": "import clew.core.arrays.events, clew.core.nodes.reports\n",
    }
    code, printed = lint(tmp_path, files)
    assert code == 0, printed


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        (
            {"arrays/range_state.py": FOR_TYPES.format("clew.core.events.base")},
            "clew.core.arrays.range_state (state) may not import clew.core.events.base (events).",
        ),
        (
            {"nodes/helpers.py": "from clew.core.state import cluster\n"},
            "clew.core.nodes.helpers (values) may not import clew.core.state.cluster (state).",
        ),
        (
            {"nodes/a.py": "import clew.core.queues.b\n", "queues/b.py": FOR_TYPES.format("clew.core.nodes.a")},
            "in a cycle: clew.core.",
        ),
    ],
    ids=["upward import", "name with no layer", "cycle within a layer"],
)
def test_a_file_added_later_is_bound(tmp_path, files, complaint):
    code, printed = lint(tmp_path, files)
    assert code == 1
    assert complaint in printed
