"""A virtual environment for each contender, all on one Python and one Django."""

import os
import subprocess
import sys
import tomllib
from contextlib import suppress
from functools import cache

from tests.support.programs import MissingProgram
from tests.support.project import CHECKOUT

VENVS = CHECKOUT / ".venvs"
SHARED = ["django~=6.1.0", "psycopg[binary]~=3.3.0"]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
REQUIREMENTS = {
    "continuations": PROJECT["dependencies"],
    "maintenance_tasks": ["django-maintenance-tasks==0.2.1", "django-tasks-db==0.13.0"],
    "dbos": ["dbos==3.9.0"],
}


@cache
def python(stack):
    """Return a stack's interpreter. Its environment is made again when its requirements change."""
    if stack == "plain":
        return python("continuations")
    directory = VENVS / f"bench-{stack}"
    program, stamp = directory / "bin" / "python", directory / "installed"
    wanted = [*SHARED, *REQUIREMENTS[stack]]
    if not stamp.exists() or stamp.read_text().splitlines() != wanted:
        print(f"Installing {', '.join(wanted)}", file=sys.stderr)
        subprocess.run([_base_python(), "-m", "venv", "--clear", directory], check=True)
        subprocess.run([program, "-m", "pip", "install", "--quiet", *wanted], check=True)
        stamp.write_text("\n".join(wanted))
    return program


def describe():
    code = "import django, platform; print(platform.python_version(), django.__version__)"
    release, django = _output([python("plain"), "-c", code]).split()
    peers = ", ".join(REQUIREMENTS["maintenance_tasks"] + REQUIREMENTS["dbos"]).replace("==", " ")
    return f"All on Python {release} and Django {django}, with {peers}."


@cache
def _base_python():
    ask = ["-c", "import sys; print(sys.executable)"]
    for command in (["python3.12"], ["uv", "run", "--no-project", "--python=3.12", "python"]):
        with suppress(FileNotFoundError, subprocess.CalledProcessError):
            return _output([*command, *ask])
    prefix = VENVS / "bench-python"
    with suppress(FileNotFoundError):
        channel = ["--override-channels", "--channel=conda-forge"]
        _output(["micromamba", "create", "--yes", f"--prefix={prefix}", *channel, "python=3.12"])
        return prefix / "bin" / "python"
    raise MissingProgram("The peers need Python 3.12: install it, or uv, or micromamba.")


def _output(command):
    # pyenv's python3.12 runs only when that version is asked for.
    env = {**os.environ, "PYENV_VERSION": "3.12"}
    return subprocess.check_output(command, env=env, text=True).strip()
