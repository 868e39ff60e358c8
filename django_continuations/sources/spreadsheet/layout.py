"""Finds a CSV file's delimiter and header, and checks its records against them."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import dropwhile, islice
from typing import NamedTuple

from django_continuations.sources.spreadsheet.records import Place, Record, Records

DELIMITERS = ",;\t"
MAX_TITLE_ROWS = 1000
_SAMPLE_RECORDS = 50

# Excel's hint, which a spreadsheet that saves the file again may quote or pad.
_SEP_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\s]*', re.IGNORECASE)
_PUNCTUATION = re.compile(r"[-_:*\u200b\ufeff]|\.(?!\d)")
_REMARK = re.compile(r"[(\[].*")
_TITLE_ADVICE = "If there are title rows above the header, pass columns=[...] to find it."


class Column(NamedTuple):
    """A column to look for, under the first of some names from ``fold`` or ``fold_loosely``."""

    key: str
    names: tuple[str, ...]
    is_required: bool = True


class Layout(NamedTuple):
    """How a file's records are laid out."""

    delimiter: str
    place: Place
    header: list[str]

    @property
    def names(self) -> list[str]:
        return [field.strip() for field in self.header]

    @property
    def width(self) -> int:
        """How many fields the header has, up to its last name."""
        return max((index for index, name in enumerate(self.names, 1) if name), default=0)

    def body(self, records: Records, after: Place | None = None) -> Iterator[Record]:
        """Yield the records that follow the header, or the record at ``after``."""
        return islice(records.read(after or self.place, self.delimiter), 1, None)

    def positions(self, columns: Sequence[Column]) -> dict[str, int]:
        """Map each key of a row to the index of its field. With no columns, each name is a key."""
        spellings = _spellings(self.header) if columns else list(enumerate(self.names))
        counts = Counter(name for _, name in spellings)
        indexes = {name: index for index, name in spellings}
        positions = {}
        for column in columns or [Column(name, (name,)) for name in self.names if name]:
            name = next((name for name in column.names if name in indexes), None)
            if name is None:
                continue
            if counts[name] > 1:
                raise csv.Error(
                    f"the header on line {self.place[0]} has the duplicate column {column.key!r}. "
                    "Rename one of them, or pass columns=[...] without it."
                )
            positions[column.key] = indexes[name]
        return positions

    def refuse_misspelt(self, columns: Sequence[Column]) -> None:
        """Refuse a title that resembles an absent column's, whose values would read as empty."""
        positions = self.positions(columns)
        unused = {
            _bare(_REMARK.sub("", title)): title
            for index, title in enumerate(self.names)
            if index not in positions.values()
        }
        for column in (column for column in columns if column.key not in positions):
            for name in column.names:
                if close := get_close_matches(_bare(name), unused, 1, 0.8):
                    raise csv.Error(
                        f"the header on line {self.place[0]} has {unused[close[0]]!r}, but no "
                        f"column {column.key!r}. If they are the same, rename it. If not, remove "
                        f"it, or add the column {column.key!r}."
                    )

    def check(self, records: Iterator[Record], columns: Sequence[Column]) -> tuple[int, int]:
        """Refuse any record that doesn't fit. Return the count, and the last record's line."""
        self.positions(columns)
        least, most = self.width, len(self.header)
        unnamed = [] if columns else [index for index, name in enumerate(self.names) if not name]
        advice = "" if columns else f" {_TITLE_ADVICE}"
        first_lines: dict[int, int] = {}
        total, line = 0, self.place[0]

        def misfit(line: int, size: int) -> csv.Error:
            return csv.Error(
                f"the record on line {line} has too {'few' if size < least else 'many'} fields: "
                f"{size}, where the header on line {self.place[0]} has {most}. A value that holds "
                f"the delimiter {self.delimiter!r} or a line break must be in quotes. If that is "
                f"not the file's delimiter, pass the delimiter argument.{advice}"
            )

        for (line, _), fields in records:
            total += 1
            size = len(fields)
            if size < least or (size > most and "".join(fields[most:]).strip()):
                raise misfit(line, size)
            if size not in first_lines:
                first_lines[size] = line
                # Spare empty fields are padding if every record has them. In only some, they
                # may as well come from an unquoted delimiter that has shifted the values.
                if len(first_lines) > 1 and (widest := max(first_lines)) > most:
                    raise misfit(first_lines[widest], widest)
            for index in unnamed:
                if index >= size:
                    break
                if fields[index].strip():
                    raise csv.Error(
                        f"the record on line {line} has a value in column {index + 1}, which has "
                        f"no name in the header on line {self.place[0]}. Name the column, or pass "
                        "columns=[...], which leaves out other columns and any title rows."
                    )
        return total, line


