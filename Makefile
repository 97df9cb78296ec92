# Each target sets up what it needs in .venv. Choose another interpreter with `make PYTHON=python3.12 ...`.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark clean

demo: .venv/.runtime
	$(BIN)/earwitness demo
	@echo 'To get the command in this shell: . $(BIN)/activate'

test: .venv/.dev
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal $(PYTEST_FLAGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make benchmark CORPUS=LibriSpeech/test-clean BENCHMARK_FLAGS='--peer MODEL.onnx'
benchmark: .venv/.dev
	$(if $(CORPUS),,$(error Name a LibriSpeech folder: make benchmark CORPUS=LibriSpeech/test-clean))
	$(BIN)/python -m benchmarks "$(CORPUS)" $(BENCHMARK_FLAGS)

clean:
	rm -rf .venv

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: set PYTHON=")'
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --disable-pip-version-check --editable .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/.runtime
