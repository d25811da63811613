import json
from collections import namedtuple
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest

from clew.iterative import Outcome
from clew.iterative.result_files import JSON_FILE, MAX_JSON_RESULT, PICKLE_FILE, unpickle_outcome, write_outcome

Point = namedtuple("Point", "x y")
LOOP = []
LOOP.append(LOOP)


@dataclass
class Model:
    weights: np.ndarray


def as_json(result, folder):
    write_outcome(Outcome(application_id="app", iterations=1, halted=False, result=result), folder)
    return json.loads((folder / JSON_FILE).read_text())["result"]


@pytest.mark.parametrize(
    ("result", "plain"),
    [
        (Model(np.eye(2)), {"weights": [[1, 0], [0, 1]]}),
        ({1: Point(np.int64(2), np.float32(0.5)), "set": {"b", "a"}}, {"1": {"x": 2, "y": 0.5}, "set": ["a", "b"]}),
        (np.array([np.nan, -np.inf]), ["nan", "-inf"]),
        (Fraction(1, 3), "Fraction(1, 3)"),
        (LOOP, ["[[...]]"]),
    ],
)
def test_any_result_has_a_json_form(tmp_path, result, plain):
    assert as_json(result, tmp_path) == plain


def test_a_large_result_is_only_pickled(tmp_path):
    assert "clew app fetch app result.pickle" in as_json(bytes(MAX_JSON_RESULT), tmp_path)
    assert unpickle_outcome((tmp_path / PICKLE_FILE).read_bytes()).result == bytes(MAX_JSON_RESULT)
