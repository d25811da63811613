"""`clew reservation submit --file`."""

import json

import pytest

from clew import InvalidRequestError
from clew.adapters.cli.reservations import _read, _Wishes

STAGE = {"capability": {"vcores": 1}, "num_containers": 4, "duration_ms": 1000}


@pytest.mark.parametrize(
    ("fields", "meant"), [({"period": 1000}, "period_ms"), ({"stages": [STAGE | {"concurency": 4}]}, "concurrency")]
)
def test_a_misspelt_key_is_refused(tmp_path, fields, meant):
    file = tmp_path / "booking.json"
    file.write_text(json.dumps({"arrival": 0, "deadline": 1000, "stages": [STAGE]} | fields))

    with pytest.raises(InvalidRequestError, match=f'unknown key .* Did you mean "{meant}"'):
        _read(file, _Wishes())
