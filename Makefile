PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-outputs test-cluster test-oldest lint

demo: .venv/installed
	$(BIN)/orchestrator demo

test: .venv/installed-dev
	$(BIN)/pytest -m "not slow and not cluster and not outputs"

test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

test-outputs: .venv/installed-dev
	$(BIN)/pytest -m outputs

test-cluster: .venv/installed-dev
	$(BIN)/pytest -m cluster

# The tests that lean most on Ray, PyTorch and the tables, on every dependency's lower bound.
OLDEST_PYTHON ?= python3.11
OLDEST_TESTS := tests/execution/test_on_ray.py tests/training tests/study tests/search \
	tests/inference tests/data tests/reporting/test_tables.py

test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest $(OLDEST_TESTS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[dev]'
	touch .venv/installed $@

.venv-oldest/installed: pyproject.toml
	$(OLDEST_PYTHON) -m venv .venv-oldest
	sed -nE '/^dependencies/,/^]/s/^ +"([a-z0-9-]+)[^>]*>=([0-9.]+).*/\1==\2/p' $< >.venv-oldest/bounds
	.venv-oldest/bin/pip install --constraint .venv-oldest/bounds --editable '.[dev]'
	touch $@
