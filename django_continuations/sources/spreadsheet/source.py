"""``Spreadsheet``: a CSV file or a workbook, whose bad rows are set aside."""

import csv
from collections import Counter, OrderedDict
from collections.abc import Iterable
from typing import Any

from django_continuations.exceptions import InvalidSourceError
from django_continuations.sources.base import NoItem, RejectedRows
from django_continuations.sources.spreadsheet import workbook
from django_continuations.sources.spreadsheet.cells import TYPED, trimmed
from django_continuations.sources.spreadsheet.content import Content, PathOrFile
from django_continuations.sources.spreadsheet.csv import Reader, RowFile
from django_continuations.sources.spreadsheet.form import FormClass, RowForm
from django_continuations.sources.spreadsheet.layout import DELIMITERS, Layout, find_layout
from django_continuations.sources.spreadsheet.notation import NUMBERS, NotationVotes
from django_continuations.sources.spreadsheet.records import Place, Records
from django_continuations.sources.spreadsheet.table import Table, stated_notations

MAX_ROWS = 5_000_000
# The latest rows are kept, so that rejecting one seldom means opening the file again.
_RECENT_ROWS = 2000
_RECENT_BYTES = 4 * 1024 * 1024


class Spreadsheet(RowFile[dict[str, Any]]):
    """The rows of a CSV file or an .xlsx workbook, as dicts.

    With ``form``, columns are found by its fields' names or labels, and each item is its
    ``cleaned_data``. A row that is ragged, or that the form refuses, is skipped and recorded.
    ``sheet`` is a name or an index from 0. The other arguments are as for ``Csv``.
    """

    offers_rejected_rows = True

    def __init__(
        self,
        file: PathOrFile,
        *,
        form: FormClass | None = None,
        columns: Iterable[str] | None = None,
        sheet: str | int | None = None,
        encoding: str = "utf-8-sig",
        delimiter: str | None = None,
    ) -> None:
        super().__init__(file, columns=columns, encoding=encoding, delimiter=delimiter)
        if form is not None and not callable(form):
            raise InvalidSourceError(f"form= takes a form's class, not a {type(form).__name__}.")
        self.sheet = sheet
        self._form = RowForm(form) if form else None
        if self._form:
            self._wanted += self._form.columns()
        self._undecided = self._form.undecided_notations() if self._form else {}
        # None for a CSV file.
        self._sheet: workbook.Sheet | None = None
        self._table: Table | None = None
        self._recent: OrderedDict[Place, list[str]] = OrderedDict()

    def rejected_rows(self, first: Place, last: Place, reason: str) -> RejectedRows:
        assert self._table is not None
        table, rows = self._table, []
        if first == last and (fields := self._recent.get(first)):
            rows.append(table.rejected_row(first, fields, reason))
        else:
            with self._open() as records:
                for place, fields in records.read(first, table.layout.delimiter):
                    rows.append(table.rejected_row(place, fields, reason))
                    if place >= last:
                        break
        # So that this source, with these arguments, can read the corrected file.
        found = table.layout.delimiter[0]
        delimiter = self.delimiter or (found if found in DELIMITERS else ",")
        return RejectedRows(table.rejected_header(), rows, delimiter, self.encoding)

    def _records(self, content: Content) -> Records:
        if not workbook.is_workbook(content):
            self._sheet = None
            return Records(content, self.encoding, '"CSV UTF-8" or .xlsx')
        fingerprint = self._fingerprint(content)
        if self._sheet is None or self._sheet.workbook_fingerprint != fingerprint:
            self._sheet = workbook.Sheet(content, fingerprint, self.sheet, self._wanted)
        return workbook.SheetRecords(self._sheet)

    def _layout(self, records: Records) -> Layout:
        if not self._sheet:
            return super()._layout(records)
        try:
            return find_layout(records, self._wanted, ",")
        except csv.Error as error:
            raise csv.Error(f"{error} Only the sheet {self._sheet.title!r} is read.") from None

    def _identity(self, records: Records, layout: Layout) -> tuple[Any, ...]:
        if not (sheet := self._sheet):
            return super()._identity(records, layout)
        header = (layout.delimiter, layout.place[0])
        return sheet.workbook_fingerprint, *header, sheet.title, sheet.fingerprint

    def _survey(self, records: Records, layout: Layout) -> tuple[int, int, dict[str, Any]]:
        layout.refuse_misspelt(self._wanted)
        total, last_line, findings = self._examine(records, layout)
        read, reason = self._reader(records, layout, findings), "it has only a header."
        for count, (place, fields) in enumerate(layout.body(records)):
            item = read(place, fields)
            if not isinstance(item, NoItem):
                return total, last_line, findings
            if not count:
                reason = f"all {total:,} were refused. Line {place[0]}: {item.rejection}"
        raise csv.Error(f"it has no valid row: {reason}")

    def _examine(self, records: Records, layout: Layout) -> tuple[int, int, dict[str, Any]]:
        """Count the records, and learn their usual length and each column's notation."""
        positions, width = layout.positions(self._wanted), layout.width
        votes = {
            name: (index, NotationVotes(layout.names[index], self._undecided[name]))
            for name, index in positions.items()
            if name in self._undecided
        }
        sizes: Counter[int] = Counter()
        total = cells = line = 0
        for (line, _), fields in layout.body(records):
            total, cells = total + 1, cells + len(fields)
            if total > MAX_ROWS or cells > workbook.MAX_CELLS:
                raise workbook.too_large(f"{MAX_ROWS:,} rows or {workbook.MAX_CELLS:,} cells")
            if self._sheet:
                fields += [""] * (width - len(fields))
            elif len(fields) < width or "".join(fields[width:]).strip():
                continue
            sizes[len(fields)] += 1
            for index, column in votes.values():
                if not fields[index].startswith(TYPED):
                    column.add(line, trimmed(fields[index]))
        stated = stated_notations(layout)
        notations = {name: each.decide(stated.get(name)) for name, (_, each) in votes.items()}
        for name in notations:
            if self._sheet and self._undecided[name] is NUMBERS:
                notations[name] = notations[name] or NUMBERS.names[0]
        # Spare empty fields are padding if most records have them. In only a few, they may as
        # well come from an unquoted delimiter that has shifted the values.
        usual = min(sizes, key=lambda size: (-sizes[size], size), default=0)
        return total, line, {"fields": max(usual, len(layout.header)), "notations": notations}

    def _reader(self, records: Records, layout: Layout, *findings: Any) -> Reader[Any]:
        positions = layout.positions(self._wanted)
        undecided = self._undecided.keys() & positions
        # A deploy may have given the form another field, or put this source in a Csv's place.
        if not findings or not undecided <= findings[0]["notations"].keys():
            findings = self._examine(records, layout)[2:]
        found = findings[0]
        notations = found["notations"] | (self._form.localized_notations() if self._form else {})
        table = Table(layout, self._wanted, bool(self._sheet), found["fields"], notations)
        self._table = table
        recent = self._recent = OrderedDict()
        clean = self._form and self._form.cleaner(layout.header, positions, notations)

        def read(place: Place, fields: list[str]) -> dict[str, Any] | NoItem:
            recent[place] = fields
            while len(recent) > _RECENT_ROWS or next(iter(recent))[1] < place[1] - _RECENT_BYTES:
                recent.popitem(last=False)
            return table.refusal(fields) or (clean or table.texts)(fields)

        return read
