PYTHON ?= python3
VENV = .venv
BIN = $(VENV)/bin

.PHONY: run test check bench drill simulate

run: $(VENV)/.installed
	$(BIN)/picoflow demo

test: $(VENV)/.dev-installed
	$(BIN)/pytest -n 3 $(if $(PICOFLOW_TEST_ALL),,-m "not slow")

check: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv-bench/.installed
	.venv-bench/bin/python -m benchmarks.compare --chart docs/turn-time.png
	.venv-bench/bin/python -m benchmarks.growth
	.venv-bench/bin/python -m benchmarks.timers
	.venv-bench/bin/python -m benchmarks.races
	.venv-bench/bin/python -m benchmarks.scale
	.venv-bench/bin/python -m benchmarks.listeners
	.venv-bench/bin/python -m benchmarks.folder_replay

simulate: $(VENV)/.dev-installed
	$(BIN)/python -m tests.simulation --operations 1000000 --processes 2

drill: $(VENV)/.dev-installed
	$(BIN)/python -m benchmarks.drill

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

$(VENV)/.dev-installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@ $(VENV)/.installed

.venv-bench/.installed: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet -r benchmarks/requirements.txt -e ".[mongo,postgres]"
	touch $@
