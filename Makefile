# Each target sets up what it needs in .venv. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint test-wheel test-engines test-oldest calibration bench docs

demo: .venv/.relest
	$(BIN)/relest estimate --correct 87 --wrong 13
	$(BIN)/relest estimate --counts ok=40,miss=7,timeout=3
	$(BIN)/relest compare-losses sample_data/digits_old.csv
	$(BIN)/relest metrics sample_data/tumours.csv --positive malignant
	$(BIN)/relest compare sample_data/digits_old.csv sample_data/digits_new.csv
	$(BIN)/relest gate sample_data/digits_new.csv --max-error 5%
	$(BIN)/relest gate sample_data/new.eval --baseline sample_data/old.eval --margin 2%
	$(BIN)/relest threshold sample_data/tumours.csv --positive malignant --score score --require "recall >= 95%"

test: .venv/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-wheel: .venv/.relest
	sh tests/installed.sh $(abspath $(BIN)/python)

test-engines: .venv/.engines
	$(BIN)/pytest -q -m engines

test-oldest: .venv/.dev
	$(PYTHON) -m venv .venv-oldest
	$(BIN)/python tests/oldest.py > .venv-oldest/pins.txt
	.venv-oldest/bin/python -m pip install --quiet -c .venv-oldest/pins.txt -e '.[dev]'
	.venv-oldest/bin/pytest -q -n auto --maxprocesses 4

calibration: .venv/.relest
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.calibration $(PARTS)

bench: .venv/.dev
	$(BIN)/python -m benchmarks.speed

docs: .venv/.relest
	$(BIN)/python -m tests.manual

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("relest needs Python 3.11 or later, not %d.%d. Try: make PYTHON=python3.12" % sys.version_info[:2])'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/.relest: pyproject.toml | $(BIN)/python
	$(INSTALL) -e .
	touch $@

.venv/.dev: .venv/.relest
	$(INSTALL) -e '.[dev]'
	touch $@

.venv/.engines: .venv/.dev
	$(INSTALL) -e '.[dev,engines]'
	touch $@
