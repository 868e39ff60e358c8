"""Finding the programs that the tests start."""

import os
import shutil
from pathlib import Path


class MissingProgram(Exception):
    """A server or browser isn't installed. The message says what to install."""


def find_program(*names, install):
    """Return the path of the first of `names` that is installed."""
    # Debian keeps servers off an ordinary user's PATH.
    postgresql = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", *map(str, postgresql)])
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    raise MissingProgram(f"{names[0]} was not found: install {install}")
