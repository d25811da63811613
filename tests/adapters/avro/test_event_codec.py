import json
import random
from io import BytesIO

import pytest
from fastavro import schemaless_reader
from fastavro.schema import fingerprint, to_parsing_canonical_form
from msgspec.structs import replace

from clew.adapters.avro.event_codec import decode, encode
from clew.adapters.avro.registry import FOLDER, versions_in
from clew.adapters.history.replica import Replica
from clew.core.containers.events import ContainerFinished, ContainerGranted
from clew.core.errors import DamagedLogError
from clew.core.events.catalog import EVENTS
from clew.core.events.leadership import ChainMarked
from clew.core.formats.versions import FORMAT_LEVEL
from tests.adapters.history.every_event import world_of_every_event
from tests.adapters.history.logs import entries
from tests.core.world import World
from tools.generate import ROOT, generated, stale


@pytest.fixture(scope="module")
def samples():
    """The stored bytes of one event of every type, each with its position."""
    world = world_of_every_event()
    return {entry.type: (world.log[entry.position - 1], entry.position) for entry in entries(world)}


@pytest.fixture
def world():
    world = World()
    world.add_node()
    world.run(name="nightly", tasks=3, gang=True).finish()
    world.engine.record([ChainMarked("c", world.journal.chain.hex())], world.now)
    return world


def test_the_schemas_and_the_generated_pages_are_what_the_source_gives():
    files = generated()
    assert [path for path, text in files.items() if (ROOT / path).read_text() != text] == [], "run `make schemas`"
    assert stale(files) == []
    assert {each.name for each in versions_in("events").values()} == set(EVENTS)


def test_every_type_of_event_is_encoded_again_to_the_same_bytes(samples):
    assert samples.keys() == EVENTS.keys()
    for value, position in samples.values():
        assert encode(decode(value, position)) == value


def test_any_avro_reader_can_read_events_with_the_schemas_alone(samples):
    schemas = [json.loads(path.read_text()) for path in FOLDER.glob("events/*.avsc")]
    by_prefix = {"c301" + fingerprint(to_parsing_canonical_form(each), "CRC-64-AVRO"): each for each in schemas}
    for name, (value, position) in samples.items():
        schema = by_prefix[value[:10].hex()]
        record = schemaless_reader(BytesIO(value[10:]), schema)
        assert schema["name"] == name
        assert (record["position"], record["actor"]) == (position, decode(value, position).actor)


def test_an_event_that_is_cut_short_or_runs_on_is_damage(samples):
    for value, position in samples.values():
        for damaged in [value[:length] for length in range(len(value))] + [value + b"\0"]:
            with pytest.raises(DamagedLogError, match=f"position {position:,}"):
                decode(damaged, position)


def test_garbled_bytes_give_some_event_or_damage_and_no_other_error(samples):
    chance, refused = random.Random(0), 0
    for value, position in samples.values():
        for _ in range(200):
            offset = chance.randrange(10, len(value))
            try:
                decode(
                    value[:offset] + chance.choice([chance.randbytes(3), b"\xff" * 9]) + value[offset + 3 :], position
                )
            except DamagedLogError:
                refused += 1
    assert refused > 100 * len(samples)


def test_a_change_to_any_byte_of_a_log_is_noticed_by_its_next_checksum(world):
    chance = random.Random(0)
    for index, value in enumerate(world.log[:-1]):
        for offset in range(len(value)):
            damaged = (
                value[:offset] + bytes([value[offset] ^ chance.choice([1, 2, 64, 128, 255])]) + value[offset + 1 :]
            )
            with pytest.raises(DamagedLogError):
                Replica().feed([*world.log[:index], damaged, *world.log[index + 1 :]])


def test_a_gap_an_unknown_schema_and_a_newer_format_each_name_their_cause(world):
    first = decode(world.log[0], 1)
    newer = replace(first, event=replace(first.event, format_level=FORMAT_LEVEL + 1))
    for values, cause in [
        (world.log[:3] + world.log[4:], "at position 4 is event 5"),
        ([b"\xc3\x01" + bytes(8) + world.log[0][10:]], "a schema that this Clew does not know"),
        ([encode(newer), *world.log[1:]], "needs a newer Clew"),
    ]:
        with pytest.raises(DamagedLogError, match=cause):
            Replica().feed(values)


def test_an_event_that_cannot_follow_those_before_it_is_damage(world):
    again = replace(world.events(ContainerFinished)[0], position=len(world.log) + 1, ends_decision=True)
    with pytest.raises(DamagedLogError, match="cannot follow the events before it"):
        Replica().feed([*world.log, encode(again)])


def test_a_reader_never_shows_half_a_gang(world):
    replica, seen = Replica(), []
    for value in world.log[: world.events(ContainerFinished)[0].position - 1]:
        replica.feed([value])
        seen.append(len(replica.cluster.containers))

    assert set(seen) == {0, 3}
    assert world.replay(position=world.events(ContainerGranted)[1].position).cluster.containers == {}
