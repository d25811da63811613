"""The examples' arithmetic, against answers that were computed with NumPy and scikit-learn."""

import json
from pathlib import Path

import numpy as np
import pytest

from clew.iterative import Job, WorkerContext, run_in_process
from clew.iterative.splits import divide
from examples.iterative import kmeans, network, regression
from examples.iterative import sum as summing
from tests.shared_data import shared_path

OWN_DATA = Path(network.__file__).parent / "data"


def expected(name):
    return json.loads(shared_path("data/iterative/expected.json").read_text())[name]


def outcome(worker, master, data, iterations=50, workers=None, **props):
    folder = data if isinstance(data, Path) else shared_path(f"data/iterative/{data}")
    return run_in_process(
        Job(worker=worker, master=master, input=folder, iterations=iterations, workers=workers, props=props)
    )


def close_to(value):
    return pytest.approx(np.array(value), abs=1e-9)


@pytest.mark.vectors
def test_sum():
    right = expected("sum")
    halted = outcome(summing.Worker, summing.Master, "sum")

    assert outcome(summing.Worker, summing.Master, "sum", 10).result == right["result_with_limit_10"]
    assert (
        outcome(summing.Worker, summing.Master, "sum", 10, 1).result == right["one_worker_reading_both_files_limit_10"]
    )
    assert (halted.halted, halted.iterations) == (True, right["halts_at_iteration"])
    assert halted.result == right["master_result_by_iteration"][-1]


@pytest.mark.vectors
def test_linear_regression():
    for updates, weights in expected("lnr")["weights_after_updates"].items():
        model = outcome(regression.Linear, regression.Master, "lnr", int(updates), gradient="sum").result
        assert model.weights == close_to(weights)


@pytest.mark.vectors
@pytest.mark.parametrize("workers", [None, 7])
def test_logistic_regression(workers):
    for updates, right in expected("lr")["after_updates"].items():
        model, later = (
            outcome(regression.Logistic, regression.Master, "lr", int(updates) + more, workers).result
            for more in (0, 1)
        )
        assert model.weights == close_to(right["weights"])
        assert later.loss == close_to(right["mean_log_loss"])


@pytest.mark.vectors
def test_kmeans():
    for right in expected("kmeans")["runs"]:
        done = outcome(kmeans.Worker, kmeans.Master, "kmeans", start=";".join(f"{x},{y}" for x, y in right["start"]))
        assert (done.halted, done.iterations) == (True, len(right["centroids_by_update"]))
        assert done.result.centroids == close_to(right["final_centroids"])
        assert (done.result.sizes.tolist(), done.result.inertia) == (right["sizes"], close_to(right["inertia"]))


def test_kmeans_finds_its_own_start_and_keeps_an_empty_cluster_in_place():
    found = outcome(kmeans.Worker, kmeans.Master, OWN_DATA / "points", k="3").result
    lopsided = outcome(kmeans.Worker, kmeans.Master, OWN_DATA / "points", start="0,0;99,99").result

    assert found.sizes.tolist() == [10, 10, 10]
    assert lopsided.centroids[1].tolist() == [99, 99]


@pytest.mark.vectors
def test_the_network_loads_rows_that_have_extra_fields():
    right, worker = expected("nn"), network.Worker()
    (share,) = divide([shared_path("data/iterative/nn")], workers=1)

    worker.load(WorkerContext(splits=share, props={"label": "0", "features": "1:101"}))

    assert worker.inputs[:, 1:].shape == (right["rows"], right["features"])
    assert worker.labels.sum() == right["positives"]
    assert round(worker.inputs[:, 1:].sum(), 6) == right["sum_of_all_features"]


def test_a_spreadsheets_error_cell_is_not_taken_for_a_comment(tmp_path):
    (tmp_path / "a.csv").write_text("1,2,0\n#DIV/0!,3,1\n")

    with pytest.raises(ValueError, match=r"a\.csv, line 2"):
        outcome(regression.Logistic, regression.Master, tmp_path)


def test_the_network_learns_what_no_line_can_separate(tmp_path):
    (tmp_path / "xor.csv").write_text("0,0,0\n0,1,1\n1,0,1\n1,1,0\n")

    trained = outcome(network.Worker, network.Master, tmp_path, 300, workers=2).result

    assert (trained.correct, trained.rows) == (4, 4)
    assert trained.loss < 0.01
