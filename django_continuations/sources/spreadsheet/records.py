"""A CSV file's records, each with the place from which it can be read again.

Faults are raised as ``csv.Error`` or ``UnicodeError``, worded to follow the file's name.
"""

import codecs
import csv
import io
from collections.abc import Iterator
from functools import partial

from django_continuations.sources.spreadsheet.content import BLOCK_BYTES, Content

MAX_RECORD_CHARACTERS = 1024 * 1024

# Where a record starts: its line, counted from 1, and its offset in bytes.
Place = tuple[int, int]
Record = tuple[Place, list[str]]

_SIGNATURES = {
    b"PK\x03\x04": "a workbook (.xlsx, .ods, .numbers) or a ZIP archive",
    b"\xd0\xcf\x11\xe0": "an old Excel workbook (.xls)",
    b"\x1f\x8b": "a gzip archive",
    b"%PDF-": "a PDF document",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
}

# Text is decoded a block ahead of the line being read. A bad byte becomes a lone surrogate, which
# fails when its own line is measured.
_MARK_BAD_BYTES = "django_continuations.mark"
codecs.register_error(_MARK_BAD_BYTES, lambda error: ("\udc80", error.end))


class Records:
    """Reads records from any place in a file, one walk at a time."""

    def __init__(self, content: Content, encoding: str, formats: str) -> None:
        """``formats`` are those in which to save a file that can't be read."""
        self.content = content
        self._encoding = encoding
        self._formats = formats
        content.seek(0)
        head = content.read(8) or b""
        for signature, kind in _SIGNATURES.items():
            if head.startswith(signature):
                raise UnicodeError(f"it is {kind}, not CSV text. Save or export it as {formats}.")
        self._codec = self._codec_without_mark(head)
        mark = "\ufeff".encode(self._codec, "ignore")
        self.top: Place = (1, len(mark) if head.startswith(mark) else 0)

    def read(self, start: Place, delimiter: str, *, strict: bool = True) -> Iterator[Record]:
        """Yield the records from ``start`` on, leaving out those that hold no text.

        A ``delimiter`` such as ``", "`` takes in the spaces that follow it.
        """
        first_line, offset = place = start
        codec = self._codec
        room = MAX_RECORD_CHARACTERS

        def measured_lines() -> Iterator[str]:
            nonlocal offset, room
            for line in self._lines(offset):
                if "\0" in line:
                    raise self._not_text(first_line + reader.line_num, "holds a NUL byte")
                try:
                    offset += len(line.encode(codec))
                except UnicodeError:
                    raise self._not_text(first_line + reader.line_num) from None
                room -= len(line)
                if room < 0:
                    raise csv.Error("record limit")
                yield line
            if offset != self.content.tell():
                raise UnicodeError(
                    f"a place in {self._encoding} text can't be found again. Save it as UTF-8."
                )

        reader = csv.reader(
            measured_lines(),
            delimiter=delimiter[0],
            skipinitialspace=len(delimiter) > 1,
            strict=strict,
        )
        try:
            for fields in reader:
                if (fields and fields[0].strip()) or "".join(fields).strip():
                    yield place, fields
                place = (first_line + reader.line_num, offset)
                room = MAX_RECORD_CHARACTERS
        except csv.Error as error:
            raise csv.Error(f"the record on line {place[0]} {_explain(error)}") from None

    def first_line(self) -> tuple[str, Place]:
        """Return the first line as it is written, and the place that follows it."""
        line = next(self._lines(self.top[1]), "")
        return line, (2, self.top[1] + len(line.encode(self._codec, "replace")))

    def _lines(self, offset: int) -> Iterator[str]:
        self.content.seek(offset)
        buffer = io.BufferedReader(self.content, BLOCK_BYTES)
        text = io.TextIOWrapper(buffer, self._codec, _MARK_BAD_BYTES, newline="")
        return iter(partial(text.readline, MAX_RECORD_CHARACTERS + 1), "")

    def _codec_without_mark(self, head: bytes) -> str:
        """Name the codec that reads the middle of the file, where there is no byte-order mark."""
        codec = codecs.lookup(self._encoding).name.removesuffix("-sig")
        if codec in ("utf-16", "utf-32"):
            for ordered in (f"{codec}-le", f"{codec}-be"):
                if head.startswith("\ufeff".encode(ordered)):
                    return ordered
            raise self._not_text(1, f"lacks the byte-order mark of {codec}")
        if codec != "utf-8" and head.startswith(codecs.BOM_UTF8):
            raise self._not_text(1, "starts with the byte-order mark of UTF-8")
        return codec

    def _not_text(self, line: int, fault: str = "has an unreadable character") -> UnicodeError:
        return UnicodeError(
            f"line {line} {fault}, so this is not {self._encoding} text. Open it in a spreadsheet "
            f"program, and save it as {self._formats}. (A job can name another encoding in the "
            'encoding argument: "cp1252" for Excel\'s plain "CSV" in Western Europe and the '
            'Americas, "utf-16" for its "Unicode Text".)'
        )


def _explain(error: csv.Error) -> str:
    message = str(error)
    if "record limit" in message:
        return f"is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters."
    if "field limit" in message:
        return (
            f"has a field longer than the limit of {csv.field_size_limit():,} characters, or a "
            "quote that is never closed."
        )
    if "end of data" in message:
        return "opens a quote that is never closed."
    return (
        "has a quote that is never closed, or text after a closing quote. Inside a quoted field, "
        'a quote is written twice ("").'
    )
