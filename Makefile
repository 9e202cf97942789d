PYTHON ?= python3
BIN := .venv/bin
FOLDERS := cli api flows stages models core
READY := .venv/ready
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: install run test lint gpu

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("deciderflow needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install $(PIP_OPTIONS) --constraint constraints.txt --editable '.[dev]'
	touch $@

run: $(READY)
	$(BIN)/deciderflow run

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadscope --no-loadscope-reorder

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/source/deciderflow
	for folder in $(FOLDERS); do ln -sfn ../../../$$folder .venv/source/deciderflow/$$folder; done
	$(BIN)/mypy $(FOLDERS:%=-p deciderflow.%)
	$(BIN)/lint-imports

gpu: $(READY)
	$(BIN)/python benchmarks/gpu.py $(DATA)
