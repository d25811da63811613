"""Infers which log a home of 0.1.0 has served, and how far. That release kept no high-water marks."""

import gzip
import hashlib
import sqlite3
import zlib
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from clew.adapters.history.stamps import CacheStamp
from clew.adapters.home import Home
from clew.adapters.log.interface import Log
from clew.adapters.serialization import from_json
from clew.adapters.server import high_water_marks
from clew.adapters.server.credentials import token_for
from clew.adapters.server.keys import KeyFileError, Keys


def newest_stamp(home: Home) -> CacheStamp | None:
    """The furthest stamp among the caches of the home's last log. Unreadable caches are ignored."""
    folder = home.caches / hashlib.sha256(home.last_log.encode()).hexdigest()[:16]
    stamps = []
    for path in [folder / "history.db", folder / "index.db", *folder.glob("*.snapshot")]:
        with suppress(OSError, EOFError, zlib.error, sqlite3.Error, msgspec.MsgspecError):
            stamps.append(from_json(_stamp_in(path), CacheStamp))
    return max((each for each in stamps if each.position), key=lambda each: each.position, default=None)


def _stamp_in(path: Path) -> bytes:
    if path.suffix == ".snapshot":
        with gzip.open(path) as file:
            return file.readline()
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True)) as db:
        return b"".join(value for (value,) in db.execute("SELECT value FROM stamp"))


def require_cluster_of_token(home: Home, log: Log, key_file: Path) -> None:
    """Check that the log is of the cluster that the home's token was signed for, or was restored from it."""
    cluster_ids = high_water_marks.summarize_log(log).cluster_ids
    if not cluster_ids:
        raise high_water_marks.missing_log_error(log.url)
    token = home.read("token") or ""
    key_id, _, subject = token.removeprefix("clew_").rpartition(".")[0].partition(".")
    # Without the token's key there is nothing to compare. If the log needs that key, the server reports it later.
    with suppress(KeyFileError):
        keys = Keys.load(key_file, create=False)
        if key_id in keys.ids and token not in [token_for(keys, each, subject, key_id) for each in cluster_ids]:
            raise high_water_marks.other_cluster_error(log.url, cluster_ids[-1])
