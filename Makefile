PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
INSTALLED := .venv/installed
NEWEST ?= .venv-newest

.PHONY: install demo serve test test-newest lint gpu-check

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

serve: $(INSTALLED)
	$(BIN)/kernelgate serve

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup $(PYTEST_FLAGS)

# The library's tests on the newest torch and Triton, which take about 6 GB in an environment of their own.
test-newest:
	$(PYTHON) -m venv $(NEWEST)
	$(NEWEST)/bin/pip install --quiet --upgrade torch triton --editable '.[dev]'
	$(NEWEST)/bin/pytest --numprocesses 2 --dist loadgroup $(or $(PYTEST_FLAGS),tests/library)

# It installs nothing, since a GPU machine has a torch of its own, and may have no network.
gpu-check:
	$(or $(GPU_PYTHON),$(wildcard $(BIN)/python),python3) benchmarks/gpu_check.py $(FLAGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
