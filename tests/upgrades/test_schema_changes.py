"""Every schema only grows, and adding a field takes one line and `make schemas`."""

import json
import shutil
import subprocess
import sys
from io import BytesIO
from itertools import pairwise

import pytest
from fastavro import schemaless_reader, schemaless_writer
from fastavro.utils import generate_many

from clew.adapters.avro.registry import KINDS, versions_in
from tests.processes import clean_env
from tests.released import ROOT

LAUNCH = "core/applications/spec.py"
LAST_FIELD = "    chdir: str | None = None\n"
# The Producer of 0.1.0 decodes these, and fails on a schema that it does not know.
READ_BY_OLD_PRODUCERS = {
    *("ClusterCreated", "ClusterRestored", "LeaderElected", "LeaderResigned", "ChainMarked"),
    *("RequestTopicOpened", "RequestAccepted", "RequestRefused", "RecordsRefused"),
}


def successions():
    for kind in KINDS:
        versions = sorted(versions_in(kind).values(), key=lambda each: (each.name, each.level))
        yield from ((old, new) for old, new in pairwise(versions) if old.name == new.name)


def has_all_of(value, part):
    if isinstance(part, dict):
        return all(has_all_of(value[name], each) for name, each in part.items())
    if isinstance(part, list):
        return len(value) == len(part) and all(map(has_all_of, value, part))
    return value == part


@pytest.mark.parametrize(("old", "new"), list(successions()), ids=lambda each: f"{each.name}.v{each.level}")
def test_each_version_resolves_against_its_successor_under_avros_rules(old, new):
    for record in generate_many(old.schema, 20):
        stored = BytesIO()
        schemaless_writer(stored, old.schema, record)
        as_written = schemaless_reader(BytesIO(stored.getvalue()), old.schema)

        resolved = schemaless_reader(BytesIO(stored.getvalue()), old.schema, new.schema)

        assert has_all_of(resolved, as_written)
        assert set(resolved) == {field["name"] for field in new.schema["fields"]}


def test_the_events_that_old_producers_read_have_not_changed():
    assert READ_BY_OLD_PRODUCERS & {new.name for _, new in successions()} == set()


class Checkout:
    """A copy of the source, to change as a developer would."""

    def __init__(self, folder):
        self.folder = folder
        for part in ("clew", "core", "adapters", "schemas", "tools", "tests", "docs"):
            shutil.copytree(ROOT / part, folder / part, symlinks=True)

    def edit(self, path, old, new):
        text = (self.folder / path).read_text()
        assert old in text
        (self.folder / path).write_text(text.replace(old, new, 1))

    def python(self, *arguments):
        env = clean_env(PYTHONPATH=str(self.folder), CLEW_HOME=str(self.folder / "home"))
        return subprocess.run([sys.executable, *arguments], cwd=self.folder, env=env, capture_output=True, text=True)

    def make_schemas(self):
        return self.python("-m", "tools.generate")

    def schemas(self):
        return {path.name: path.read_bytes() for path in self.folder.glob("schemas/*/*.avsc")}


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


def test_a_field_added_to_a_real_event_gives_a_log_of_every_version_that_opens_verifies_exports_and_imports(checkout):
    released = checkout.schemas()
    checkout.edit("tools/schemas.py", "RELEASED_LEVEL = ", "RELEASED_LEVEL = FORMAT_LEVEL - 1  # ")
    checkout.edit("core/formats/versions.py", "RELEASES = {", 'RELEASES = {3: "0.3.0", ')
    checkout.edit(LAUNCH, LAST_FIELD, f"{LAST_FIELD}    umask: int | None = None\n")

    made = checkout.make_schemas()
    used = checkout.python("-m", "tests.upgrades.uses_a_new_field", checkout.folder)

    assert (made.returncode, used.returncode) == (0, 0), made.stderr + used.stderr
    assert released.items() < checkout.schemas().items()
    assert sorted(checkout.schemas().keys() - released.keys()) == [
        "AddScheduleRequest.v3.avsc",
        "ApplicationSubmitted.v3.avsc",
        "ContainerLaunched.v3.avsc",
        "ScheduleAdded.v3.avsc",
        "ScheduleReplaced.v3.avsc",
        "SubmitRequest.v3.avsc",
    ]
    assert json.loads(used.stdout) == [None, None, 0o027]


@pytest.mark.parametrize(
    ("new", "complaint"),
    [
        ("", "Launch.chdir is gone"),
        ("    chdir: str | None = '/'\n", "the type or the default of Launch.chdir has changed"),
        ("    chdir: int | None = None\n", "the type or the default of Launch.chdir has changed"),
    ],
)
def test_make_schemas_refuses_a_change_that_is_not_an_addition(checkout, new, complaint):
    before = checkout.schemas()
    checkout.edit(LAUNCH, LAST_FIELD, new)

    made = checkout.make_schemas()

    assert made.returncode == 1 and complaint in made.stderr
    assert checkout.schemas() == before


def test_make_schemas_refuses_a_field_with_no_default_and_a_change_to_a_released_level(checkout):
    checkout.edit("core/nodes/events.py", "    silent_ms: int\n", "    silent_ms: int\n    rack: str\n")
    assert "the new field NodeLost.rack has no default" in checkout.make_schemas().stderr

    checkout.edit("core/nodes/events.py", "    rack: str\n", '    rack: str = ""\n')
    checkout.edit("tools/schemas.py", "RELEASED_LEVEL = ", "RELEASED_LEVEL = FORMAT_LEVEL  # ")
    assert "NodeLost needs a new format level" in checkout.make_schemas().stderr
