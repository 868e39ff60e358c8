"""Text for a terminal, in which nothing that a job stored can act as a control code."""

import logging
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum
from types import SimpleNamespace
from typing import Any

from django.core.management.base import CommandError, OutputWrapper
from tqdm import tqdm

logger = logging.getLogger("django_continuations")


class Exit(IntEnum):
    FAILED = 1
    USAGE = 2
    PAUSED = 3
    CANCELLED = 4
    # As a shell reports Ctrl-C.
    INTERRUPTED = 130


def stop(message: object, status: Exit = Exit.FAILED) -> CommandError:
    return CommandError(lines(str(message)), returncode=status.value)


def line(value: object) -> str:
    """Return one line, with control characters spelt out."""
    return "".join(
        char if char.isprintable() or unicodedata.category(char) == "Zs" else ascii(char)[1:-1]
        for char in str(value)
    )


def lines(text: str) -> str:
    return "\n".join(map(line, text.split("\n")))


def tallies(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name}: {count:,}" for name, count in counts.items())


def table(rows: Iterable[Sequence[object]], indent: str = "") -> str:
    cells = [["" if cell is None else line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = (indent + "  ".join(map(str.ljust, row, widths, strict=True)) for row in cells)
    return "\n".join(map(str.rstrip, lines))


class Terminal:
    def __init__(self, stdout: OutputWrapper, stderr: OutputWrapper, verbosity: int) -> None:
        self.stdout = stdout
        self.stderr = stderr
        # Django's wrapper ends each write with a newline, which would break a bar.
        self.error_stream: Any = stderr._out
        self.is_quiet = verbosity == 0

    def say(self, text: str) -> None:
        """Report what was done, unless asked to be quiet."""
        if not self.is_quiet:
            self.stdout.write(lines(text))

    def note(self, text: str) -> None:
        """Write beside the output, and above any progress bar."""
        with tqdm.external_write_mode(self.error_stream):
            self.stderr.write(lines(text), str)

    @contextmanager
    def showing_warnings(self) -> Iterator[None]:
        """Stand in for Python's handler of last resort, which would print errors as they are."""
        stream: Any = SimpleNamespace(write=self.note)
        handler = logging.StreamHandler(stream)
        handler.setLevel(logging.WARNING)
        if not logger.hasHandlers():
            logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)


def invocation(*words: object) -> str:
    """Return a command line for the reader to type next."""
    program = sys.argv[0] if sys.argv[0].endswith("manage.py") else "manage.py"
    return " ".join(["python", program, "continuations", *map(str, words)])
