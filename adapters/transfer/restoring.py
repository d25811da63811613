"""Makes a new log from an export, with the bytes that the old one stored."""

import uuid
from collections.abc import Iterator
from typing import Protocol

from msgspec import Struct

from clew.adapters.avro.events import key_of
from clew.adapters.log.port import Record
from clew.adapters.transfer.draft import draft
from clew.adapters.transfer.following import Follower
from clew.adapters.transfer.progress import Progress, silent
from clew.adapters.transfer.recorder import Recorder, take_ended
from clew.adapters.transfer.source import Source
from clew.core.cluster import Cluster
from clew.core.errors import DamagedLogError
from clew.core.leadership import Origin
from clew.core.restores import restore

_UNEDITED = (
    "An export cannot be edited, nor its keys sorted. Get another copy, or upgrade Clew if a newer one wrote it."
)


class Export(Protocol):
    head: str | None
    """The checksum that its events should have. It is known once they have all been read."""
    place: str
    """Where in the file the last batch was."""

    def batches(self) -> Iterator[list[bytes]]: ...


class EndedWork(Struct, frozen=True):
    application_id: str
    user: str
    name: str
    command: tuple[str, ...]


class Restored(Struct, frozen=True, kw_only=True):
    events: int
    """Those of the export, which a restore's own follow."""
    head: str
    end_time: int
    origin: Origin
    cluster_id: str
    ended: list[EndedWork]
    """The applications that were live when the export was made."""


def restore_export(
    export: Export, source: Source, url: str, *, actor: str, now: int, progress: Progress = silent
) -> Restored:
    """The export of a live log is restored. That of an imported or simulated one is only copied."""
    records: list[Record] = []
    follower = Follower(lambda entry, value: records.append(Record(key_of(entry.event, value), value)))
    cluster = follower.cluster
    with draft(url, progress) as writer:
        for values in export.batches():
            try:
                follower.feed(values)
            except DamagedLogError as error:
                cause = str(error).partition(". ")[0].removesuffix(".")
                raise source.error(export.place, f"{cause}. {_UNEDITED}") from None
            writer.append(records)
            records.clear()
            take_ended(cluster)
        events, head, end_time = cluster.position, follower.chain.hex(), cluster.time
        if cluster.identity is None or export.head != head:
            problem = f"its {events:,} events are not those that were exported. It is cut short, or was changed."
            raise source.error(export.place, f"{problem} {_UNEDITED}")
        origin, ended = cluster.identity.origin, []
        if origin is Origin.LIVE:
            ended = live_work(cluster)
            recorder = Recorder(writer, cluster, follower.chain)
            restore(recorder.engine, str(uuid.uuid4()), now, actor)
            recorder.finish()
    return Restored(events=events, head=head, end_time=end_time, origin=origin, cluster_id=cluster.id, ended=ended)


def live_work(cluster: Cluster) -> list[EndedWork]:
    live = (app for app in cluster.applications.values() if app.live)
    return [EndedWork(app.id, app.user, app.name, app.spec.launch.command) for app in live]
