"""Rows written as CSV or as a workbook: first in parts, and then as one file."""

import codecs
import csv
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from importlib.util import find_spec
from itertools import chain, islice
from tempfile import TemporaryDirectory
from typing import IO, Any, NamedTuple

from django.utils import timezone

from django_continuations import serialization
from django_continuations.exceptions import InvalidStepError, InvalidValueError
from django_continuations.sources.spreadsheet.cells import guard
from django_continuations.sources.spreadsheet.workbook import INSTALL_ADVICE, MAX_SHEET_ROWS

Row = tuple[Any, ...]

MAX_CELL_CHARACTERS = 32_767
MAX_SHEET_COLUMNS = 16_384
# Excel rounds a longer number.
MAX_DIGITS = 15

_NEVER_A_FORMULA = frozenset({type(None), bool, int, float, Decimal, date, datetime, time})
_DATE_FORMATS = {
    date: "yyyy-mm-dd",
    datetime: "yyyy-mm-dd hh:mm:ss",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}


class CsvFormat(NamedTuple):
    header: Sequence[str]
    delimiter: str = ","
    # Without the byte-order mark, Excel misreads UTF-8.
    encoding: str = "utf-8-sig"

    @staticmethod
    def freeze(values: Iterable[Any]) -> Row:
        """Return a row that is safe to open, and that later changes to its values can't reach."""
        row = tuple(values)
        for cell in row:
            if type(cell) is str:
                # What can start a formula, or hide its start, sorts outside of letters and digits.
                if "A" <= cell < "\x7f" or "0" <= cell < ":" or not cell:
                    continue
            elif type(cell) in _NEVER_A_FORMULA:
                continue
            return tuple([c if type(c) in _NEVER_A_FORMULA else guard(str(c)) for c in row])
        return row

    def encode(self, rows: Iterable[Row]) -> bytes:
        text = io.StringIO()
        csv.writer(text, delimiter=self.delimiter).writerows(rows)
        return text.getvalue().encode(errors="backslashreplace")

    def join(self, parts: Iterable[bytes], file: IO[bytes]) -> None:
        recode = codecs.getincrementalencoder(self.encoding)("backslashreplace").encode
        file.write(recode(self.encode([self.freeze(self.header)]).decode()))
        for text in codecs.iterdecode(parts, "utf-8"):
            file.write(recode(text))


class WorkbookFormat(NamedTuple):
    header: Sequence[str]

    def check(self) -> None:
        if not find_spec("xlsxwriter"):
            raise InvalidStepError(f"Writing an .xlsx file {INSTALL_ADVICE}")
        if len(self.header) > MAX_SHEET_COLUMNS:
            raise InvalidValueError(f"A workbook holds at most {MAX_SHEET_COLUMNS:,} columns.")

    @staticmethod
    def freeze(values: Iterable[Any]) -> Row:
        return tuple(map(_workbook_value, values))

    def encode(self, rows: Iterable[Row]) -> bytes:
        return f"{serialization.values.dumps(list(map(list, rows)), limited=False)}\n".encode()

    def join(self, parts: Iterable[bytes], file: IO[bytes]) -> None:
        from xlsxwriter import Workbook  # type: ignore[import-untyped]

        rows = (row for line in _lines(parts) for row in serialization.values.loads(line))
        with TemporaryDirectory() as scratch:
            options = {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
            with closing(Workbook(file, options)) as book:
                styles = {
                    kind: book.add_format({"num_format": f}) for kind, f in _DATE_FORMATS.items()
                }
                bold = book.add_format({"bold": True})
                first = list(islice(rows, 1))
                while first or not book.worksheets():
                    # Rows that don't fit go on in another sheet.
                    sheet = book.add_worksheet()
                    sheet.set_column(0, len(self.header) - 1, 20)
                    sheet.freeze_panes(1, 0)
                    for column, title in enumerate(self.header):
                        _write_cell(sheet, 0, column, title, bold)
                    for index, row in enumerate(chain(first, islice(rows, MAX_SHEET_ROWS - 2)), 1):
                        for column, value in enumerate(row):
                            _write_cell(sheet, index, column, value, styles.get(type(value)))
                    first = list(islice(rows, 1))


def _lines(parts: Iterable[bytes]) -> Iterator[str]:
    rest = b""
    for part in parts:
        *lines, rest = (rest + part).split(b"\n")
        yield from map(bytes.decode, lines)


def _workbook_value(value: Any) -> Any:
    """Return a value that a cell can hold without loss, or else its text."""
    kind = type(value)
    if value is None or kind is bool or kind is timedelta:
        return value
    if isinstance(value, float):
        if math.isfinite(value):
            return float(value)
    elif isinstance(value, int | Decimal):
        # A fraction may be rounded, but a long whole number is more likely a name than an amount.
        if Decimal(value).is_finite() and abs(value) < 10**MAX_DIGITS:
            return float(value)
    elif isinstance(value, datetime):
        if value.year > 1900:
            local = timezone.make_naive(value) if timezone.is_aware(value) else value
            return datetime.combine(local.date(), local.time())
    elif (kind is date and value.year > 1900) or (kind is time and value.tzinfo is None):
        return value
    text = str(value).encode(errors="backslashreplace").decode()
    if len(text) > MAX_CELL_CHARACTERS:
        raise InvalidValueError(
            f"A workbook's cell holds at most {MAX_CELL_CHARACTERS:,} characters, and "
            f"{text[:20]!r}... has {len(text):,}. Shorten it, or write a .csv file."
        )
    return text


def _write_cell(sheet: Any, index: int, column: int, value: Any, style: Any) -> None:
    if not isinstance(value, str):
        sheet.write(index, column, value, style)
    elif value.startswith("<r>") and value.endswith("</r>"):
        # XlsxWriter would take it for its own markup, unless it comes in pieces.
        sheet.write_rich_string(index, column, "<", "r", value[2:])
    else:
        # write() would make formulas and links of some texts.
        sheet.write_string(index, column, value, style)
