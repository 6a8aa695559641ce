# Each target first puts what it needs into .venv. Choose the interpreter with PYTHON=python3.12.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --editable

.PHONY: demo test lint docs check-install

demo: .venv/installed
	$(BIN)/fuser-run examples/layer_norm.mlir

# One worker for each core, so the libraries in a worker get one thread. Tests start Python often,
# and an editable install has no bytecode until something writes it.
test: .venv/installed-test
	$(BIN)/python -m compileall -q fuser_mlir
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses logical --dist worksteal $(ARGS)

# pyright reads the types of torch, which comes with the test extras.
lint: .venv/installed-test .venv/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright
	$(BIN)/lint-imports

# Rewrites the pages that come from docstrings, and builds the API reference. That imports torch.
docs: .venv/installed-test .venv/installed-docs
	$(BIN)/python docs/generate_ops.py
	$(BIN)/python docs/generate_ir.py
	$(BIN)/python docs/generate_api.py build/api

# PACKAGE may name something to install in place of a wheel: git+file://$PWD, for example.
check-install: .venv/installed-lint
	$(BIN)/python .ci/check_install.py $(PACKAGE)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: set PYTHON")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(INSTALL) '.[$*]'
	@touch $@ .venv/installed
