from io import BytesIO

import pytest
from fastavro import schemaless_writer

from clew.adapters.avro import record_encoder
from clew.adapters.avro.event_codec import HEADER, formats
from clew.adapters.serialization import to_plain
from clew.core.containers.events import ContainerGranted
from clew.core.events.base import Entry
from clew.core.resources import Resource
from tests.adapters.history.every_event import world_of_every_event
from tests.adapters.history.logs import entries


def require_as_fastavro(entry):
    """In every version of the event's schema."""
    versions = [form for form in formats().values() if form.event is type(entry.event)]
    assert versions
    for form in versions:
        out, fields = BytesIO(), {name: getattr(entry, name) for name in HEADER} | to_plain(entry.event)
        try:
            schemaless_writer(out, form.whole, fields, disable_tuple_notation=True)
        except ValueError:  # An enum has gained this value since.
            with pytest.raises(ValueError):
                form.encode(entry)
        else:
            assert form.encode(entry) == form.prefix + out.getvalue()


@pytest.mark.parametrize("remembered", [1, 512])
def test_every_event_has_the_bytes_that_fastavro_alone_gives_it(monkeypatch, remembered):
    monkeypatch.setattr(record_encoder, "_MAX_REMEMBERED", remembered)
    for entry in 2 * list(entries(world_of_every_event())):
        require_as_fastavro(entry)


def test_equal_values_in_fields_of_other_types_are_not_confused():
    for number in (0, 1, 64, -1, 2**40):
        for text in (None, "", "0", "é" * 300):
            event = ContainerGranted("c", "a", text or "", text, Resource(1, 1, gpus=1), number, None, number)
            require_as_fastavro(Entry(number, number, number, text or "", text, bool(number), event))


def test_what_is_remembered_is_bounded():
    encodings = record_encoder.Encodings(str.encode)

    assert [encodings[text] for text in ("x" * 10_000, *map(str, range(5_000)))][-1] == b"4999"
    assert len(encodings) <= 512 and "x" * 10_000 not in encodings
