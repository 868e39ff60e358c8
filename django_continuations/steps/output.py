"""``step.output()``: what an item writes is one of its records, and is saved with its position."""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import IO, TYPE_CHECKING, Any

from django_continuations.exceptions import InvalidStepError, InvalidValueError
from django_continuations.files import MAX_NAME_BYTES
from django_continuations.sources.base import Key, RejectedRows, Source
from django_continuations.sources.spreadsheet.writing import CsvFormat, WorkbookFormat

if TYPE_CHECKING:
    from django_continuations.steps.step import Step

# How many of the step's loops have begun and, where items finish out of turn, the item's index.
Rank = tuple[int, int]

_PLAIN_ROWS = (list, tuple)


class BytesFormat:
    header: Sequence[str] = ()

    def encode(self, pieces: Iterable[bytes]) -> bytes:
        return b"".join(pieces)

    def join(self, parts: Iterable[bytes], file: IO[bytes]) -> None:
        file.writelines(parts)


def format_for(name: str, columns: list[Any] | None) -> BytesFormat | CsvFormat | WorkbookFormat:
    """``columns`` is as it is stored: the header and, for CSV, any delimiter and encoding."""
    if columns is None:
        return BytesFormat()
    return WorkbookFormat(*columns) if name.lower().endswith(".xlsx") else CsvFormat(*columns)


class Target:
    """A file that is written to. The file of rejected rows has an empty name until it is joined."""

    def __init__(self, name: str, columns: list[Any] | None, identity: str) -> None:
        self.name, self.columns = name, columns
        self.digest = sha256(identity.encode(errors="replace")).hexdigest()[:32]
        self.format = format_for(name, columns)
        self.titles = columns and columns[0]
        self.width = len(self.format.header)
        self.freeze: Any = getattr(self.format, "freeze", self._refuse_row)

    def misfit(self, size: int) -> InvalidValueError:
        return InvalidValueError(
            f"{self.name} has {self.width} columns, but a row has {size} values."
        )

    def _refuse_row(self, row: object) -> None:
        raise InvalidStepError(f"writerow() needs step.output({self.name!r}, columns=).")


class Written(tuple[Target, Rank, Sequence[Any]]):
    """The record of some rows or bytes. There may be millions, and a NamedTuple costs double."""

    __slots__ = ()


class Output:
    """A file that the job builds, as ``step.output()`` returns it."""

    __slots__ = ("_step", "_target")

    def __init__(self, target: Target, step: Step) -> None:
        self._target, self._step = target, step

    def write(self, data: str | bytes) -> None:
        """Add bytes, or text as UTF-8."""
        target, step = self._target, self._step
        if target.width:
            raise InvalidStepError(f"{target.name} has columns, so it takes writerow().")
        data = data.encode() if isinstance(data, str) else bytes(memoryview(data))
        step._add(Written((target, step._rank(), (data,))))

    def writerow(self, row: Iterable[object]) -> None:
        """Add a list of values, or a dict of them by their columns' titles."""
        target, step = self._target, self._step
        frozen = target.freeze(row if type(row) in _PLAIN_ROWS else self._values(row))
        if len(frozen) != target.width:
            raise target.misfit(len(frozen))
        step._add(Written((target, step._rank(), (frozen,))))

    def writerows(self, rows: Iterable[Iterable[object]]) -> None:
        target, step, freeze = self._target, self._step, self._target.freeze
        frozen = [freeze(row if type(row) in _PLAIN_ROWS else self._values(row)) for row in rows]
        if sizes := set(map(len, frozen)) - {target.width}:
            raise target.misfit(min(sizes))
        step._add(Written((target, step._rank(), frozen)))

    def _values(self, row: Iterable[object]) -> Iterable[object]:
        target = self._target
        if isinstance(row, str | bytes):
            raise TypeError(f"A row is a list of values, not {type(row).__name__}.")
        if not isinstance(row, Mapping):
            return row
        if target.width and len(row) != target.width:
            raise target.misfit(len(row))
        return [row[title] for title in target.format.header]


def open_target(step: Step, name: str, columns: Iterable[object] | None) -> Target:
    """Check the arguments of ``step.output()``, and make the file exist even if it gets no row."""
    is_plain = isinstance(name, str) and name.isprintable() and name.strip(". ")
    if not is_plain or "/" in name or "\\" in name or len(name.encode()) > MAX_NAME_BYTES:
        raise InvalidValueError(
            f"{name!r:.100} can't name an output. Use up to {MAX_NAME_BYTES} bytes of printable "
            "text, with no slash."
        )
    titles = None if columns is None else list(map(str, columns))
    if known := step._run.outputs.get(name):
        if titles not in (None, known.titles):
            raise InvalidValueError(f"{name} was begun with other columns: {known.titles}.")
        return known
    is_table = titles and not isinstance(columns, str) and name.lower().endswith((".csv", ".xlsx"))
    if titles is not None and not is_table:
        raise InvalidValueError(
            f"columns= takes a list of titles, for a .csv or .xlsx file, not {columns!r:.100} for "
            f"{name!r}."
        )
    target = Target(name, titles and [titles], name)
    if isinstance(target.format, WorkbookFormat):
        target.format.check()
    step._add(Written((target, step._rank(), ())))
    return step._run.outputs.setdefault(name, target)


def rejected(step: str, rank: Rank, source: Source[Any], key: Key, reason: str) -> list[Written]:
    """Return the record for rejected.csv of a skipped item, if its source offers one."""
    if not source.offers_rejected_rows:
        return []
    return [_rejection(step, rank, source.rejected_rows(key, key, reason))]


def reject_item_in_hand(step: Step, reason: str, item: Any) -> None:
    """Add to rejected.csv a loop's row, or those of its batch that ``item`` may stand for."""
    loop = step._run.loops.innermost
    if not (loop.source and loop.source.offers_rejected_rows):
        return
    if loop.method == "batches":
        first, _ = next(loop.source.items(loop.plan, loop.started_after))
        found = loop.source.rejected_rows(first, loop.key, reason)
        pairs = list(zip(found.rows, loop.item, strict=False))
        rows = [row for row, each in pairs if each is item] or [
            row for row, each in pairs if item is not None and item in each.values()
        ]
    else:
        found, rows = loop.source.rejected_rows(loop.key, loop.key, reason), []
    earlier = (each[2] for each in loop.records if type(each) is Written and not each[0].name)
    numbers = {row[0] for each in earlier for row in each}
    rows = [row for row in rows or found.rows if row[0] not in numbers]
    step._add(_rejection(step.name, step._rank(), found._replace(rows=rows)))


def _rejection(step: str, rank: Rank, found: RejectedRows) -> Written:
    # Each step has its own file, and one for each header if it reads several spreadsheets.
    target = Target("", [found.header, found.delimiter, found.encoding], f"/{step}/{found.header}")
    return Written((target, rank, found.rows))
