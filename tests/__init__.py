"""The tests, the fault run and the benchmarks.

They start hundreds of Python processes. Container images often come without bytecode and forbid
writing any, so that each process would compile all that it imports. Here they share one cache.
"""

import os
import sys
from pathlib import Path

sys.dont_write_bytecode = False
sys.pycache_prefix = str(Path(__file__).resolve().parents[1] / ".pycache")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["PYTHONPYCACHEPREFIX"] = sys.pycache_prefix
