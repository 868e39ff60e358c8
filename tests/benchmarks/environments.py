"""A virtual environment for each contender, all on one Python and one Django."""

import subprocess
import sys
import tomllib
from functools import cache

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
        subprocess.run([sys.executable, "-m", "venv", "--clear", directory], check=True)
        subprocess.run([program, "-m", "pip", "install", "--quiet", *wanted], check=True)
        stamp.write_text("\n".join(wanted))
    return program


def describe():
    code = "import django, platform; print(platform.python_version(), django.__version__)"
    release, django = subprocess.check_output([python("plain"), "-c", code], text=True).split()
    peers = ", ".join(REQUIREMENTS["maintenance_tasks"] + REQUIREMENTS["dbos"]).replace("==", " ")
    return f"All on Python {release} and Django {django}, with {peers}."
