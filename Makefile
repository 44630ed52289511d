PYTHON ?= python3
BIN := .venv/bin
export DENOX_DATA ?= $(abspath ../shared/data)

.PHONY: setup demo test lint bench

setup: .venv/ready

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	mkdir -p out
	$(BIN)/denox demo --out out/demo

test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python benchmarks/control.py reference ageing identification families permits --plot docs/dose-by-minute.png
	set -e; for name in speed step_test opcua_cycle storm history cloud gas_turbine combustion initial_dose trial console; \
		do $(BIN)/python benchmarks/$$name.py; done
