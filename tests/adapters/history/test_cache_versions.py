"""A cache is trusted if it has the present version, so its version must change whenever its content does."""

import json
import zlib

import pytest

from clew.adapters.history import archive, index
from clew.adapters.serialization import to_json
from clew.core.state import accounting
from tools.cache_versions import GOLDEN, contents, unversioned_changes


def test_each_cache_holds_what_was_recorded_for_its_version():
    assert contents() == json.loads(GOLDEN.read_bytes()), "Run `make schemas`, which raises the versions that need it."


def keep_no_finished_counts(cluster, app, add=accounting.add_application):
    add(cluster, app)
    cluster.finished_counts.clear()


@pytest.mark.parametrize(
    ("cache", "module", "name", "changed"),
    [
        ("SNAPSHOT", accounting, "add_application", keep_no_finished_counts),
        ("ARCHIVE", archive, "cpu_rate", lambda container: 0.5),
        ("ARCHIVE", archive, "pack", lambda record: zlib.compress(to_json(record))),
        ("INDEX", index, "ACTOR", "by:"),
    ],
)
def test_a_change_to_one_cache_is_noticed(cache, module, name, changed, monkeypatch):
    monkeypatch.setattr(module, name, changed)

    assert unversioned_changes(contents()) == [cache]
