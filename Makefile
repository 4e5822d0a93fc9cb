PYTHON ?= python3
BIN := .venv/bin
# Most tests keep only one core busy, so two processes of one thread are faster than one of two.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

.PHONY: install demo test test-all lint bench

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/reactune run quickstart

test: install
	$(PYTEST) -m 'not slow'

test-all: test
	$(PYTEST) -m slow

bench: install
	$(BIN)/python -m benchmarks.speed

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
