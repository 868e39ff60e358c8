"""Finding a spreadsheet's columns and rows, and refusing what is no spreadsheet."""

import io
import sys
import zipfile
from decimal import Decimal

import pytest
from django import forms
from django.core.files.base import ContentFile
from openpyxl.worksheet._reader import WorkSheetParser

from django_continuations import Csv, SourceChangedError
from django_continuations.sources.base import NoItem
from django_continuations.sources.spreadsheet import source as source_module
from django_continuations.sources.spreadsheet import workbook as workbook_module
from tests.files.reading import PriceRow, read, refusal, source, workbook
from tests.sources.resuming import stored_plan, walk, walk_with_stops

ROW = {"sku": "A", "unit_price": Decimal(5), "valid_from": None}
SHEET = "xl/worksheets/sheet1.xml"


def rezipped(data, name, change):
    original, file = zipfile.ZipFile(io.BytesIO(data)), io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for each in original.namelist():
            content = original.read(each)
            archive.writestr(each, change(content) if each == name else content)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        "sku,unit_price\nA,5\n",
        "Prices, May\n\nUNIT PRICE;Note;Article No.;valid from\n5;x; A ;\n",
        "Article No*,unit-price:\nA,5\n",
        workbook(["Prices"], [], [None, "Article\nno.", "Unit price"], [None, "A", 5, "a note"]),
    ],
    ids=["names", "labels", "punctuation", "workbook"],
)
def test_columns_are_found_by_name_or_label(content):
    assert read(content, form=PriceRow) == [ROW]


def test_a_required_column_must_be_there_and_columns_can_require_another():
    assert "missing ['unit_price']" in refusal("sku,cost\nA,5\n", form=PriceRow)
    options = {"form": PriceRow, "columns": ["Valid from"]}
    assert "missing ['Valid from']" in refusal("sku,unit_price\nA,5\n", **options)


@pytest.mark.parametrize("title", ["valid_form", "Valid from (date)", "Vaild from"])
def test_a_misspelt_optional_column_is_not_read_as_empty(title):
    message = refusal(f"sku,unit_price,{title}\nA,5,2026-03-04\n", form=PriceRow)
    assert f"has {title!r}, but no column 'valid_from'" in message


def test_an_unlike_column_is_ignored_and_punctuation_still_tells_fields_apart():
    assert read("sku,unit_price,valid_to\nA,5,2026-03-04\n", form=PriceRow) == [ROW]

    class Grades(forms.Form):
        lower = forms.CharField(label="A-")
        upper = forms.CharField(label="A", required=False)

    assert read("A-\nx\n", form=Grades) == [{"lower": "x", "upper": ""}]


def test_a_fuller_header_further_down_does_not_hide_the_rows_above_it():
    first, *later = read("sku,unit_price\nA,5\nsku,unit_price,valid_from\nB,6,\n", form=PriceRow)
    assert first == ROW
    assert ["too many cells" in reason for reason in later] == [True, True]


def test_rows_that_are_no_data_are_refused_with_the_reason():
    lines = [
        "sku,unit_price",
        ",EUR",
        "A,5",
        "B",
        "C,12,50",
        "D,5,",
        "sku,unit_price",
        "Total (EUR):,5",
        "Sub total EUR,5",
    ]
    assert read("\n".join(lines), form=PriceRow) == [
        "sku: This field is required. unit_price: Enter a number.",
        ROW,
        "The row has too few cells: 1, where the header has 2.",
        "The row has too many cells: 3, where the header has 2.",
        "The row has too many cells: 3, where the header has 2.",
        "The row repeats the header.",
        "This is a row of totals.",
        "This is a row of totals.",
    ]


def test_without_a_form_both_kinds_of_file_give_text():
    rows = [{"a": "x\ny", "b": "1.5"}, {"a": " z", "b": ""}]
    assert read('a,b\n"x\ny",1.5,\n z,,\n') == rows
    assert read(workbook(["a", "b"], ["x\ny", 1.5], [" z"])) == rows
    assert "no name in the header" in read(workbook(["a"], ["x"], ["y", "lost"]))[1]


@pytest.mark.parametrize("is_workbook", [False, True])
def test_shares_and_resumes_give_each_row_once_under_its_number(is_workbook):
    rows = [["sku", "unit_price"], ["A", "1,234"], [], ["B", "x"], ["C", "2,5"], ["D", "3"]]
    content = workbook(*rows) if is_workbook else "\n".join(";".join(row) for row in rows)

    def make():
        return source(content, form=PriceRow)

    pairs = [pair for plan in make().split(3) for pair in walk_with_stops(make, plan)]
    assert [make().label(key) for key, _ in pairs] == [2, 4, 5, 6]
    assert pairs[0][1]["unit_price"] == Decimal("1.234")


def test_a_resume_takes_no_finished_row_through_the_form():
    cleaned = []

    class Row(forms.Form):
        n = forms.IntegerField(validators=[cleaned.append])

    first = source("n\n1\n2\n3\n", form=Row)
    plan = stored_plan(first.plan(count=True))
    _, (key, _), _ = first.items(plan, None)
    cleaned.clear()
    second = source("n\n1\n2\n3\n", form=Row)
    second.verify(plan)
    assert walk(second, plan, key) == [{"n": 3}]
    assert cleaned == [3]


def test_it_goes_on_from_the_position_of_a_csv_that_it_replaces():
    content = "sku;unit_price\nB;1,5\nA;5,000\n"
    old = Csv(ContentFile(content))
    plan = stored_plan(old.plan(count=True))
    (key, _), _ = old.items(plan, None)
    source(content, form=PriceRow).verify(plan)
    assert walk(source(content, form=PriceRow), plan, key) == [ROW]


