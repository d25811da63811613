import subprocess
import sys
import threading
from dataclasses import dataclass

import pytest

from clew import InvalidRequestError
from clew.iterative import (
    Combinable,
    Interceptor,
    Job,
    LoadingWorker,
    MasterComputable,
    Stragglers,
    WorkerComputable,
    run_in_process,
)


class Echo(WorkerComputable):
    def compute(self, context):
        return context.container_id, context.current_iteration, context.last_master_result, list(context.lines())


class Count(MasterComputable):
    def compute(self, context):
        return context.current_iteration


class Collect(MasterComputable):
    def compute(self, context):
        return context.worker_results


@dataclass
class Word(Combinable):
    text: str

    def combine(self, other):
        return Word(self.text + other.text)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "a.txt").write_text("1\n2\n")
    (tmp_path / "b.txt").write_text("3\nthree\n")
    return tmp_path


def test_iterations_run_from_one_to_the_total_and_the_first_has_no_master_result(data):
    seen = []

    class Master(Count):
        def compute(self, context):
            seen.append((context.is_first_iteration, context.total_iterations, context.props, context.worker_results))
            return super().compute(context)

    outcome = run_in_process(Job(worker=Echo, master=Master, input=data, iterations=2, props={"k": "v"}))

    assert (outcome.iterations, outcome.result, outcome.halted) == (2, 2, False)
    assert seen == [
        (True, 2, {"k": "v"}, [(1, 1, None, ["1", "2"]), (2, 1, None, ["3", "three"])]),
        (False, 2, {"k": "v"}, [(1, 2, 1, ["1", "2"]), (2, 2, 1, ["3", "three"])]),
    ]


def test_a_loading_worker_loads_once():
    class Worker(LoadingWorker):
        loads = 0

        def load(self, context):
            self.loads += 1

        def compute(self, context):
            return self.loads

    assert run_in_process(Job(worker=Worker, master=Collect, workers=2, iterations=3)).result == [1, 1]


def test_combinable_results_are_folded_in_worker_order():
    class Worker(WorkerComputable):
        def compute(self, context):
            return Word(str(context.container_id))

    assert run_in_process(Job(worker=Worker, master=Collect, workers=4, iterations=1)).result == [Word("1234")]


def test_a_worker_that_changes_the_masters_result_changes_only_its_own_copy():
    class Worker(WorkerComputable):
        def compute(self, context):
            (mine := context.last_master_result or []).append("x")
            return len(mine)

    assert run_in_process(Job(worker=Worker, master=Collect, workers=2, iterations=2)).result == [3, 3]


def recorder(name, calls, raising=None):
    def hook(hook_name):
        def record(self, context):
            calls.append((name, hook_name, context.result, type(context.error).__name__))
            if hook_name == raising:
                raise KeyError(name)

        return record

    return type(name, (Interceptor,), {each: hook(each) for each in vars(Interceptor) if each.startswith("p")})


def test_pre_hooks_run_in_order_and_post_hooks_in_reverse():
    calls = []
    hooks = [recorder("a", calls), recorder("b", calls)]

    run_in_process(Job(worker=Echo, master=Count, workers=1, iterations=1, master_interceptors=hooks))

    assert [call[:3] for call in calls] == [
        *[(name, hook, None) for hook in ("pre_application", "pre_iteration") for name in "ab"],
        *[(name, hook, 1) for hook in ("post_iteration", "post_application") for name in "ba"],
    ]


def test_every_post_application_runs_after_an_error_even_if_one_raises():
    calls = []
    hooks = [recorder("a", calls, "pre_iteration"), recorder("b", calls, "post_application")]

    with pytest.raises(KeyError):
        run_in_process(Job(worker=Echo, master=Count, workers=1, worker_interceptors=hooks))

    assert calls[-2:] == [(name, "post_application", None, "KeyError") for name in "ba"]


def test_an_exception_names_the_worker_and_the_line_that_it_had_read(data):
    class Worker(WorkerComputable):
        def compute(self, context):
            return sum(map(int, context.lines()))

    with pytest.raises(ValueError) as raised:
        run_in_process(Job(worker=Worker, master=Count, input=data))

    assert raised.value.__notes__ == [
        "In worker 2, iteration 1.",
        f"The last line read was 'three' ({data}/b.txt, line 2).",
    ]


def test_a_result_that_could_not_be_sent_fails_here_too():
    class Worker(WorkerComputable):
        def compute(self, context):
            return threading.Lock()

    with pytest.raises(TypeError, match="A worker's result cannot be pickled"):
        run_in_process(Job(worker=Worker, master=Count, workers=1))


class Unfinished(LoadingWorker):
    pass


class Demanding(Echo):
    def __init__(self, rate):
        self.rate = rate


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"worker": "Worker"}, "Write it as module:Class"),
        ({"worker": "no_such_module:Worker"}, "There is no module no_such_module"),
        ({"worker": "no/such.py:Worker"}, "there is no file no/such.py"),
        ({"worker": "json:Worker"}, "has no Worker"),
        ({"worker": Count}, "Count is not a subclass of clew.iterative.WorkerComputable"),
        ({"worker": Unfinished}, "must define compute and load"),
        ({"worker": Demanding}, "must take no arguments"),
        ({"master_interceptors": [Echo]}, "not a subclass of clew.iterative.Interceptor"),
        ({"iterations": 0}, "The number of iterations is 0"),
        ({"iterations": 2.5}, "must be whole"),
        ({"workers": 1001}, "from 1 to 1,000"),
        ({"workers": None}, "has no input"),
        ({"props": {"rate": 0.1}}, "as text"),
        ({"stragglers": Stragglers(quorum=75)}, "from 0 to 1"),
    ],
)
def test_a_job_that_cannot_run_is_refused(fields, message, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    with pytest.raises(InvalidRequestError, match=message):
        run_in_process(Job(**{"worker": Echo, "master": Count, "workers": 1} | fields))


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("needy", "\nimport no_such_package", r"No module named 'no_such_package', at .*needy\.py, line 2"),
        ("quitting", "raise SystemExit(3)", "It raised SystemExit: 3"),
        ("json", "", "has that name. Rename the file"),
    ],
)
def test_a_module_that_cannot_be_imported_says_why(tmp_path, monkeypatch, name, source, message):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / f"{name}.py").write_text(source)

    with pytest.raises(InvalidRequestError, match=message):
        run_in_process(Job(worker=f"{tmp_path}/{name}.py:Worker", master=Count, workers=1))


def test_a_worker_loads_neither_numpy_nor_the_client():
    code = "import sys, clew.iterative.worker; print({'numpy', 'clew.adapters'} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
