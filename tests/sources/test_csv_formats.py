"""Files as people save them give the right rows, or an error that names the cause."""

import csv
import gzip
import io
import zipfile

import pytest
from django.core.files.base import ContentFile

from django_continuations.exceptions import InvalidSourceError
from django_continuations.sources.spreadsheet.csv import Csv
from django_continuations.sources.spreadsheet.layout import MAX_TITLE_ROWS
from tests.sources.resuming import walk, walk_with_stops

COLUMNS = ["id", "name"]
ROWS = [{"id": "1", "name": "Zoë"}, {"id": "2", "name": "Bo"}]

SAVED = {
    "lf": "id,name\n1,Zoë\n2,Bo\n",
    "crlf": "id,name\r\n1,Zoë\r\n2,Bo\r\n",
    "cr": "id,name\r1,Zoë\r2,Bo\r",
    "mixed line ends": "id,name\r\r\n1,Zoë\n2,Bo\r",
    "no final newline": "id,name\n1,Zoë\n2,Bo",
    "byte-order mark": '\ufeff"id",name\n1,Zoë\n2,Bo\n',
    "semicolons": "id;name\n1;Zoë\n2;Bo\n",
    "tabs": "id\tname\n1\tZoë\n2\tBo\n",
    "all quoted": '"id";"name"\n"1";"Zoë"\n"2";"Bo"\n',
    "sep line": "\ufeffsep=|\r\nid|name\r\n1|Zoë\r\n2|Bo\r\n",
    "sep line saved again": '"sep=;";\nid;name\n1;Zoë\n2;Bo\n',
    "empty rows": '\n;\nid;name\n\n1;Zoë\n;;;\n  \n"";""\n2;Bo\n;\n',
    "empty columns": ",id,,name,,\n,1,,Zoë,,\n,2,,Bo,,\n",
    "padded header": "id,name,,\n1,Zoë\n2,Bo,\n",
    "padded records": "id,name\n1,Zoë,\n2,Bo,\n",
    "spaces in the header": " id , name \n1,Zoë\n2,Bo\n",
    "space after each comma": '"id", "name"\n1, "Zoë"\n2, Bo\n',
}
FOUND_BY_COLUMNS = {
    "case and spaces": "I D,\xa0NAME\n1,Zoë\n2,Bo\n",
    "title rows": 'Sales, by name\n"Q1" only\n\nid;name\n1;Zoë\n2;Bo\n',
    "padded title": "Table 1,\nid,name\n1,Zoë\n2,Bo\n",
    "title with one of the names": "name,Sales\nid,name\n1,Zoë\n2,Bo\n",
    "the most title rows": "title\n" * MAX_TITLE_ROWS + "id,name\n1,Zoë\n2,Bo\n",
    "other columns": ",name,x,x,id\n0,Zoë,a,b,1\n1,Bo,c,d,2\n",
}


def source(content, **options):
    data = content.encode() if isinstance(content, str) else content
    return Csv(ContentFile(data, name="people.csv"), **options)


def refusal(content, **options):
    with pytest.raises(InvalidSourceError, match=r"^people\.csv can't be read") as caught:
        source(content, **options).plan(count=False)
    return str(caught.value)


@pytest.mark.parametrize("columns", [None, COLUMNS])
@pytest.mark.parametrize("form", SAVED)
def test_a_saved_file_reads_like_a_clean_one(form, columns):
    assert walk(source(SAVED[form], columns=columns)) == ROWS


@pytest.mark.parametrize("form", FOUND_BY_COLUMNS)
def test_columns_find_the_header_and_name_the_keys(form):
    assert walk(source(FOUND_BY_COLUMNS[form], columns=COLUMNS)) == ROWS


@pytest.mark.parametrize(
    ("text", "row"),
    [
        ("id;price, EUR\n1;2,50\n", {"id": "1", "price, EUR": "2,50"}),
        ("a,b,c;d\n1,2,3;4\n", {"a": "1", "b": "2", "c;d": "3;4"}),
        ("a,b,c;d\n1;2\n", {"a,b,c": "1", "d": "2"}),
        ('"a";"b,c"\n"1";"2,5"\n', {"a": "1", "b,c": "2,5"}),
        ("note\na;b\n", {"note": "a;b"}),
        ('a,b\n x ,5" disk\n', {"a": " x ", "b": '5" disk'}),
        ("a,b\nx\u2028y\x0cz,\ufeff\x85\n", {"a": "x\u2028y\x0cz", "b": "\ufeff\x85"}),
    ],
)
def test_values_stay_as_written(text, row):
    assert walk(source(text)) == [row]


def test_two_delimiters_that_fit_equally_need_the_argument():
    assert "delimiter argument" in refusal("a;b,c\n1;2,5\n")
    assert walk(source("a;b,c\n1;2,5\n", delimiter=";")) == [{"a": "1", "b,c": "2,5"}]


def test_a_header_alone_has_no_rows():
    assert source("id,name").plan(count=True).total == 0
    assert walk(source("id,name")) == []


