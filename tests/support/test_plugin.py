import os
import re
import subprocess
import sys

import pytest

from tests.support.project import CHECKOUT

NEEDS_A_MISSING_PROGRAM = """
from tests.support.programs import find_program

def test_needs_it():
    find_program("no-such-server", install="the server")
"""
WAYS_TO_A_DATABASE = """
import pytest
from django.test import TestCase

def test_none(): ...
def test_browser(page): ...
def test_fixture(admin_user): ...
def test_processes(project): ...

@pytest.mark.django_db
def test_marker(): ...

class Tests(TestCase):
    def test_class(self): ...
"""
COMBINATIONS = """
import pytest

@pytest.mark.combinations
@pytest.mark.parametrize("letter", "ab")
@pytest.mark.parametrize("digit", "123")
def test_it(digit, letter): ...
"""


@pytest.fixture
def run_pytest(tmp_path):
    def run(source, *options, **env):
        path = tmp_path / "test_sample.py"
        path.write_text(source)
        return subprocess.run(
            [sys.executable, "-m", "pytest", "-c", "pyproject.toml", *options, path],
            cwd=CHECKOUT,
            env={**os.environ, **env},
            capture_output=True,
            text=True,
        )

    return run


def test_a_missing_program_leaves_its_tests_out_and_says_what_to_install(run_pytest):
    result = run_pytest(NEEDS_A_MISSING_PROGRAM, CI="")

    assert result.returncode == pytest.ExitCode.OK
    assert "no-such-server was not found: install the server" in result.stdout


def test_a_missing_program_fails_the_run_in_ci(run_pytest):
    result = run_pytest(NEEDS_A_MISSING_PROGRAM, CI="true")

    assert result.returncode == pytest.ExitCode.TESTS_FAILED


def test_a_misspelt_database_is_refused_rather_than_never_run(run_pytest):
    result = run_pytest("import pytest\n@pytest.mark.databases('postgres')\ndef test_it(): ...")

    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert "not ['postgres']" in result.stderr


def test_database_tests_are_found_however_they_ask_for_the_database(run_pytest):
    result = run_pytest(WAYS_TO_A_DATABASE, "--only-database-tests", "--collect-only", "--quiet")

    found = set(re.findall(r"::test_(\w+)", result.stdout))
    assert found == {"class", "fixture", "marker", "processes"}


def test_by_default_just_enough_combinations_run_to_use_each_value(run_pytest):
    result = run_pytest(COMBINATIONS, "--collect-only", "--quiet")

    assert re.findall(r"test_it\[(.+)\]", result.stdout) == ["1-a", "2-b", "3-a"]
