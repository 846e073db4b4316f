PYTHON ?= python$(shell cat .python-version)
GPU_PYTHON ?= python3
BIN := .venv/bin
# The workers share the cores, so torch's idle threads must sleep and not spin.
PYTEST := OMP_WAIT_POLICY=passive $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-slow lint lock gpu

demo: .venv/installed
	$(BIN)/python recipes/vit_imagenet.py
	$(BIN)/python docs/demo.py

test: .venv/installed-test
	$(PYTEST) -m 'not slow'

test-slow: .venv/installed-test
	$(PYTEST) -m slow

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Brings constraints.txt in line with pyproject.toml, for every platform. It needs uv. UPGRADE=--upgrade moves every pin.
lock:
	uv pip compile pyproject.toml --extra demo --extra test --universal --python-version 3.14 $(UPGRADE) \
		--no-annotate --custom-compile-command 'make lock' --quiet --output-file constraints.txt

# With the machine's own Python and torch, and no network: see docs/performance.md.
gpu:
	PYTHON=$(GPU_PYTHON) benchmarks/gpu.sh $(FLAGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -c constraints.txt -e '.[demo]'
	touch $@

.venv/installed-test: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -c constraints.txt -e '.[test]'
	touch $@
