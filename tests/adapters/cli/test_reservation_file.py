"""`clew reservation submit --file`."""

import json

import pytest

from clew import InvalidRequestError
from clew.adapters.cli.reservations import _DefinitionOptions, _read_definition

STAGE = {"capability": {"vcores": 1}, "num_containers": 4, "duration_ms": 1000}


@pytest.mark.parametrize(
    ("fields", "meant"), [({"period": 1000}, "period_ms"), ({"stages": [STAGE | {"concurency": 4}]}, "concurrency")]
)
def test_a_misspelt_key_is_refused(tmp_path, fields, meant):
    file = tmp_path / "booking.json"
    file.write_text(json.dumps({"arrival": 0, "deadline": 1000, "stages": [STAGE]} | fields))

    with pytest.raises(InvalidRequestError, match=f'unknown key .* Did you mean "{meant}"'):
        _read_definition(file, _DefinitionOptions())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(tmp_path, encoding):
    file, fields = tmp_path / "booking.json", {"name": "café", "arrival": 0, "deadline": 1000, "stages": [STAGE]}
    file.write_text(json.dumps(fields, indent=2, ensure_ascii=False), encoding, newline="\r\n")

    definition = _read_definition(file, _DefinitionOptions())

    assert (definition.name, definition.stages[0].num_containers) == ("café", 4)


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ('{\n"arrival": 0,\n// Tonight\n"deadline": 1000}', "line 3"),
        ("", "line 1"),
        ('{"arrival": NaN}', r"\$.arrival"),
    ],
)
def test_a_mistake_is_refused_with_its_place(tmp_path, text, place):
    (tmp_path / "booking.json").write_text(text)

    with pytest.raises(InvalidRequestError, match=place):
        _read_definition(tmp_path / "booking.json", _DefinitionOptions())
