"""Creates a new log from an export, with exactly the bytes that the original log stored."""

import uuid
from collections.abc import Iterator
from typing import Protocol

from msgspec import Struct

from clew.adapters.avro.event_codec import key_of
from clew.adapters.export_import.input_file import InputFile
from clew.adapters.export_import.log_scanner import LogScanner
from clew.adapters.export_import.new_log import new_log
from clew.adapters.export_import.recorder import Recorder
from clew.adapters.log.interface import Record
from clew.adapters.progress import ProgressCallback, no_progress
from clew.core.commands.restores import restore
from clew.core.errors import DamagedLogError
from clew.core.state.cluster import Cluster
from clew.core.state.leadership import Origin

_EDITED_ADVICE = (
    "An export cannot be edited, nor its keys sorted. Get another copy, or upgrade Clew if a newer one wrote it."
)


class ExportReader(Protocol):
    head: str | None
    """The checksum that the export declares for its events. It is set once they have all been read."""
    location: str
    """Where in the file the last batch was, for error messages."""

    def batches(self) -> Iterator[list[bytes]]: ...


class EndedApplication(Struct, frozen=True):
    application_id: str
    user: str
    name: str
    command: tuple[str, ...]


class RestoreSummary(Struct, frozen=True, kw_only=True):
    events: int
    """How many events the export held. The events that record the restore come after them."""
    head: str
    end_time: int
    origin: Origin
    cluster_id: str
    ended: list[EndedApplication]
    """The applications that were live when the export was made."""
    paused_schedules: list[str] = []
    """The schedules that were active then."""


def restore_export(
    export: ExportReader, source: InputFile, url: str, *, actor: str, now: int, progress: ProgressCallback = no_progress
) -> RestoreSummary:
    """Import the export as the log at `url`.

    A live log is also restored: it gets a new cluster id, and its live work is ended. An imported or simulated log is
    only copied.
    """
    records: list[Record] = []
    scanner = LogScanner(lambda entry, value: records.append(Record(key_of(entry.event, value), value)))
    cluster = scanner.cluster
    with new_log(url, progress) as writer:
        for values in export.batches():
            try:
                scanner.feed(values)
            except DamagedLogError as error:
                cause = str(error).partition(". ")[0].removesuffix(".")
                raise source.error(export.location, f"{cause}. {_EDITED_ADVICE}") from None
            writer.append(records)
            records.clear()
            scanner.take_finished()
        events, head, end_time = cluster.position, scanner.chain.hex(), cluster.time
        if cluster.identity is None or export.head != head:
            problem = f"its {events:,} events are not those that were exported. It is cut short, or was changed."
            raise source.error(export.location, f"{problem} {_EDITED_ADVICE}")
        origin, ended, paused = cluster.identity.origin, [], active_schedules(cluster)
        if origin is Origin.LIVE:
            ended = live_applications(cluster)
            recorder = Recorder(writer, cluster, scanner.chain)
            restore(recorder.engine, str(uuid.uuid4()), now, actor)
            recorder.finish()
    return RestoreSummary(
        events=events,
        head=head,
        end_time=end_time,
        origin=origin,
        cluster_id=cluster.id,
        ended=ended,
        paused_schedules=paused,
    )


def live_applications(cluster: Cluster) -> list[EndedApplication]:
    live = (app for app in cluster.applications.values() if app.live)
    return [EndedApplication(app.id, app.user, app.name, app.spec.launch.command) for app in live]


def active_schedules(cluster: Cluster) -> list[str]:
    return [each.id for each in cluster.schedules.values() if each.due]
