"""Whether a spreadsheet's record fits its header, and how it looks in rejected.csv."""

import re
from collections.abc import Sequence

from django_continuations.sources.base import NoItem
from django_continuations.sources.spreadsheet.cells import TYPED, guard_digits, plain
from django_continuations.sources.spreadsheet.layout import Column, Layout
from django_continuations.sources.spreadsheet.notation import NUMBERS
from django_continuations.sources.spreadsheet.records import Place

# The columns that rejected.csv puts before the file's own, where a ragged row can't shift them.
_ADDED_COLUMNS = ("Rejected row", "Rejection reason")
# The title of a third names each column's notation, which a few rows may no longer show.
_NOTATIONS_TITLE = re.compile(r"Read as: (\w+ = \w+ \w+( / )?)+")


def stated_notations(layout: Layout) -> dict[str, str]:
    title = next(filter(_NOTATIONS_TITLE.fullmatch, layout.names), "")
    return dict(re.findall(r"(\w+) = (\w+ \w+)", title))


class Table:
    def __init__(
        self,
        layout: Layout,
        columns: Sequence[Column],
        is_workbook: bool,
        most_fields: int,
        notations: dict[str, str | None],
    ) -> None:
        self.layout = layout
        self._notations = notations
        self._is_workbook = is_workbook
        self._width, self._most_fields = layout.width, most_fields
        names = layout.names
        self._added = {
            index
            for index, name in enumerate(names)
            if name in _ADDED_COLUMNS or _NOTATIONS_TITLE.fullmatch(name)
        }
        self._positions = {
            plain(key): index
            for key, index in layout.positions(columns).items()
            if index not in self._added
        }
        self._takes_all = not columns
        self._unnamed = [index for index, name in enumerate(names[: self._width]) if not name]

    def refusal(self, fields: list[str]) -> NoItem | None:
        size, width = len(fields), self._width
        if self._is_workbook:
            # Its cells can't shift, and it leaves out the empty ones at a row's end.
            fields += [""] * (width - size)
        elif size < width or size > self._most_fields or "".join(fields[width:]).strip():
            return NoItem(
                f"The row has too {'few' if size < width else 'many'} cells: {size}, where the "
                f"header has {width}."
            )
        if fields == self.layout.header and width > 1:
            return NoItem("The row repeats the header.")
        if self._takes_all:
            for index in (*self._unnamed, *range(width, size)):
                if fields[index].strip():
                    return NoItem(f"Column {index + 1} has a value, but no name in the header.")
        return None

    def texts(self, fields: list[str]) -> dict[str, str]:
        return {key: plain(fields[index]) for key, index in self._positions.items()}

    def rejected_header(self) -> list[str]:
        return [*_ADDED_COLUMNS, *self._notations_title(), *self._own(self.layout.header)]

    def rejected_row(self, place: Place, fields: list[str], reason: str) -> list[str]:
        fields = list(fields)
        if self._is_workbook:
            # As CSV, the row must not be ragged, and its numbers are text like their neighbours.
            fields = [*fields, *[""] * len(self.layout.header)][: len(self.layout.header)]
            for key, index in self._positions.items():
                if self._notations.get(key) == NUMBERS.names[1] and TYPED in fields[index]:
                    fields[index] = fields[index].replace(".", ",")
        cells = map(guard_digits, self._own(fields))
        return [str(place[0]), reason, *("" for _ in self._notations_title()), *cells]

    def _notations_title(self) -> list[str]:
        known = [f"{key} = {notation}" for key, notation in self._notations.items() if notation]
        return [f"Read as: {' / '.join(known)}"] if known else []

    def _own(self, fields: list[str]) -> list[str]:
        return [plain(field) for index, field in enumerate(fields) if index not in self._added]
