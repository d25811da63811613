"""Writes a trace as a new log."""

from collections.abc import Iterator

from msgspec import Struct

from clew.adapters.export_import.new_log import new_log
from clew.adapters.export_import.recorder import Recorder
from clew.adapters.progress import ProgressCallback, no_progress
from clew.adapters.traces.trace import Finding, Trace
from clew.core.state.leadership import Origin

_STEPS_BETWEEN_REPORTS = 500


class ImportSummary(Struct, frozen=True, kw_only=True):
    events: int
    head: str
    """The checksum of all the events, as `clew verify` prints it."""
    jobs: int
    start_time: int
    end_time: int
    skipped: int
    skipped_records: list[Finding]
    oddities: list[Finding]
    """Records that were imported although they break one of the format's rules."""
    notes: list[str]
    warnings: list[str]


def import_trace(trace: Trace, url: str, progress: ProgressCallback = no_progress) -> ImportSummary:
    with new_log(url, progress) as writer:
        recorder, start = Recorder(writer), 0
        for time in record_trace(trace, recorder, "Writing events", progress):
            start = start or time
            recorder.take_finished()
        recorder.finish()
    cluster = recorder.cluster
    return ImportSummary(
        events=cluster.position,
        head=recorder.head,
        jobs=sum(cluster.finished_counts.values()) + sum(app.live for app in cluster.applications.values()),
        start_time=start,
        end_time=cluster.time,
        skipped=trace.skipped.total,
        skipped_records=list(trace.skipped.values()),
        oddities=list(trace.oddities.values()),
        notes=trace.notes,
        warnings=trace.warnings,
    )


def record_trace(trace: Trace, recorder: Recorder, stage: str, progress: ProgressCallback) -> Iterator[int]:
    """Apply the trace's steps to the recorder. Before each step, yield its time."""
    cluster = recorder.cluster
    for done, step in enumerate(trace.steps):
        if not done:
            recorder.begin(Origin.IMPORTED, trace.digest, step.time)
        if done % _STEPS_BETWEEN_REPORTS == 0:
            progress(stage, done, trace.length)
            cluster.changes.clear()
        yield step.time
        recorder.engine.record(step.decide(cluster), step.time, step.actor)
