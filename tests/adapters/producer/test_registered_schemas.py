"""Which of a registry's schemas a request can be read with."""

import json
from io import BytesIO

import pytest
from fastavro import schemaless_writer
from fastavro.schema import to_parsing_canonical_form

from clew.adapters.avro.registry import versions_in
from clew.adapters.producer.registered_schemas import TOO_COSTLY, writer_schema
from clew.adapters.producer.requests import KillRequest, SubmitRequest, UnreadableError, decode
from clew.adapters.schema_registry.framing import prefix_of
from clew.core.applications.spec import ApplicationSpec, Launch, ShippedFile

STRINGS = {"type": "array", "items": "string"}
JOB = SubmitRequest(request_id="r", spec=ApplicationSpec(launch=Launch(("true",))))


def record(name, /, defaults=(), **fields):
    given = [{"name": key, "type": kind} for key, kind in fields.items()]
    with_defaults = [each | {"default": defaults[each["name"]]} if each["name"] in defaults else each for each in given]
    return {"type": "record", "name": name, "fields": with_defaults}


def submit(launch):
    return record("SubmitRequest", spec=record("Spec", launch=launch, name="string"), request_id="string")


def read(schema, fields, registered_text=None):
    body = BytesIO()
    schemaless_writer(body, schema, fields)
    return decode(prefix_of(7) + body.getvalue(), {7: writer_schema(registered_text or json.dumps(schema))}.get)


def job(**launch):
    return {"request_id": "r", "spec": {"name": "", "launch": {"command": ["true"], **launch}}}


@pytest.mark.parametrize("version", versions_in("requests").values(), ids=lambda each: f"{each.name}.v{each.level}")
def test_each_of_clews_schemas_is_recognised_however_its_text_is_laid_out(version):
    for text in json.dumps(version.schema, indent=8, sort_keys=True), to_parsing_canonical_form(version.schema):
        schema = writer_schema(text)
        assert (schema.kind.__name__, schema.unknown_fields) == (version.name, {})


def test_a_variant_may_omit_and_reorder_fields_and_have_its_own_namespace():
    assert read(submit(record("Start", command=STRINGS)) | {"namespace": "org.example"}, job()) == JOB


def test_a_variant_may_narrow_a_type_make_it_nullable_or_annotate_it():
    text = {"type": "string", "avro.java.string": "String"}
    kill = record("KillRequest", request_id=["null", text], application_id={"type": "string", "logicalType": "uuid"})
    launch = record("Launch", command=STRINGS, disk_mb={"type": "int", "logicalType": "date"})

    assert read(submit(launch), job(disk_mb=5)).spec.launch.disk_mb == 5
    assert read(kill, {"request_id": "r", "application_id": "a"}) == KillRequest(request_id="r", application_id="a")


def test_a_field_that_clew_lacks_is_ignored_only_while_it_is_unset():
    file = record("File", {"mode": 420}, name="string", digest="string", mode="int")
    schema = submit(record("Launch", command=STRINGS, shell=["null", "string"], files={"type": "array", "items": file}))
    plain, special = {"name": "a", "digest": "d"}, {"name": "b", "digest": "d", "mode": 493}

    assert read(schema, job(shell=None, files=[plain])).spec.launch.files == (ShippedFile("a", "d"),)
    for launch in {"shell": "zsh", "files": []}, {"shell": None, "files": [special, plain]}:
        with pytest.raises(UnreadableError, match="sets a field that the leader's SubmitRequest lacks"):
            read(schema, job(**launch))


@pytest.mark.parametrize(
    ("schema", "fields"),
    [
        (record("KillRequest", request_id="string"), {"request_id": "r"}),
        (record("KillRequest", request_id="string", application_id="long"), {"request_id": "r", "application_id": 1}),
    ],
    ids=["a required field is missing", "a field has another type"],
)
def test_an_incompatible_variant_is_refused(schema, fields):
    with pytest.raises(UnreadableError, match="do not fit its schema, KillRequest"):
        read(schema, fields)


def doubling(depth):
    return (
        record("R0", a="int", b="int") if not depth else record(f"R{depth}", a=doubling(depth - 1), b=f"R{depth - 1}")
    )


@pytest.mark.parametrize(
    "kind",
    [
        ["null", "KillRequest"],
        {"type": "array", "items": "null"},
        {"type": "array", "items": {"type": "null"}},
        {"type": "array", "items": record("Empty")},
        {"type": "array", "items": {"type": "fixed", "name": "Nothing", "size": 0}},
        {"type": "array", "items": record("Outer", only=record("Inner", flag="boolean"))},
        doubling(25),
        {"type": "string", "doc": "x" * 2**16},
    ],
    ids=["recursive", "null", "boxed null", "empty record", "empty fixed", "wrapper", "exponential", "long"],
)
def test_a_schema_that_could_make_a_small_record_costly_is_refused(kind):
    with pytest.raises(UnreadableError, match=TOO_COSTLY):
        writer_schema(json.dumps(record("KillRequest", request_id="string", extra=kind)))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('"string"', "not a record with the name"),
        (json.dumps(record("Order", id="long")), "not a record with the name"),
        (json.dumps([record("KillRequest", id="long")]), "not a record with the name"),
        (json.dumps(record("SubmitRequest", spec="clew.ApplicationSpec")), "refers to other schemas"),
        ('syntax = "proto3";', "not valid Avro"),
        ('{"type": "object"}', "not valid Avro"),
        ('{"type": "record", "name": "KillRequest", "fields": [1]}', "not valid Avro"),
        ("[" * 20_000, "not valid Avro"),
    ],
    ids=range(8),
)
def test_any_other_schema_is_refused_with_a_reason(text, reason):
    with pytest.raises(UnreadableError, match=reason):
        writer_schema(text)
