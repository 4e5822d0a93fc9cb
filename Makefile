PYTHON ?= python3
BIN := .venv/bin
# Most tests keep only one core busy, so two processes of one thread are faster than one of two.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

.PHONY: install demo test test-all lint bench gpu-check

install: .venv/.installed

# Each target installs only what it needs. Only `dev` compiles anything: ALFWorld's game engine.
.venv/.installed: PACKAGE := .
.venv/.test: PACKAGE := .[test]
.venv/.dev: PACKAGE := .[dev]
.venv/.installed .venv/.test .venv/.dev: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '$(PACKAGE)'
	touch $@

demo: install
	$(BIN)/reactune run quickstart

# Many tests start the command anew. Where Python may write no bytecode, each would compile it again.
test: .venv/.test
	$(BIN)/python -m compileall -q src
	$(PYTEST) -m 'not slow'

test-all: .venv/.dev test
	$(PYTEST) -m slow

bench: .venv/.test
	$(BIN)/python -m benchmarks.speed

# It installs nothing, as a machine with a GPU may have no network.
gpu-check:
	HF_HUB_OFFLINE=1 CUDA_VISIBLE_DEVICES=$${CUDA_VISIBLE_DEVICES:-0} PYTHONPATH=src$${PYTHONPATH:+:$$PYTHONPATH} \
		$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu_check $(OPTIONS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
