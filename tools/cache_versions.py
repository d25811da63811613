"""Records what each cache holds for the fixture logs, and raises the version of one whose content has changed."""

import hashlib
import json
import re
import shutil
import sqlite3
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, TypedDict

from clew.adapters.history import stamps
from clew.adapters.history.caches import Caches
from clew.adapters.history.indexer import Indexer
from clew.adapters.history.record_packing import unpack
from clew.adapters.log.urls import open_log
from clew.adapters.serialization import to_json
from clew.core.applications.state import Application
from clew.core.containers.state import Container
from clew.core.reservations.state import Reservation
from clew.core.results.state import ResultsUpdate
from clew.core.state.snapshot import Snapshot
from tools.fixture_log import FOLDER

GOLDEN = FOLDER / "caches.json"
CACHES = ("SNAPSHOT", "ARCHIVE", "INDEX")
_RECORDS = {"applications": Application, "containers": Container, "reservations": Reservation, "updates": ResultsUpdate}
_DICTIONARY_ID = slice(2, 6)
"""Where zlib's header names the dictionary that a record was packed with, and cannot be read without."""


class Content(TypedDict):
    version: int
    digests: dict[str, str]
    """By the head hash of the log from which the cache was built."""


def contents() -> dict[str, Content]:
    logs = dict(map(_digests, sorted(FOLDER.glob("*/events.db"))))
    return {
        cache: Content(
            version=getattr(stamps, f"{cache}_VERSION"), digests={h: each[cache] for h, each in logs.items()}
        )
        for cache in CACHES
    }


def unversioned_changes(found: dict[str, Content]) -> list[str]:
    """The caches whose content for a fixture log has changed while their version has not."""
    recorded: dict[str, Content] = json.loads(GOLDEN.read_bytes())
    return [
        cache
        for cache, old in recorded.items()
        if found[cache]["version"] == old["version"]
        and any(found[cache]["digests"].get(head, digest) != digest for head, digest in old["digests"].items())
    ]


def _digests(fixture: Path) -> tuple[str, dict[str, str]]:
    """A log's head hash, and a digest of each cache. A snapshot is taken after every decision."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(open_log(f"sqlite:///{shutil.copy(fixture, scratch)}")) as log,
    ):
        caches, snapshots = Caches(Path(scratch), log), []
        with closing(Indexer(log, caches, lambda position: None)) as indexer:
            indexer.advance()
        with closing(caches), closing(log.reader()) as reader:
            replica = caches.open()
            for value in (value for values in iter(reader.read, []) for value in values):
                replica.feed([value])
                snapshots.append(to_json(Snapshot.of(replica.cluster)))
            caches.store(replica.prepare_write(None))
        held = (snapshots, list(_rows(caches.archive_path)), list(_rows(caches.index_path)))
        return replica.chain.hex()[:16], dict(zip(CACHES, map(_digest, held), strict=True))


def _rows(path: Path) -> Iterator[object]:
    """The tables and their rows, in a form that does not depend on the machine's SQLite or zlib."""
    with closing(sqlite3.connect(path)) as db:
        for kind, name, sql in db.execute("SELECT type, name, sql FROM sqlite_master ORDER BY name").fetchall():
            yield sql
            if kind == "table" and name != "stamp":
                rows = [row[:-1] for row in db.execute(f"SELECT * FROM {name}")]
                if name == "blocks":
                    rows = [(*keys, zlib.decompress(events)) for *keys, events in rows]
                elif name in _RECORDS:
                    rows = [
                        (*keys, data[_DICTIONARY_ID], to_json(unpack(data, _RECORDS[name]))) for *keys, data in rows
                    ]
                yield sorted(map(repr, rows))


def _digest(held: Any) -> str:
    return hashlib.sha256(repr(held).encode()).hexdigest()[:16]


def main() -> None:
    found, source = contents(), Path(stamps.__file__)
    for cache in unversioned_changes(found):
        found[cache]["version"] += 1
        line = f"{cache}_VERSION = {found[cache]['version']}"
        source.write_text(re.sub(rf"^{cache}_VERSION = \d+", line, source.read_text(), flags=re.MULTILINE))
        print(f"What a cache holds has changed, so {line}.")
    GOLDEN.write_text(json.dumps(found, indent=2) + "\n")


if __name__ == "__main__":
    main()
