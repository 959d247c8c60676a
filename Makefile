PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin
export DVC_NO_ANALYTICS := 1

.PHONY: repro test test-slow test-all test-gpu test-lowest lint docs setup

repro: setup
	$(BIN)/python -m iwae.pipeline.lock
	$(BIN)/dvc repro

test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "not slow and not gpu" -n 2 --dist loadgroup

test-slow: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -m slow -n 2 --dist loadgroup

test-all: test test-slow

test-gpu: setup
	$(BIN)/pytest -m gpu

test-lowest:
	$(PYTHON) tests/lowest_versions.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: setup
	rm -rf build/manual && mkdir -p build/manual
	tar -c README.md CHANGELOG.md CITATION.cff docs examples networks metrics/paper data/mnist/README.md | tar -x -C build/manual
	$(BIN)/mkdocs build

setup: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(PIP_FLAGS) "$(TORCH)" --editable ".[dev]"
	touch $@
