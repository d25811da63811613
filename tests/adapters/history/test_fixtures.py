"""Each released version's log of every event must open in this one, and give the answers that it gave then."""

import json
import shutil

import pytest

import clew
from clew.core.events.catalog import EVENTS
from tests.adapters.history.every_event import world_of_every_event
from tests.adapters.history.logs import entries
from tools.fixture_log import FOLDER, answers


def as_much_as(expected, found):
    """`found` without the fields that records have gained since."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return {name: as_much_as(expected[name], value) for name, value in found.items() if name in expected}
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        return list(map(as_much_as, expected, found))
    return found


@pytest.mark.parametrize(
    "folder", sorted(path.parent for path in FOLDER.glob("*/events.db")), ids=lambda path: path.name
)
def test_a_released_log_gives_its_answers(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("CLEW_HOME", str(tmp_path))
    url = f"sqlite:///{shutil.copy(folder / 'events.db', tmp_path)}"
    expected = json.loads((folder / "answers.json").read_text())

    assert as_much_as(expected, answers(url)) == expected
    with clew.replay(url) as log:
        assert log.verify(expected["head"], every_decision=True).problems == []


def test_the_story_has_every_type_of_event():
    assert set(EVENTS) - {entry.type for entry in entries(world_of_every_event())} == set()


def test_this_version_has_a_fixture_with_every_type_of_event():
    kept = json.loads((FOLDER / clew.__version__ / "answers.json").read_text())

    assert set(kept["events"]) == set(EVENTS), "Run `python -m tools.fixture_log`."
