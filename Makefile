# `make run` and `make test` each set up what they need in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEPENDENCIES := pyproject.toml requirements.txt

.PHONY: run test lint

run: $(VENV)/.run-ready
	$(BIN)/msvi $(if $(PORT),--port $(PORT))

# A browser test needs a core for Chromium and one for the server, and a busy machine can still
# make it lose a click, so these run one at a time and get one retry.
test: $(VENV)/.test-ready
	$(BIN)/pytest --ignore=tests/browser --numprocesses=auto --maxprocesses=4 --dist=loadfile
	$(BIN)/pytest tests/browser --reruns=1

lint: $(VENV)/.test-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "msvi needs Python 3.11 or later: make run PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run-ready: $(DEPENDENCIES) | $(BIN)/pip
	$(BIN)/pip install --disable-pip-version-check --editable .
	touch $@

$(VENV)/.test-ready: $(DEPENDENCIES) | $(BIN)/pip
	$(BIN)/pip install --disable-pip-version-check --editable '.[dev,cluster]'
	touch $@ $(VENV)/.run-ready
