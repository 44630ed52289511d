PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile
export OMP_NUM_THREADS ?= 1
export DENOX_DATA ?= $(abspath ../shared/data)

.PHONY: setup demo test test-services lint bench

setup: .venv/ready

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	mkdir -p out
	$(BIN)/denox demo --out out/demo

test: setup
	$(PYTEST) -m "not services"

# The tests start each server on loopback. DENOX_TEST_DATABASE may name a TimescaleDB to use instead.
test-services: setup
	.ci/install mosquitto:mosquitto redis-server:redis-server
	test -n "$$DENOX_TEST_DATABASE" || .ci/timescale
	$(PYTEST) -m services tests/cloud tests/rollout

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python benchmarks/control.py reference ageing identification permits
	set -e; for name in "speed step peers mpc commands" forecasting "forecasting --days 365 --tags 50" step_test \
		opcua_cycle storm history cloud console "trial --seeds 5 --plans 20 --period 12h" "combustion --runs 5" \
		"initial_dose --days 5 --runs 3" recipe; do $(BIN)/python -m benchmarks.$$name; done
	$(BIN)/python -m benchmarks.gas_turbine $(DENOX_DATA)/gas-turbine
