# Each target makes the virtual environment it needs, from a dependency group in pyproject.toml.
#
#   make test DATABASE=postgresql ARGS="-k cursor"

PYTHON = python3
# sqlite, postgresql or mariadb
DATABASE = sqlite
# Passed on to the program that a target runs.
ARGS =
VENVS = .venvs
# Further requirements for a new environment, such as django==5.2.
PINS =

TEST_GROUP = $(if $(filter mariadb,$(DATABASE)),test-mariadb,test)
TEST_VENV = $(VENVS)/$(TEST_GROUP)

# The cache of tests/__init__.py, for what is imported before that: pip, pytest and its plugins.
unexport PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX = $(CURDIR)/.pycache

.PHONY: test lint demo bench faults

test: $(TEST_VENV)/compiled
	$(<D)/bin/python -m pytest --database=$(DATABASE) --numprocesses=auto $(ARGS)

lint: $(VENVS)/lint/installed
	$(<D)/bin/ruff check
	$(<D)/bin/ruff format --check
	$(<D)/bin/lint-imports --no-cache --no-logo
	$(<D)/bin/python -m mypy

# With exec, no shell stands between the program and its signals.
demo: $(VENVS)/demo/installed
	exec $(<D)/bin/python example_project/demo.py $(ARGS)

bench: $(VENVS)/test-mariadb/installed
	exec $(<D)/bin/python -m tests.benchmarks $(ARGS)

faults: $(TEST_VENV)/installed
	exec $(<D)/bin/python -m tests.faults --database=$(DATABASE) $(ARGS)

# pip has read dependency groups since 25.1. Compiling every module would be most of its work.
$(VENVS)/%/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --upgrade "pip>=25.1"
	$(@D)/bin/python -m pip install --quiet --no-compile --editable ".[excel]" --group $* \
		$(foreach pin,$(PINS),"$(pin)")
	touch $@

# Otherwise the processes of the first run would all compile the same modules, side by side.
$(TEST_VENV)/compiled: $(TEST_VENV)/installed
	-$(@D)/bin/python -m pytest --collect-only > /dev/null
	touch $@
