PYTHON ?= python3
BIN := .venv/bin
BUNDLE := build/bundle
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test lint

demo: $(BUNDLE)/manifest.json
	$(BIN)/kcvqg ask export/kcvqg_export/data/cat.jpg --topic biology --bundle $(BUNDLE)

test: lint $(BUNDLE)/manifest.json
	KCVQG_TEST_BUNDLE=$(BUNDLE) $(BIN)/pytest

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BUNDLE)/manifest.json: .venv/demo.stamp $(wildcard export/kcvqg_export/*.py export/kcvqg_export/data/*)
	$(BIN)/kcvqg-export --out $(BUNDLE)

.venv/demo.stamp: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[cpu,export]'
	touch $@

.venv/dev.stamp: .venv/demo.stamp
	$(INSTALL) --editable '.[cpu,train,dev]'
	touch $@
