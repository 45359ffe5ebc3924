PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo check test test-more bytecode chaos lint bench screenshots

demo: .venv/.all
	$(BIN)/takeback demo

check: lint bytecode
	$(BIN)/pytest -q -n auto --dist worksteal -m "not server and not long"

test: bytecode
	$(BIN)/pytest -n 4 --dist worksteal -m "not long"

test-more: bytecode
	$(BIN)/pytest -n 4 --dist worksteal -m long

# The tests start takeback hundreds of times, also where Python is told to write no bytecode.
bytecode: .venv/.dev
	$(BIN)/python -m compileall -q src/takeback/*.py src/takeback/*/ tests/support

chaos: .venv/.dev
	$(BIN)/python -m compileall -q src/takeback/*/ tests/support tests/chaos
	$(BIN)/python tests/chaos $(ARGS)

screenshots: .venv/.dev
	$(BIN)/python docs/screenshots.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python benchmarks/run.py $(ARGS)

.venv/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "takeback needs Python 3.11 or newer: try make PYTHON=python3.11")'
	@# Debian ships venv without pip. Its own pip can then fill the gap.
	$(PYTHON) -m venv .venv || { $(PYTHON) -m venv --without-pip .venv && $(PYTHON) -m pip --python $(BIN)/python install --quiet pip; }
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.all: .venv/.installed
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[all]'
	@touch $@

.venv/.dev: .venv/.installed
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@