def test_a_refused_row_ends_the_batch_before_it():
    rows = source("a,b\n1,1\n2\n3,3\n4,4\n5,5\n")
    batches = list(rows.batches(rows.plan(count=True), None, 2))
    assert [(key[0], size) for key, size, _ in batches] == [(2, 1), (3, 0), (5, 2), (6, 1)]
    assert isinstance(batches[1][2], NoItem)


def test_a_sheet_is_chosen_by_name_or_index_and_is_part_of_the_position():
    def add(book):
        book.active.sheet_state = "hidden"
        book.active = book.create_sheet("May")
        book.active.append(["a"])
        book.active.append(["shown"])

    content = workbook(["a"], ["hidden"], edit=add)
    assert read(content) == read(content, sheet="may") == [{"a": "shown"}]
    assert read(content, sheet=0) == [{"a": "hidden"}]
    assert "no sheet 'June', only ['Sheet', 'May']" in refusal(content, sheet="June")
    with pytest.raises(SourceChangedError):
        source(content, sheet=0).verify(source(content).plan(count=True))


def with_sheets(**sheets):
    def add(book):
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)

    return workbook(["Read me"], edit=add)


def test_the_sheet_that_has_the_columns_is_read_and_a_second_one_is_not_passed_over():
    table = [["Prices"], ["sku", "unit_price"], ["A", 5]]
    assert read(with_sheets(Blank=table[:2], May=table), form=PriceRow) == [ROW]
    both = with_sheets(May=table, June=table)
    assert "the sheets ['May', 'June'] all have these columns" in refusal(both, form=PriceRow)
    assert read(both, form=PriceRow, sheet="June") == [ROW]


def test_the_heights_of_a_workbooks_rows_do_not_pile_up_in_memory(monkeypatch):
    parse_row, held = WorkSheetParser.parse_row, []

    def watched(parser, row):
        held.append(len(parser.row_dimensions))
        return parse_row(parser, row)

    monkeypatch.setattr(WorkSheetParser, "parse_row", watched)
    content = rezipped(
        workbook(["a"], ["1"], ["2"]), SHEET, lambda xml: xml.replace(b"<row", b'<row ht="9"')
    )
    assert len(read(content)) == 2
    assert held == [0, 0, 0]


def test_a_workbook_that_understates_its_size_is_read_whole():
    content = rezipped(
        workbook(["a"], ["1"], ["2"]), SHEET, lambda xml: xml.replace(b":A3", b":A2")
    )
    assert read(content) == [{"a": "1"}, {"a": "2"}]


def archive(name):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as zipped:
        zipped.writestr(name, "x")
    return file.getvalue()


EMPTY_ROWS = b'<row r="1"/>' * 600
OLE = b"\xd0\xcf\x11\xe0" + bytes(600)
SMALL = workbook(["sku", "unit_price"], ["A", 5])
UNREADABLE = {
    "empty": (b"", "it is empty"),
    "empty sheet": (workbook(), "it is empty"),
    "cover sheet": (workbook(["Read me"]), "Only the sheet 'Sheet' is read"),
    "header": (b"sku,unit_price\n", "no valid row: it has only a header"),
    "all bad": (b"sku,unit_price\nA,x\nB,y\n", "all 2 were refused. Line 2: unit_price: Enter"),
    "cp1252": (b"sku,unit_price\nA,5\n\xe9,5\n", "line 3 has an unreadable character"),
    "advice": (b"\xe9", 'save it as "CSV UTF-8" or .xlsx'),
    "pdf": (b"%PDF-1.7", "a PDF document"),
    "xls": (OLE, "an old Excel workbook (.xls)"),
    "locked": (OLE + "EncryptedPackage".encode("utf-16-le"), "locked with a password"),
    "ods": (archive("content.xml"), ".ods"),
    "cut off": (SMALL[:-100], "damaged workbook"),
    "bad xml": (rezipped(SMALL, SHEET, lambda xml: xml[:-20]), "damaged workbook"),
    "empty rows": (
        rezipped(SMALL, SHEET, lambda xml: xml.replace(b"<row", EMPTY_ROWS + b"<row")),
        "past the limit",
    ),
    "far row": (rezipped(SMALL, SHEET, lambda xml: xml.replace(b'r="2"', b'r="9999"')), "rows"),
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_a_file_that_cannot_be_used_is_named_for_what_it_is(kind, monkeypatch):
    monkeypatch.setattr(workbook_module, "MAX_SHEET_ROWS", 1000)
    content, cause = UNREADABLE[kind]
    assert cause in refusal(content, form=PriceRow)


@pytest.mark.parametrize("limit", ["MAX_CELLS", "MAX_UNPACKED_BYTES", "MAX_TEXT_BYTES"])
def test_a_workbook_past_a_limit_is_refused_before_it_is_parsed(limit, monkeypatch):
    monkeypatch.setattr(workbook_module, limit, 3)
    monkeypatch.setattr("openpyxl.load_workbook", None)
    assert "past the limit" in refusal(SMALL)


def test_one_endless_row_is_refused():
    cells = b"<c/>" * 3_000_000 + b"</row>"
    content = rezipped(SMALL, SHEET, lambda xml: xml.replace(b"</row>", cells, 1))
    assert "8 MB for one row" in refusal(content)


def test_a_csv_file_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(source_module, "MAX_ROWS", 2)
    assert len(read("a\n1\n2\n")) == 2
    assert "past the limit of 2 rows" in refusal("a\n1\n2\n3\n")


def test_a_workbook_without_the_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert "pip install 'django-continuations[excel]'" in refusal(SMALL)