def fold(name: str) -> str:
    """Reduce a column's name to what counts when it is looked for."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split()).strip('"')


def fold_loosely(name: str) -> str:
    """Also drop its punctuation. The space keeps it from equalling any result of ``fold``."""
    return f" {_bare(name)}"


def _bare(name: str) -> str:
    return _PUNCTUATION.sub("", fold(name))


def _spellings(header: list[str]) -> list[tuple[int, str]]:
    return [(i, spell(title)) for i, title in enumerate(header) for spell in (fold, fold_loosely)]


def missing_from(header: list[str], columns: Sequence[Column]) -> tuple[list[str], int]:
    """Return the columns for lack of which this is no header, and how many are absent in all."""
    names = {name for _, name in _spellings(header)}
    absent = [column for column in columns if names.isdisjoint(column.names)]
    missing = [column.key for column in absent if column.is_required]
    if len(absent) == len(columns):
        missing = missing or [column.key for column in absent]
    return missing, len(absent)


def find_layout(records: Records, columns: Sequence[Column], delimiter: str | None) -> Layout:
    line, start = records.first_line()
    if hint := _SEP_LINE.fullmatch(line):
        delimiter = delimiter or hint[1]
    else:
        start = records.top
    delimiters = delimiter or DELIMITERS
    if columns:
        layouts = _headers_naming(columns, records, start, delimiters)
    else:
        layouts = _first_records(records, start, delimiters)
    if not layouts:
        next(records.read(start, delimiters[0]), None)  # Names the fault, if there is one.
        raise csv.Error("it is empty, without even a header.")
    layout = _choose(layouts, records, columns)
    first, *others = layout.header
    if others and not first.startswith(" ") and all(field.startswith(" ") for field in others):
        # Typed as "id, name": the space belongs to the delimiter.
        return next(_candidates(records, layout.place, f"{layout.delimiter} "), layout)
    return layout


def _candidates(records: Records, start: Place, delimiter: str) -> Iterator[Layout]:
    # Title rows are free text, and this may be the wrong delimiter: faults are named later.
    with suppress(csv.Error):
        rows = records.read(start, delimiter, strict=False)
        for place, fields in islice(rows, MAX_TITLE_ROWS + 1):
            yield Layout(delimiter, place, fields)


def _first_records(records: Records, start: Place, delimiters: str) -> list[Layout]:
    firsts = (next(_candidates(records, start, each), None) for each in delimiters)
    # Under another delimiter than its own, an empty row such as ";;" looks like a header.
    return [first for first in firsts if first and "".join(first.header).strip(DELIMITERS + '" ')]


def _headers_naming(
    columns: Sequence[Column], records: Records, start: Place, delimiters: str
) -> list[Layout]:
    """Return, for each delimiter that has one, the first header with the required columns."""
    matches = []
    for delimiter in delimiters:
        best = None
        for layout in _candidates(records, start, delimiter):
            missing, absent = missing_from(layout.header, columns)
            rank = (len(missing), absent, -layout.width if missing else 0)
            if best is None or rank < best[0]:
                best = rank, missing, layout
            # One name alone may be a title. Passing a real header would drop the rows under it.
            if not absent or (not missing and len(columns) - absent > 1):
                break
        matches += [best] if best else []
    if not matches:
        return []
    best_rank, missing, nearest = min(matches, key=lambda match: match[0])
    if not missing:
        return [layout for rank, _, layout in matches if rank == best_rank]
    advice = " If the delimiter is not a comma, semicolon or tab, pass the delimiter argument."
    raise csv.Error(
        f"no header has all the columns. The nearest, on line {nearest.place[0]}, is missing "
        f"{missing}; it reads {nearest.delimiter.join(nearest.header)[:200]!r}."
        f"{advice if len(delimiters) > 1 and nearest.width == 1 else ''}"
    )


def _choose(layouts: list[Layout], records: Records, columns: Sequence[Column]) -> Layout:
    """Pick the delimiter under which the first records fit their header best."""
    if len(layouts) == 1:
        return layouts[0]
    samples = [(layout, _sample_sizes(layout, records)) for layout in layouts]
    fits = [(_fit(layout, sizes), layout) for layout, sizes in samples if len(layout.header) > 1]
    if fits:
        most = max(fit for fit, _ in fits)
        best, *rivals = (layout for fit, layout in fits if fit == most)
        if rivals and any(sizes for _, sizes in samples):
            raise csv.Error(
                f"the header on line {best.place[0]} and its records can be split by either "
                f"{best.delimiter!r} or {rivals[0].delimiter!r}. Pass the delimiter argument."
            )
        return best
    for layout, sizes in samples:
        table = list(dropwhile(lambda size: size == 1, sizes))
        if not columns and len(table) > 1 and len(set(table)) == 1:
            raise csv.Error(
                f"line {layout.place[0]} has one field, but the records below it have {table[0]} "
                f"when split by {layout.delimiter!r}. {_TITLE_ADVICE} If the file has one column, "
                f"pass a delimiter that its values don't hold, such as "
                f"delimiter={DELIMITERS.replace(layout.delimiter, '')[0]!r}."
            )
    return layouts[0]


def _fit(layout: Layout, sizes: list[int]) -> tuple[int, int]:
    """Count the records that fit, then the columns: a comma before a space is likely prose."""
    fitting = range(layout.width, len(layout.header) + 1)
    return sum(size in fitting for size in sizes), sum(field[:1] != " " for field in layout.header)


def _sample_sizes(layout: Layout, records: Records) -> list[int]:
    """Count the fields of the header and of the first records, up to the first fault."""
    sizes = []
    with suppress(csv.Error):
        for _, fields in islice(records.read(layout.place, layout.delimiter), _SAMPLE_RECORDS):
            sizes.append(len(fields))
    return sizes