@pytest.mark.parametrize("columns", [None, COLUMNS])
@pytest.mark.parametrize("text", ["", "\ufeff", "\n\n", "sep=;\n"])
def test_an_empty_file_is_refused(text, columns):
    assert "empty" in refusal(text, columns=columns)


@pytest.mark.parametrize("title", ["Sales\n", "Sales;\n", "Sales\nMay\n", "Sales, May\n"])
def test_title_rows_without_columns_point_to_that_argument(title):
    assert "columns=" in refusal(title + SAVED["semicolons"])


def test_a_missing_column_is_named_with_the_nearest_header():
    message = refusal("Sales\nid;nom\n1;Zoë\n", columns=COLUMNS)
    assert "line 2, is missing ['name']; it reads 'id;nom'" in message


@pytest.mark.parametrize(("header", "columns"), [("id,name,name", None), ("id,name,Name", COLUMNS)])
def test_a_duplicate_column_is_refused(header, columns):
    assert "duplicate column 'name'" in refusal(f"{header}\n1,a,b\n", columns=columns)


@pytest.mark.parametrize("columns", [None, COLUMNS])
@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ('2,"Bo', "never closed"),
        ('2,"Bo\n3,"Cy"', "never closed"),
        ('2,"Bo" Li', "text after a closing quote"),
        ("2", "too few fields"),
        ("2,Li,Bo", "too many fields"),
        ("2,Bo,", "too many fields"),
        ("2," + "x" * 131_073, "limit of 131,072"),
        ("2" + ",x" * 600_000, "limit of 1,048,576"),
        ("2" + ',"\n"' * 300_000, "limit of 1,048,576"),
    ],
    ids=lambda value: value[:20],
)
def test_a_malformed_record_is_named_by_its_line(record, cause, columns):
    limit = csv.field_size_limit()
    message = refusal(f'id,name\n1,"two\nlines"\n\n{record}\n4,Di\n', columns=columns)
    assert "record on line 5 " in message
    assert cause in message
    assert csv.field_size_limit() == limit


def test_a_header_with_an_open_quote_does_not_swallow_the_file():
    assert "line 1 opens a quote" in refusal('id,name,"note\n1,Zoë,x\n', columns=COLUMNS)


def test_the_length_limit_is_for_one_record_and_not_the_file():
    assert source("id,name\n" + f"1,{'x' * 131_072}\n" * 10).plan(count=True).total == 10


@pytest.mark.parametrize(
    ("mark", "saved_as", "encoding"),
    [
        ("\ufeff", "utf-16-le", "utf-16"),
        ("\ufeff", "utf-16-be", "utf-16"),
        ("\ufeff", "utf-16-le", "utf-16-le"),
        ("", "utf-16-be", "utf-16-be"),
        ("\ufeff", "utf-8", "utf-8"),
        ("", "cp1252", "cp1252"),
        ("", "mac-roman", "mac-roman"),
    ],
)
def test_a_named_encoding_is_read_and_resumed(mark, saved_as, encoding):
    file = source((mark + SAVED["tabs"]).encode(saved_as), encoding=encoding)
    assert [row for _, row in walk_with_stops(lambda: file, file.plan(count=True))] == ROWS


@pytest.mark.parametrize(
    ("data", "encoding", "line"),
    [
        (b"id,name\n" + b"1,Bo\n" * 20_000 + b"2,Zo\xeb\n", "utf-8-sig", 20_002),
        (b'id,name\n1,"a\n\xeb"\n', "utf-8-sig", 3),
        (b"id,name\n1,B\0o\n", "utf-8-sig", 2),
        (SAVED["lf"].encode("utf-16"), "utf-8-sig", 1),
        (SAVED["lf"].encode("utf-16-le"), "utf-8-sig", 1),
        (SAVED["lf"].encode("utf-16"), "cp1252", 1),
        (SAVED["lf"].encode("utf-8-sig"), "cp1252", 1),
        (SAVED["lf"].encode(), "utf-16", 1),
        (SAVED["lf"].encode("utf-16")[:-1], "utf-16", 3),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bytes_that_do_not_decode_name_the_line_and_the_argument(data, encoding, line):
    message = refusal(data, encoding=encoding)
    assert f"line {line} " in message
    assert "encoding argument" in message


def test_an_encoding_whose_offsets_cannot_be_measured_is_refused():
    assert "Save it as UTF-8" in refusal(b"id\n+AGE-\nb\n", encoding="utf-7")


def test_a_workbook_or_archive_is_called_what_it_is():
    workbook = io.BytesIO()
    with zipfile.ZipFile(workbook, "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    assert ".xlsx" in refusal(workbook.getvalue())
    assert "gzip" in refusal(gzip.compress(b"id\n1\n"))


@pytest.mark.parametrize(
    "options",
    [
        {"columns": "id"},
        {"columns": []},
        {"columns": ["id", "ID"]},
        {"columns": ["id", 2]},
        {"encoding": "utf-9"},
        {"encoding": "hex"},
        {"delimiter": "\\t"},
        {"delimiter": '"'},
    ],
    ids=str,
)
def test_a_bad_argument_is_named_at_once(options):
    with pytest.raises(InvalidSourceError, match=f"^{next(iter(options))}="):
        Csv("people.csv", **options)
