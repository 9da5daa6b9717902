PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-cluster lint

demo: .venv/installed
	$(BIN)/orchestrator demo

test: .venv/installed-dev
	$(BIN)/pytest -m "not cluster"

test-cluster: .venv/installed-dev
	$(BIN)/pytest -m cluster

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
