"""`clew restore`: appends the events that make a log from a backup safe to serve again."""

import secrets
from contextlib import closing

from msgspec import Struct

from clew.adapters.bootstrap.home_checks import load_marks, locked
from clew.adapters.client.transport import leads
from clew.adapters.export_import.log_scanner import LogScanner
from clew.adapters.export_import.new_log import require_finished
from clew.adapters.export_import.recorder import Recorder
from clew.adapters.export_import.restoring import EndedApplication, active_schedules, live_applications
from clew.adapters.home import Home
from clew.adapters.log.interface import Log, LogNotFoundError
from clew.adapters.log.urls import open_log
from clew.adapters.progress import ProgressCallback, no_progress
from clew.core.commands.restores import restore
from clew.core.errors import ConflictError
from clew.core.state.cluster import Cluster
from clew.core.state.leadership import Origin
from clew.core.values.cluster_ids import successor_id


class RestoredInPlace(Struct, frozen=True, kw_only=True):
    cluster_id: str
    events: int
    """The number of events in the backup. The restore's own events follow them."""
    end_time: int
    ended: list[EndedApplication]
    """The applications that were live in the backup."""
    dropped_reservations: list[str]
    valid_tokens: list[str]
    """The ids of the tokens in the backup. Any that was cancelled after the backup is valid again."""
    paused_schedules: list[str] = []
    """The schedules that were active in the backup."""


def restore_in_place(
    home: Home, url: str, *, actor: str, now: int, force: bool = False, progress: ProgressCallback = no_progress
) -> RestoredInPlace:
    with locked(home), closing(_open_copy(url)) as log:
        require_finished(log)
        marks = load_marks(home, log.url)
        mark = marks.current
        if mark and mark.matches(log) and not force:
            raise ConflictError(
                f"{log.url} holds all that this home has seen of it, so a server can start on it. If agents or clients "
                "have seen more, as when the whole home was put back, give --force. That ends all live work."
            )
        scanner = LogScanner(lambda entry, value: None)
        _catch_up(scanner, log, progress)
        cluster = scanner.cluster
        _require_restorable(cluster, log)
        with closing(log.fence()) as writer:
            if log.event_at(cluster.position + 1):
                raise ConflictError(f"A server is writing to {log.url}. Stop every server, and run this again.")
            used = (cluster.id, *(mark.cluster_ids if mark else ()))
            while (new_id := successor_id(cluster.id, secrets.token_bytes(3))) in used:
                pass
            restored = RestoredInPlace(
                cluster_id=new_id,
                events=cluster.position,
                end_time=cluster.time,
                ended=live_applications(cluster),
                dropped_reservations=[each.id for each in cluster.reservations.values() if each.live],
                valid_tokens=list(cluster.tokens),
                paused_schedules=active_schedules(cluster),
            )
            recorder = Recorder(writer, cluster, scanner.chain)
            restore(recorder.engine, new_id, now, actor)
            recorder.finish()
        marks.advance(cluster, log.event_at(cluster.position) or b"")
        if save := marks.prepare_save():
            save()
        return restored


def _open_copy(url: str) -> Log:
    try:
        return open_log(url)
    except LogNotFoundError:
        raise LogNotFoundError(
            f"The log at {url} is missing or empty. Put the backup there first: see docs/operating/backup.md."
        ) from None


def _catch_up(scanner: LogScanner, log: Log, progress: ProgressCallback) -> None:
    for _ended in scanner.scan(log, None, progress):
        pass


def _require_restorable(cluster: Cluster, log: Log) -> None:
    if cluster.identity is None or cluster.identity.origin is not Origin.LIVE:
        raise ConflictError(f"{log.url} holds imported or simulated history, which needs no restore.")
    if cluster.leader and leads(cluster.leader.url, cluster.id):
        raise ConflictError(f"The server at {cluster.leader.url} leads this cluster. Stop every server first.")
