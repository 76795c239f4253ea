# `make demo`, `make test` and `make lint` each set up the virtual environment that they need.

VENV ?= .venv
BIN := $(VENV)/bin
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)

.PHONY: demo test lint opencl

demo: $(VENV)/.installed opencl
	$(BIN)/tilewatch demo $(ARGS)

test: $(VENV)/.installed-dev opencl
	$(BIN)/python -m pytest $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Advice only: the machine may well have a GPU driver instead.
opencl:
	@if [ "$$(uname -sm)" = "Linux x86_64" ]; then \
		command -v ld >/dev/null || echo "PoCL needs the system's linker: sudo apt install binutils"; \
	elif [ "$$(uname -s)" = Linux ] && [ -z "$$(ls /etc/OpenCL/vendors 2>/dev/null)" ]; then \
		echo "There is no PoCL wheel for $$(uname -m), and no OpenCL driver is installed."; \
		echo "Debian, Ubuntu: sudo apt install pocl-opencl-icd. Fedora: sudo dnf install pocl."; \
	fi

# pip comes last in a new environment, so one that failed half-way is made again.
$(BIN)/pip:
	@[ -n "$(PYTHON)" ] || { echo "tilewatch needs Python 3.11 or later. Install it, or pass PYTHON=PATH."; exit 1; }
	$(PYTHON) -m venv $(VENV) || { echo "On Debian or Ubuntu: sudo apt install python3-venv"; exit 1; }

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --disable-pip-version-check --editable '.[dev]'
	@touch $@ $(VENV)/.installed
