"""Reads a sheet of an .xlsx workbook by copying it to a CSV file, one line to a row.

A place in a workbook can't be found again without unpacking all that comes before it.
"""

import csv
import io
import re
import warnings
import weakref
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from inspect import getgeneratorlocals
from itertools import islice, repeat
from tempfile import TemporaryFile
from typing import IO, Any

from django.utils.duration import duration_string

from django_continuations.sources.spreadsheet.cells import NOT_CALCULATED, TYPED
from django_continuations.sources.spreadsheet.content import Content
from django_continuations.sources.spreadsheet.layout import MAX_TITLE_ROWS, Column, missing_from
from django_continuations.sources.spreadsheet.records import Place, Record, Records

MEGABYTE = 1024 * 1024
MAX_SHEET_ROWS = 1_048_576
MAX_CELLS = 20_000_000
MAX_UNPACKED_BYTES = 1024 * MEGABYTE
# The next two bound what is held in memory: the workbook's texts, and a row or the styles.
MAX_TEXT_BYTES = 128 * MEGABYTE
MAX_PIECE_BYTES = 8 * MEGABYTE

INSTALL_ADVICE = "needs the excel extra: pip install 'django-continuations[excel]'"

_LOCKED = "it is locked with a password. Save a copy that has none."
_ENCRYPTED = "EncryptedPackage".encode("utf-16-le")
_PIECE_START = re.compile(rb"<(?:\w{1,20}:)?(?:row|si)[ >]")
_BARE_FORMULA = re.compile(rb'(?<!t="str")><f[^<]*</f>(?:<v ?/>|<v></v>)?</c>')
# To keep a row on one line, its line breaks become characters that no XML text can hold.
_HIDE_BREAKS = str.maketrans("\r\n", "\x1d\x1e")
_SHOW_BREAKS = str.maketrans("\x1d\x1e", "\r\n")
# openpyxl lets through whatever a malformed part makes its code raise.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, SyntaxError),
    *(ArithmeticError, AttributeError, LookupError, TypeError, ValueError),
)
_NEVER_READ = ("xl/calcChain", "xl/comments", "xl/externalLinks/", "xl/pivotCache/")


class Sheet:
    """A sheet's copy, which lasts as long as this object. Its lines are the sheet's rows."""

    def __init__(
        self, workbook: Content, fingerprint: str, sheet: str | int | None, columns: list[Column]
    ) -> None:
        self.name = workbook.name
        self.workbook_fingerprint = fingerprint
        self.file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        try:
            # openpyxl warns of each feature that it would lose in a save.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                self.title = _copy(workbook, sheet, columns, self.file)
        except _DAMAGE as error:
            raise csv.Error(
                f"it is a damaged workbook ({error!r:.200}). Open it and save it again."
            ) from None
        self.fingerprint = Content(self.file, self.name).fingerprint()


class SheetRecords(Records):
    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        super().__init__(Content(sheet.file, sheet.name), "utf-8", ".xlsx")

    def read(self, start: Place, delimiter: str, *, strict: bool = True) -> Iterator[Record]:
        for place, fields in super().read(start, delimiter, strict=strict):
            if not "".join(fields).replace(TYPED, "").isprintable():
                fields = [field.translate(_SHOW_BREAKS) for field in fields]
            yield place, fields


def is_workbook(content: Content) -> bool:
    """Tell an .xlsx file by its content, and refuse one that is locked."""
    content.seek(0)
    head = content.read(4)
    blocks = iter(partial(content.read, MEGABYTE), b"")
    if head == b"\xd0\xcf\x11\xe0" and any(_ENCRYPTED in block for block in blocks):
        raise csv.Error(_LOCKED)
    return head == b"PK\x03\x04"


def _copy(
    content: Content, wanted: str | int | None, columns: list[Column], copy: IO[bytes]
) -> str:
    try:
        from openpyxl import load_workbook
    except ImportError:
        raise csv.Error(f"it is an .xlsx workbook, and reading one {INSTALL_ADVICE}") from None
    file = io.BufferedReader(content)
    has_bare_formulas = _inspect(zipfile.ZipFile(file))
    with ExitStack() as stack:

        def load(*, data_only: bool) -> Any:
            book = load_workbook(file, read_only=True, data_only=data_only, keep_links=False)
            return stack.enter_context(closing(book))

        sheet = _choose(load(data_only=True).worksheets, wanted, columns)
        title: str = sheet.title
        rows = stack.enter_context(closing(_rows(sheet)))
        # Among the values, a formula that was saved without one looks like an empty cell.
        formulas: Iterator[Any] = repeat(())
        if has_bare_formulas:
            formulas = stack.enter_context(closing(_rows(load(data_only=False)[title])))
        text = io.TextIOWrapper(copy, "utf-8", "replace", newline="")
        write, cells = csv.writer(text).writerow, 0
        for number, (row, sources) in enumerate(zip(rows, formulas, strict=False), 1):
            cells += len(row)
            _check_size(number, cells)
            fields = ["" if cell.value is None else _text(cell) for cell in row]
            for index, source in enumerate(sources):
                if source.data_type == "f" and not fields[index] and row[index].data_type == "n":
                    fields[index] = TYPED + NOT_CALCULATED
            write(fields)
        text.detach().flush()
    return title


