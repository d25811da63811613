"""Made-up events for the logs' tests: a real header and position, then any bytes."""

import io
import time
from contextlib import closing

from fastavro import schemaless_writer

from clew.adapters.log.interface import Record


def event(position, body=b"body"):
    encoded = io.BytesIO()
    schemaless_writer(encoded, "long", position)
    return Record(f"subject-{position % 7}", b"\xc3\x01fingerpr" + encoded.getvalue() + body)


def events(first, last, body=b"body"):
    return [event(position, body) for position in range(first, last + 1)]


def values(records):
    return [record.value for record in records]


def catch_up(reader):
    return [value for batch in iter(reader.read, []) for value in batch]


def read_all(log, after=0):
    with closing(log.reader(after)) as reader:
        return catch_up(reader)


def write(log, *groups):
    with closing(log.fence()) as writer:
        for group in groups:
            writer.append(group)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
