PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-all test-cuda lint bench bench-gpu

demo: $(READY)
	$(BIN)/covidscreen demo

test: $(READY)
	$(BIN)/pytest -m "not slow"

test-all: $(READY)
	$(BIN)/pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

# These two use $(PYTHON) as it is, since a GPU host may have no network to install from.
test-cuda:
	$(PYTHON) -m pytest --confcutdir tests/cuda tests/cuda

bench-gpu:
	$(PYTHON) -m benchmarks gpu fine_tuning --offline $(ARGS)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	if command -v nvidia-smi >/dev/null && nvidia-smi -L >/dev/null; then \
		$(BIN)/pip install --quiet -c constraints.txt -e ".[cuda]"; fi
	touch $@
