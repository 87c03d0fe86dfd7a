# Each target sets up what it needs in .venv. Only Python 3.11 or later and make must be there.
PYTHON ?= python3
WORKERS ?= 3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

# Tests and benchmarks start cdc hundreds of times, and an installed copy has its bytecode too.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test lint bench servers lock proto

help: ## List these targets
	@sed -n 's/^\([a-z]*\):.*## /make \1\t/p' Makefile | expand -t 14

demo: .venv/installed ## Play a day of the shop on real servers. ARGS=--keep leaves them up
	@$(BIN)/cdc demo $(ARGS)

test: lint ## Lint, then run all tests. ARGS goes to pytest
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/installed-dev ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: .venv/installed-dev ## Measure cdc beside Debezium. ARGS=--help lists the choices
	$(BIN)/python -m tests.bench $(ARGS)

servers: .venv/installed-dev ## Keep the test servers up between pytest runs
	$(BIN)/python -m tests.support.servers

lock: | $(BIN)/python ## Bring requirements.lock in line with pyproject.toml. ARGS=--upgrade moves all pins
	$(PIP) uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--quiet --custom-compile-command "make lock" --no-annotate --output-file requirements.lock $(ARGS)

proto: .venv/installed-dev ## Compile cdc/canal/protocol.proto after a change to it
	$(BIN)/python -m grpc_tools.protoc --proto_path=cdc/canal --descriptor_set_out=cdc/canal/protocol.binpb protocol.proto

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.lock | $(BIN)/python
	$(PIP) --constraint requirements.lock --editable '.[sandbox]'
	@touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --requirement requirements.lock
	@touch $@
