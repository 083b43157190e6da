# Each target sets up what it needs in .venv, from nothing but Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
FLOORS := .venv/floors
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test floors benchmarks

demo: .venv/installed
	$(BIN)/fitcore compare examples/tumours.csv --target class --train-rows 350

test: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m fitcore_backends.native
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --quiet --numprocesses auto --dist loadfile

# The tests on the oldest versions that pyproject.toml allows. PYTHON must be 3.11.
floors: $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(FLOORS)
	$(BIN)/uv pip install --quiet --python $(FLOORS) --resolution lowest-direct --editable ".[sklearn,stata,dask]"
	$(BIN)/uv pip install --quiet --python $(FLOORS) --editable ".[test]"
	$(FLOORS)/bin/python -m fitcore_backends.native
	OPENBLAS_NUM_THREADS=1 $(FLOORS)/bin/python -m pytest --quiet $(ARGS)

benchmarks: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@
