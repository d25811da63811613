PYTHON ?= python3
PORT ?= 9092
BIN := .venv/bin
# One more than there are cores, since many tests wait for other processes.
WORKERS ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1)
PYTEST := $(BIN)/pytest -n $(WORKERS) --maxprocesses 8 --dist worksteal

# Tests start thousands of Python processes. Without cached bytecode, each would compile Clew again.
unexport PYTHONDONTWRITEBYTECODE

# The pure core, and a few tests of each layer above it with real processes. None needs more than Python.
QUICK := tests/core tests/test_public.py tests/adapters/avro tests/adapters/queue_files/test_toml_file.py \
	tests/adapters/log/test_contract.py tests/adapters/history/test_fixtures.py tests/adapters/client/test_client.py \
	tests/adapters/agent/test_reconciler.py tests/adapters/console/test_pages.py tests/adapters/yarn/rest/test_applications.py \
	tests/iterative/test_in_process.py tests/manual/test_references.py tests/manual/test_lifecycles.py \
	'tests/manual/test_examples.py::test_the_examples_work[docs/tutorial.md]'

.PHONY: demo demo-kafka kafka test test-quick test-slow test-faults lint schemas manual bench

demo: .venv/product
	$(BIN)/python -m tools.demo

demo-kafka: .venv/development
	$(BIN)/python -m tools.demo --kafka

kafka: .venv/development
	$(BIN)/python -m tools.broker --port $(PORT)

test: .venv/development
	$(PYTEST)

test-quick: .venv/development
	$(PYTEST) -m 'not (slow or kafka or registry or vectors)' -k 'not hypothesis_chooses' $(QUICK)

test-slow: .venv/development
	$(BIN)/pytest -m slow

test-faults: .venv/development
	$(BIN)/pytest -m slow -s tests/faults

lint: .venv/development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: .venv/development
	$(BIN)/python -m tools.generate
	$(BIN)/python -m tools.cache_versions
	$(BIN)/python -m tests.test_public

manual: .venv/development
	$(BIN)/python -m tests.manual

bench: .venv/development
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/product: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable .
	touch $@

.venv/development: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/product
