"""Files of rows as sources: what they all share, and ``Csv``."""

import csv
import os
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice, pairwise
from typing import Any

from django.core.files import File

from django_continuations.exceptions import InvalidSourceError, SourceChangedError
from django_continuations.sources.base import Plan, Source
from django_continuations.sources.spreadsheet.content import (
    Content,
    PathOrFile,
    Stamp,
    open_content,
)
from django_continuations.sources.spreadsheet.layout import Column, Layout, find_layout, fold
from django_continuations.sources.spreadsheet.records import Place, Records

# Marks the messages that are written for whoever supplied the file.
CANNOT_BE_READ = "can't be read:"

type Reader[Item] = Callable[[Place, list[str]], Item]


class RowFile[Item](Source[Item]):
    """A file with a header, whose records are counted first and can each be found again."""

    def __init__(
        self,
        file: PathOrFile,
        *,
        columns: Iterable[str] | None = None,
        encoding: str = "utf-8-sig",
        delimiter: str | None = None,
    ) -> None:
        if not isinstance(file, str | os.PathLike | File) and not hasattr(file, "seekable"):
            raise InvalidSourceError(
                f"{type(self).__name__} takes a path or a Django File, not {type(file).__name__}. "
                "For content in memory, pass ContentFile(content)."
            )
        try:
            "".encode(encoding)
        except LookupError, TypeError:
            raise InvalidSourceError(f"encoding={encoding!r} is not a text encoding.") from None
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n\0'):
            raise InvalidSourceError(
                f"delimiter={delimiter!r} must be one character, and no quote or line break."
            )
        self.file = file
        self.columns = None if columns is None else _column_names(columns)
        self._wanted = [Column(name, (fold(name),)) for name in self.columns or ()]
        self.encoding = encoding
        self.delimiter = delimiter
        self._last_hashed: tuple[Stamp, str] | None = None

    def plan(self, *, count: bool) -> Plan:
        return self.split(1)[0]

    def split(self, parts: int) -> list[Plan]:
        """Bounds are the place before a part's first record, its last line, and any findings."""
        self._last_hashed = None
        with self._open() as records:
            layout = self._layout(records)
            total, last_line, *findings = self._survey(records, layout)
            identity = self._identity(records, layout)
            sizes = [total * (part + 1) // parts - total * part // parts for part in range(parts)]
            edges = [layout.place]
            rest = layout.body(records)
            for size in sizes[:-1]:
                edges.append(next(islice(rest, size - 1, None))[0] if size else edges[-1])
        return [
            Plan(identity, (before, last[0], *findings), size)
            for size, (before, last) in zip(sizes, pairwise([*edges, (last_line, 0)]), strict=True)
        ]

    def verify(self, plan: Plan) -> None:
        self._last_hashed = None
        with self._open(expected=plan) as records:
            identity = self._identity(records, self._layout(records))
        if plan.identity != identity:
            raise SourceChangedError(
                f"{records.content.name} is now read with another delimiter, header or sheet than "
                "when the loop began. Put the source's arguments back, or restart the job."
            )

    def items(self, plan: Plan, after: Place | None) -> Iterator[tuple[Place, Item]]:
        before, last_line, *findings = plan.bounds
        place = after or before
        if place[0] == last_line:
            return
        with self._open(expected=plan) as records:
            layout = self._layout(records)
            read = self._reader(records, layout, *findings)
            for key, fields in layout.body(records, place):
                if key[0] > last_line:
                    break
                yield key, read(key, fields)
                if key[0] == last_line:
                    return
            raise _changed(records.content.name)

    def label(self, key: Place) -> int:
        return key[0]

    @abstractmethod
    def _survey(self, records: Records, layout: Layout) -> tuple[Any, ...]:
        """Check the file. Return its count of records, its last line, and any findings.

        Findings are what only the whole file tells. They are stored, and passed to ``_reader``.
        """

    @abstractmethod
    def _reader(self, records: Records, layout: Layout, *findings: Any) -> Reader[Item]:
        """Return the function that makes an item of a record."""

    @abstractmethod
    def _records(self, content: Content) -> Records: ...

    @contextmanager
    def _open(self, expected: Plan | None = None) -> Iterator[Records]:
        with open_content(self.file, self.encoding) as content:
            # First of all, so that a file swapped for an unreadable one counts as changed.
            if expected:
                # The plan may have been made for another kind of source, by earlier code.
                stored = expected.identity[:1] if isinstance(expected.identity, tuple) else ()
                if stored != (self._fingerprint(content),):
                    raise _changed(content.name)
            try:
                yield self._records(content)
            except (csv.Error, UnicodeError) as error:
                raise InvalidSourceError(f"{content.name} {CANNOT_BE_READ} {error}") from None

    def _fingerprint(self, content: Content) -> str:
        # A loop opens the file anew, and hashes it only if it was touched since it was checked.
        if self._last_hashed is None or self._last_hashed[0] != content.stamp:
            self._last_hashed = (content.stamp, content.fingerprint())
        return self._last_hashed[1]

    def _identity(self, records: Records, layout: Layout) -> tuple[Any, ...]:
        """Return all that a stored place depends on: the file's hash first, then how it is read."""
        return self._fingerprint(records.content), layout.delimiter, layout.place[0]

    def _layout(self, records: Records) -> Layout:
        return find_layout(records, self._wanted, self.delimiter)


class Csv(RowFile[dict[str, str]]):
    """The rows of a CSV file as dicts, for ``step.iterate()`` and ``step.batches()``.

    ``file`` is a path or a Django ``File``. With ``columns``, the header is found by those names,
    under any title rows and whatever its case and spaces, and rows hold just those keys. Without
    ``delimiter``, commas, semicolons and tabs are told apart.
    """

    def _records(self, content: Content) -> Records:
        return Records(content, self.encoding, '"CSV UTF-8"')

    def _survey(self, records: Records, layout: Layout) -> tuple[int, int]:
        return layout.check(layout.body(records), self._wanted)

    def _reader(self, records: Records, layout: Layout, *findings: Any) -> Reader[dict[str, str]]:
        positions, width = layout.positions(self._wanted).items(), layout.width

        def read(place: Place, fields: list[str]) -> dict[str, str]:
            if len(fields) < width:
                raise _changed(records.content.name)
            return {name: fields[index] for name, index in positions}

        return read


def _column_names(columns: Iterable[str]) -> tuple[str, ...]:
    names = () if isinstance(columns, str) else tuple(columns)
    distinct = {fold(name) for name in names if isinstance(name, str)} - {""}
    if not names or len(distinct) < len(names):
        raise InvalidSourceError(
            f"columns={columns!r} must be a list of names that differ by more than case and spaces."
        )
    return names


def _changed(name: str) -> SourceChangedError:
    return SourceChangedError(
        f"{name} has changed since the loop began, so going on could skip or repeat rows. Put the "
        "earlier file back and resume, or restart the job."
    )
