PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
FOLDERS := analysis dialects evaluator formats lowering passes runtime tools

.PHONY: demo test lint types

demo: $(VENV)/.base
	$(BIN)/hlo-run --example --check --repeat 20
	$(BIN)/hlo-run --example --check --repeat 20 --memory-limit 12MiB

test: $(VENV)/.test
	PATH="$(BIN):$$PATH" lit -sv tests/filecheck
	PATH="$(BIN):$$PATH" pytest -q -n auto

lint: $(VENV)/.lint types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/basedpyright --pythonpath $(BIN)/python

# The type checker needs the shape of the installed package, and skips linked folders.
types:
	rm -rf build/types
	mkdir -p build/types
	cp -r api build/types/xdsl_hlo
	cp -r $(FOLDERS) build/types/xdsl_hlo/

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(VENV)/.base
	$(BIN)/pip install -q -e '.[test,$*]'
	touch $@
