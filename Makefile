PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --editable

.PHONY: run page test lint bench faults fuzz verdicts accept-verdicts

run: .venv/has-reports
	@$(BIN)/python samples/run.py
	@echo; echo 'To open the web page on a sample cluster: make page'

page: .venv/has-web
	@$(BIN)/python -m samples.page $(ARGS)

# The tests mostly wait for services, so more run at once than there may be cores. Files go in the
# order of tests/conftest.py; xdist's own would leave the few long tests for last.
test: .venv/has-dev
	$(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# An installed package starts from compiled bytecode, so the checkout does too.
bench: .venv/has-dev .venv/has-bench
	@$(BIN)/python -m compileall -q daemon parsers
	@$(BIN)/python -m benchmarks $(ARGS)

verdicts: .venv/has-dev
	@$(BIN)/python -m benchmarks.changed_verdicts $(ARGS)

accept-verdicts: .venv/has-dev
	@$(BIN)/python -m tests.verdicts.accept

faults: .venv/has-dev
	$(BIN)/python -m tests.campaign $(ARGS)

fuzz: .venv/has-dev .venv/has-fuzz
	$(BIN)/python -m fuzz $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "finishd needs Python 3.11 or newer; name one with make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

# finishd with one of its extras.
.venv/has-%: pyproject.toml | $(BIN)/python
	$(INSTALL) '.[$*]'
	@touch $@