def _rows(sheet: Any) -> Generator[Any]:
    sheet.reset_dimensions()  # Some programs state too few rows.
    with closing(sheet.iter_rows()) as rows:
        heights = None
        for row in rows:
            # openpyxl keeps each row's height and style, which LibreOffice states for every row.
            if heights is None:
                heights = getattr(getgeneratorlocals(rows).get("parser"), "row_dimensions", {})
            heights.clear()
            yield row


def _inspect(archive: zipfile.ZipFile) -> bool:
    """Refuse a workbook past a limit, without parsing it. Tell if a formula lacks its value."""
    parts, has_bare_formulas = archive.infolist(), False
    if any(part.flag_bits & 1 for part in parts):
        raise csv.Error(_LOCKED)
    if "xl/workbook.xml" not in archive.namelist():
        raise csv.Error(
            "it is a ZIP archive or another program's document (.ods, .numbers, .docx, .xlsb). "
            'Save or export it as "CSV UTF-8" or .xlsx.'
        )
    if sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
        raise too_large(f"{MAX_UNPACKED_BYTES // MEGABYTE:,} MB when unpacked")
    for part in parts:
        if not part.filename.endswith((".xml", ".rels")) or part.filename.startswith(_NEVER_READ):
            continue
        is_sheet = "sheets/" in part.filename
        if not is_sheet and part.file_size > MAX_TEXT_BYTES:
            raise too_large(f"{MAX_TEXT_BYTES // MEGABYTE} MB of text")
        piece = cells = rows = 0
        with archive.open(part) as data:
            for block in iter(partial(data.read, MEGABYTE), b""):
                piece = 0 if _PIECE_START.search(block) else piece + len(block)
                cells += block.count(b"<c ") + block.count(b"<c>")
                rows += block.count(b"<row ") + block.count(b"<row>")
                if piece > MAX_PIECE_BYTES or b"<!ENTITY" in block:
                    raise too_large(f"{MAX_PIECE_BYTES // MEGABYTE} MB for one row or the styles")
                _check_size(rows, cells)
                if b"</f>" in block and _BARE_FORMULA.search(block):
                    has_bare_formulas = True
    return has_bare_formulas


def _check_size(rows: int, cells: int) -> None:
    if rows > MAX_SHEET_ROWS or cells > MAX_CELLS:
        raise too_large(f"{MAX_SHEET_ROWS:,} rows or {MAX_CELLS:,} cells")


def too_large(limit: str) -> csv.Error:
    return csv.Error(f"it is past the limit of {limit}. Split it into smaller files.")


def _choose(sheets: list[Any], wanted: str | int | None, columns: list[Column]) -> Any:
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    if wanted is None and visible:
        tables = [sheet for sheet in visible if columns and _has_table(sheet, columns)]
        if len(tables) > 1:
            raise csv.Error(
                f"the sheets {[sheet.title for sheet in tables]} all have these columns, but only "
                "one can be read. Move the rows into one sheet, and hide or delete the others. "
                "(A job can name one in the sheet argument.)"
            )
        return (tables or visible)[0]
    for index, sheet in enumerate(sheets):
        is_named = isinstance(wanted, str) and sheet.title.casefold() == wanted.casefold()
        if is_named or index == wanted:
            return sheet
    raise csv.Error(f"it has no sheet {wanted!r}, only {[sheet.title for sheet in sheets]}.")


def _has_table(sheet: Any, columns: list[Column]) -> bool:
    """Tell whether a sheet starts with a header that has the columns, and a row under it."""
    with closing(_rows(sheet)) as rows:
        top = islice(rows, MAX_TITLE_ROWS + 2)
        texts = ([str(cell.value) for cell in row if cell.value is not None] for row in top)
        return any(not missing_from(row, columns)[0] for row in texts) and any(texts)


def _text(cell: Any) -> str:
    match value := cell.value:
        case str():
            text = value.replace("_x000D_", "\r").translate(_HIDE_BREAKS)
            return TYPED + text if cell.data_type == "e" else text
        case bool():
            return str(value).upper()
        case int() | float():
            # Excel shows 15 digits, which hides the noise in 0.1 + 0.2.
            text = str(value) if isinstance(value, int) else f"{Decimal(f'{value:.15g}'):f}"
            if "." in text:
                return TYPED + text
            # A format such as 00000 is how a postal code keeps its leading zeros.
            shown = cell.number_format
            return text if shown.strip("0") else text.zfill(len(shown))
        case datetime() if value.time() == time.min:
            return TYPED + value.date().isoformat()
        case date() | time():
            return TYPED + str(value)
        case timedelta():
            return duration_string(value)
    return str(value)
