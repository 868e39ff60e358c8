"""However a loop over a CSV file is stopped or shared out, each row comes once and in order."""

import csv
import io
import tracemalloc

import pytest
from django.core.files.base import ContentFile
from hypothesis import given, settings
from hypothesis import strategies as st

from django_continuations.exceptions import SourceChangedError
from django_continuations.sources.sequence import SequenceSource
from django_continuations.sources.spreadsheet.content import BLOCK_BYTES
from django_continuations.sources.spreadsheet.csv import Csv
from tests.sources.resuming import stored_plan, walk, walk_with_stops


class MeteredFile(io.BytesIO):
    bytes_read = 0

    def read(self, size=-1):
        data = super().read(size)
        self.bytes_read += len(data)
        return data


def numbered(count):
    return b"n,text\r\n" + b"".join(b'%d,"some\r\ntext"\r\n' % n for n in range(count))


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_bytes(numbered(10_000))
    return path


def test_a_stop_after_each_record_keeps_values_and_lines():
    source = Csv(ContentFile(b'sep=;\nTitle\na;b\n1;"x\r\ny"\n\n2;"\n\n"\n3;z'), columns=["b"])
    plan = source.plan(count=True)
    seen = [(source.label(key), row["b"]) for key, row in walk_with_stops(lambda: source, plan)]
    assert seen == [(4, "x\r\ny"), (7, "\n\n"), (10, "z")]
    assert plan.total == 3


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    table=st.lists(st.tuples(*[st.text('ab ,;\t"\r\né😀\ufeff', max_size=5)] * 2), max_size=10),
    delimiter=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "gb18030"]),
    titles=st.none() | st.lists(st.sampled_from(["Report", "", "May, 2027"]), max_size=2),
    final_newline=st.booleans(),
    parts=st.integers(1, 4),
    stops=st.sets(st.integers(1, 10)),
)
def test_any_file_gives_each_row_once_and_in_order(
    table, delimiter, newline, quoting, encoding, titles, final_newline, parts, stops
):
    text, expected = "", []
    for fields in [*([title] for title in titles or ()), ["x", "y"], *table]:
        if isinstance(fields, tuple) and "".join(fields).strip():
            expected.append((len(text.splitlines()) + 1, dict(zip("xy", fields, strict=True))))
        record = io.StringIO()
        csv.writer(record, delimiter=delimiter, quoting=quoting).writerow(fields)
        text += record.getvalue().removesuffix("\r\n") + newline
    data = (text if final_newline else text.removesuffix(newline)).encode(encoding)

    def source():
        return Csv(
            ContentFile(data), columns=None if titles is None else ["x", "y"], encoding=encoding
        )

    plans = source().split(parts)
    shares = [walk_with_stops(source, plan, stops) for plan in plans]
    pairs = [pair for share in shares for pair in share]
    assert [(source().label(key), row) for key, row in pairs] == expected
    assert pairs == list(source().items(source().plan(count=True), None))
    sizes = [len(share) for share in shares]
    assert sizes == [plan.total for plan in plans]
    assert len(sizes) == parts
    assert max(sizes) - min(sizes) <= 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_shares_of_a_file_of_many_blocks_join_up(encoding):
    data = numbered(20_000).decode().replace("some", "s😀é").encode(encoding)
    source = Csv(ContentFile(data), encoding=encoding)
    rows = [row for plan in source.split(7) for row in walk(source, plan)]
    assert rows == [{"n": str(n), "text": "s😀é\r\ntext"} for n in range(20_000)]


def test_planning_reads_the_file_once_and_a_resume_seeks():
    file = MeteredFile(numbered(100_000))
    source = Csv(file, delimiter=",")
    plan = source.plan(count=True)
    assert file.bytes_read < len(file.getvalue()) + 4 * BLOCK_BYTES
    *_, (key, _), (_, last) = source.items(plan, None)
    file.bytes_read = 0
    assert walk(source, plan, key) == [last]
    assert file.bytes_read < 4 * BLOCK_BYTES


def test_memory_does_not_grow_with_the_file(path):
    def peak(count):
        path.write_bytes(b"n,text\n" + b"1,%s\n" % (b"x" * 500) * count)
        tracemalloc.start()
        try:
            source = Csv(path)
            assert sum(1 for plan in source.split(2) for _ in source.items(plan, None)) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(20_000) < peak(1_000) + 1_000_000


@pytest.mark.parametrize(
    "data",
    [numbered(10_001), numbered(9_999), numbered(10_000).replace(b"9999", b"9990"), b"PK\3\4", b""],
    ids=["longer", "shorter", "same size", "unreadable", "empty"],
)
def test_other_content_is_refused_on_resume(path, data):
    plan = stored_plan(Csv(path).plan(count=True))
    path.write_bytes(data)
    with pytest.raises(SourceChangedError, match=r"rows\.csv has changed"):
        Csv(path).verify(plan)


def test_the_same_content_elsewhere_resumes(path):
    plan = stored_plan(Csv(path).plan(count=True))
    copy = Csv(ContentFile(path.read_bytes()), columns=["N"])
    copy.verify(plan)
    assert walk(copy, plan)[-1] == {"N": "9999"}


def test_another_delimiter_is_refused_on_resume():
    file = ContentFile(b"a;b,c\n1;2,3\n")
    with pytest.raises(SourceChangedError, match="another delimiter"):
        Csv(file, delimiter=",").verify(Csv(file, delimiter=";").plan(count=True))


def test_a_plan_for_another_kind_of_source_is_refused(path):
    rows, sequence = Csv(path), SequenceSource([1])
    for source, other in [(rows, sequence), (sequence, rows)]:
        with pytest.raises(SourceChangedError):
            source.verify(other.plan(count=True))


def test_a_file_that_is_overwritten_during_the_loop_yields_no_new_row(path):
    source = Csv(path)
    items = source.items(source.plan(count=True), None)
    rows = [next(items)[1]]
    path.write_bytes(numbered(10_000).replace(b"some", b"other"))
    with pytest.raises(SourceChangedError):
        rows.extend(row for _, row in items)
    assert {row["text"] for row in rows} == {"some\r\ntext"}


def test_a_file_that_is_replaced_after_its_check_is_not_walked(path):
    source = Csv(path)
    plan = source.plan(count=True)
    other = path.with_name("other.csv")
    other.write_bytes(numbered(10_000).replace(b"some", b"more"))
    other.replace(path)
    with pytest.raises(SourceChangedError):
        next(source.items(plan, None))


def test_a_file_that_ends_early_is_no_success():
    file = io.BytesIO(numbered(10))
    source = Csv(file)
    plan = source.plan(count=True)
    file.truncate(len(numbered(5)))
    with pytest.raises(SourceChangedError):
        walk(source, plan)
