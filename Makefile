# Each target sets up the virtual environment that they need.

VENV ?= .venv
BIN := $(VENV)/bin
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)

# Downloads PoCL unless a device works. Outside the repository, `doctor` checks only the devices.
ENSURE_DEVICE = cd / && "$(abspath $(BIN))/tilewatch" doctor --install-pocl --if-needed

# The tests of logic, which need no device.
QUICK = analysis fixtures heuristics ops records settings suites verdicts programs/test_replies.py

# Between them, these use every dependency.
DEPENDENCIES = cli cluster/test_addresses.py cluster/test_faults.py::test_losing_the_last_worker_is_exit_2 \
	cluster/test_local.py::test_each_card_gets_a_worker_and_nothing_takes_orders_on_a_port \
	fixtures records settings suites ops/test_against_onnx_runtime.py op_functions/test_making.py \
	commands/test_real_device.py commands/test_experiments.py device/test_install_pocl.py demo/test_command.py \
	dashboard/test_hosts.py dashboard/test_pages.py dashboard/test_triage.py faults/test_webhook.py \
	analysis/test_statistics.py faults/test_git.py::test_the_same_commit_is_blamed_with \
	calls/test_requirements.py::test_an_interpreter_without_pip_gets_the_pins_and_what_they_need
LOWEST := $(VENV)/lowest

# Whole files go to each worker, in the order that tests/conftest.py gives, so that they share their fixtures.
PARALLEL = --numprocesses=logical --maxprocesses=8 --dist=loadfile --no-loadscope-reorder

.PHONY: demo test test-examples test-lowest quick lint

demo: $(VENV)/.installed
	$(ENSURE_DEVICE)
	$(BIN)/tilewatch demo $(ARGS)

# The tests start hundreds of processes, and with PYTHONDONTWRITEBYTECODE set each would compile the source again.
test: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q tilewatch heuristics scripts
	$(ENSURE_DEVICE) --device pocl
	$(BIN)/python -m pytest $(PARALLEL) -m "not installs_projects" $(ARGS)

# These download other projects, PyTorch among them. They run alone, since they hold equal kernels to be equally fast.
test-examples: $(VENV)/.installed-dev
	$(ENSURE_DEVICE) --device pocl
	$(BIN)/python -m pytest tests/examples tests/calls -m installs_projects $(ARGS)

# The lowest versions that pyproject.toml allows, Python's too, with the newest of what they need in turn.
# uv downloads that Python if the machine has none.
test-lowest: $(VENV)/.installed-dev
	$(ENSURE_DEVICE) --device pocl
	$(BIN)/uv venv --clear --python 3.11 $(LOWEST)
	$(BIN)/python scripts/lowest_versions.py > $(LOWEST)/pins.txt
	$(BIN)/uv pip install --python $(LOWEST) --requirement $(LOWEST)/pins.txt --editable . cryptography pytest pytest-xdist
	PYTHONDONTWRITEBYTECODE= $(LOWEST)/bin/python -m pytest $(PARALLEL) $(addprefix tests/,$(DEPENDENCIES)) $(ARGS)

quick: $(VENV)/.installed-dev
	$(BIN)/python -m pytest $(PARALLEL) $(addprefix tests/,$(QUICK)) $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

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
