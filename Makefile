PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
ENV := $(VENV)/installed
# Where the targets for real systems install them.
REAL := .real
APT := $(if $(filter 0,$(shell id -u)),,sudo) env DEBIAN_FRONTEND=noninteractive \
	apt-get -qq -o DPkg::Lock::Timeout=600
# Tests start many processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test lint docs
test: $(ENV)
	$(BIN)/pytest -q -n auto

lint: $(ENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(ENV)
	$(BIN)/python -m tests.docs.states

$(ENV): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

include $(wildcard mk/*.mk)
