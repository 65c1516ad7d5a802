PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
NOTEBOOKS ?= $(sort $(wildcard tutorials/*.ipynb))
BIN := $(VENV)/bin

.PHONY: demo test lint pytest docs tutorials refresh-tutorials release-check

demo: $(VENV)/.demo
	$(BIN)/python tutorials/demo.py $(ARGS)

test: lint docs pytest tutorials

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

pytest: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses=auto $(ARGS)

# -E, because a cached page would not repeat its warnings.
docs: $(VENV)/.dev
	$(BIN)/sphinx-build -q -E -W --keep-going docs build/docs

tutorials: $(VENV)/.dev
	$(BIN)/jupyter-execute --timeout=600 $(NOTEBOOKS)

refresh-tutorials: $(VENV)/.dev
	$(BIN)/python scripts/refresh_tutorials.py $(NOTEBOOKS)

release-check: $(VENV)/.dev
	$(BIN)/python scripts/release_check.py --torch '$(TORCH)'

# The stamp's suffix names the extra to install.
$(VENV)/.demo $(VENV)/.dev: $(VENV)/.%: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet '$(TORCH)'
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
