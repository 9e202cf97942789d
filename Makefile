PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
TOOLS := .venv/tools
INSTALL := $(BIN)/uv pip install --python $(BIN)/python --constraint constraints.txt --editable
# On every core, and without the libraries' own tests. A few of their files are for a later Python, and fail.
COMPILE ?= $(BIN)/python -m compileall -qq -j 0 -x '/tests/' .venv/lib deciderflow flows stages || true
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: install run test lint gpu

install: $(READY)

# uv is much quicker than pip. torch is left to pip, whose settings may name a CPU build.
# An environment keeps the Python that made it: made again by another, it would be half of each.
$(READY): pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("deciderflow needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile --no-deps --constraint constraints.txt torch uv
	$(INSTALL) .
	$(COMPILE)
	touch $@

$(TOOLS): $(READY)
	$(INSTALL) '.[dev]'
	touch $@

run: $(READY)
	$(BIN)/deciderflow run

# Three workers keep two cores busy, since tests often wait for a server. tests/conftest.py makes the groups.
test: $(TOOLS)
	$(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder

lint: $(TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu: $(TOOLS)
	$(BIN)/python benchmarks/gpu.py $(DATA)
