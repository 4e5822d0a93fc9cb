PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-all lint bench

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/reactune run quickstart

test: install
	$(BIN)/pytest -m 'not slow'

test-all: test
	$(BIN)/pytest -m slow

bench: install
	$(BIN)/python -m benchmarks.speed

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
