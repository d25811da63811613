"""Builds small logs to export and import, and inspects the results."""

import random
from contextlib import closing

from clew.adapters.export_import.avro_file import AvroImport
from clew.adapters.export_import.exporting import ExportFormat, export_log
from clew.adapters.export_import.input_file import InputFile
from clew.adapters.export_import.json_lines import JsonImport
from clew.adapters.export_import.log_scanner import LogScanner
from clew.adapters.export_import.restoring import restore_export
from clew.adapters.log.interface import Record
from clew.adapters.log.urls import open_log
from clew.core.queries.invariants import violations
from clew.core.state.cluster import Cluster
from tests.core.moves import WEIGHTS, Moves
from tests.core.world import World


def busy_world(seed, steps=120):
    """A cluster with three nodes, after some random moves."""
    rng = random.Random(seed)
    moves = Moves(world := World(), rng)
    for name in ["add_node"] * 3 + rng.choices(list(WEIGHTS), list(WEIGHTS.values()), k=steps):
        moves.make(name)
    return world


def save(world, path):
    url = f"sqlite:///{path}"
    with closing(open_log(url, create=True).fence()) as writer:
        writer.append([Record("", value) for value in world.log])
    return url


def stored(url):
    """The bytes of every event in the log."""
    with closing(open_log(url)) as log, closing(log.reader()) as reader:
        return [value for batch in iter(reader.read, []) for value in batch]


def export(url, path, **options):
    with closing(open_log(url)) as log:
        return export_log(log, path, ExportFormat(path.suffix[1:]), **options)


def restore(path, url, now=0, **options):
    source = InputFile(path)
    reader = AvroImport if ".avro" in path.name else JsonImport
    return restore_export(reader(source), source, url, actor="operator", now=now, **options)


def verified_state(url):
    """Replay the log and return its final state, checking every transition and the invariants after every decision."""
    times = []
    scanner = LogScanner(lambda entry, value: times.append(entry.time))
    scanner.cluster = Cluster(fire_triggers=True)
    for value in stored(url):
        before = scanner.cluster.position
        scanner.feed([value])
        assert scanner.cluster.position == before or not violations(scanner.cluster)
    assert times == sorted(times)
    return scanner.cluster
