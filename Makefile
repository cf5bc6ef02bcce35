PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint installs gpu

demo: .venv/.lnas
	$(BIN)/python -m lnas.run

test: .venv/.dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu: .venv/.dev
	$(BIN)/python -m lnas.benchmark.gpu
	$(BIN)/python -m pytest -q tests/gpu tests/engine/test_capture.py

installs: .venv/.dev
	.ci/installs

.venv/.lnas: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/.dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e ".[dev]"
	touch $@ .venv/.lnas
