# Each target sets up what it needs in .venv.
PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
BIN := .venv/bin

.PHONY: demo test test-slow lint

demo: .venv/base-installed
	$(BIN)/vedette demo

test: .venv/dev-installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

test-slow: .venv/dev-installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m slow

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# These install the last commit, not the working tree.
check-%:
	bash .ci/$@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/base-installed
