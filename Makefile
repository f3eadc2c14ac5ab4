PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-stack test-slow test-cuts lint soak bench

demo: .venv/sim.installed
	$(BIN)/ucb-sim demo $(ARGS)

test: lint
	$(BIN)/pytest $(ARGS)

test-stack: .venv/stack.installed
	$(BIN)/pytest -m stack $(ARGS)

test-slow: .venv/dev.installed
	$(BIN)/pytest -m slow $(ARGS)

test-cuts: .venv/dev.installed
	$(BIN)/pytest -m cuts tests/faults $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: .venv/dev.installed
	$(BIN)/python -m tests.faults.soak $(ARGS)

bench: .venv/dev.installed
	$(BIN)/python -m tests.benchmarks.throughput $(ARGS)

.venv/%.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
