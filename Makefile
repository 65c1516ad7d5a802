PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
NOTEBOOKS ?= $(sort $(wildcard tutorials/*.ipynb))
BIN := $(VENV)/bin
RUNS := $(NOTEBOOKS:%=run-%)
# Packages are installed uncompiled, which is much faster; Python compiles the few that it imports.
PIP := $(BIN)/pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint pytest docs tutorials refresh-tutorials release-check $(RUNS)

demo: $(VENV)/.demo
	$(BIN)/python tutorials/demo.py $(ARGS)

test: lint docs pytest tutorials

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

pytest: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses=auto --dist=worksteal $(ARGS)

# -E, because a cached page would not repeat its warnings.
docs: $(VENV)/.dev
	$(BIN)/sphinx-build -q -E -W --keep-going docs build/docs

tutorials: $(RUNS)

$(RUNS): run-%: $(VENV)/.dev
	$(BIN)/jupyter-execute --timeout=600 $*

refresh-tutorials: $(VENV)/.dev
	$(BIN)/python scripts/refresh_tutorials.py $(NOTEBOOKS)

release-check:
	$(PYTHON) scripts/release_check.py --torch '$(TORCH)'

# The stamp's suffix names the extra to install.
$(VENV)/.demo $(VENV)/.dev: $(VENV)/.%: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(PIP) '$(TORCH)'
	$(PIP) --editable '.[$*]'
	touch $@
