"""`clew simulate`: runs recorded jobs through the scheduler again."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clew.adapters.api_contract.timestamps import parse_time
from clew.adapters.cli.import_ import Timezone, describe
from clew.adapters.cli.options import Json
from clew.adapters.cli.output import local_time, show_json, show_message, show_record, show_table
from clew.adapters.cli.progress_bar import progress_bar
from clew.adapters.export_import.input_file import InputFile
from clew.adapters.export_import.new_log import require_no_log
from clew.adapters.home import Home
from clew.adapters.log.urls import open_log
from clew.adapters.queue_files.load import load_queue_file
from clew.adapters.simulation.metrics import JobMetrics
from clew.adapters.simulation.node_specs import parse_nodes
from clew.adapters.simulation.what_if import SimulationResult, what_if
from clew.adapters.simulation.workload import RecordedWorkload
from clew.adapters.traces.formats import kind_of, parse_zone, read_trace
from clew.core.errors import InvalidRequestError
from clew.core.resources import VCORES, format_amount
from clew.core.values.units import FOREVER, SECOND, format_duration, plural

_HEADINGS = ("queue", "", "jobs", "mean wait", "median", "p95", "max", "utilisation", "preemptions", "fairness")


def simulate(
    file: Annotated[
        Path | None,
        Argument(help="The jobs: a Standard Workload Format trace or a ResourceManager log.", show_default=False),
    ] = None,
    log: Annotated[
        str | None,
        Option("--log", metavar="URL", help="With no file, take the jobs from this log. By default, this machine's."),
    ] = None,
    queues: Annotated[
        Path | None, Option("--queues", metavar="FILE", help="A queue file to try. By default, the recorded queues.")
    ] = None,
    nodes: Annotated[
        list[str] | None,
        Option(
            "--nodes", metavar="NODES", help="Nodes to try, such as 100x1core or 4x16cores,64G,2gpus. May be repeated."
        ),
    ] = None,
    since: Annotated[
        str | None, Option("--since", metavar="TIME", help="Only jobs submitted from this time on.")
    ] = None,
    until: Annotated[
        str | None, Option("--until", metavar="TIME", help="Only jobs submitted before this time.")
    ] = None,
    output: Annotated[
        str | None, Option("--output", metavar="URL", help="Save the simulated run as a new log.")
    ] = None,
    timezone: Timezone = None,
    as_json: Json = False,
) -> None:
    """Simulate recorded jobs with other queues or nodes, and compare their waits with what really happened."""
    if file and log:
        raise InvalidRequestError("Give a file or --log to read, and not both. To keep the run, use --output URL.")
    node_specs = parse_nodes(nodes) if nodes else None
    queue_file = load_queue_file(queues) if queues else None
    for ignored in queue_file.ignored if queue_file else ():
        show_message(f"{queues}: {ignored}")
    zone = None if timezone is None else parse_zone(timezone)
    window = parse_time(since) if since else 0, parse_time(until) if until else FOREVER
    if output:
        require_no_log(output)
    with progress_bar() as progress:
        if file:
            source = InputFile(file, progress)
            trace = read_trace(source, kind_of(source), zone)
            for warning in trace.warnings:
                show_message(f"Warning: {warning}")
            recorded = RecordedWorkload(trace, *window, progress)
        else:
            with closing(open_log(log or Home().last_log)) as history:
                recorded = RecordedWorkload(history, *window, progress)
        config = queue_file.config if queue_file else None
        result = what_if(recorded, nodes=node_specs, config=config, url=output, progress=progress)
    if as_json:
        show_json(result)
    else:
        _show(result)


def _show(result: SimulationResult) -> None:
    cores = format_amount(VCORES, result.capacity.vcores)
    size = result.capacity if result.counts_memory else f"{cores}; memory is left out"
    fields = {
        "Jobs": f"{result.jobs:,}, using {result.vcore_seconds:,.0f} vcore-seconds",
        "Nodes": f"{plural(result.nodes, 'node')} with {size}",
        "From": local_time(result.start_time),
        "To": result.jobs and f"{local_time(result.end_time)} (recorded: {local_time(result.recorded.end_time)})",
        "Skipped": describe(result.skipped_records),
        "Unfinished": describe(result.unfinished),
    }
    show_record(result, {name: value for name, value in fields.items() if value}, as_json=False)
    print()
    rows = list(_rows("all", result, result.recorded))
    if len(names := sorted({*result.queues, *result.recorded.queues})) > 1:
        rows += [
            row for name in names for row in _rows(name, result.queues.get(name), result.recorded.queues.get(name))
        ]
    show_table([heading or " " for heading in _HEADINGS], rows)


def _rows(name: str, simulated: JobMetrics | None, recorded: JobMetrics | None) -> Iterator[tuple[object, ...]]:
    for which, metrics in ("simulated", simulated), ("recorded", recorded):
        if metrics:
            waits = metrics.wait_seconds
            seconds = waits.mean, waits.median, waits.p95, waits.max
            none_started = not waits.max and not metrics.vcore_seconds
            shown = (None if none_started else format_duration(round(each * SECOND)) for each in seconds)
            usage = f"{metrics.utilisation:.1%}", f"{metrics.preemptions:,}", f"{metrics.fairness:.0%}"
            yield name, which, f"{metrics.jobs:,}", *shown, *usage
            name = " "
