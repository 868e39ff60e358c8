"""With a form, a column's values are read as they were meant, or refused."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import partial

import pytest
from django import forms
from django.utils import translation

from tests.files.reading import read, refusal, workbook

MARCH_4, MARCH_25 = date(2026, 3, 4), date(2026, 3, 25)


def form_with(field):
    return type("Row", (forms.Form,), {"value": field})


def text(cells):
    return "id\tvalue\n" + "".join(f"1\t{cell}\n" for cell in cells)


def values(field, cells, content=None):
    items = read(content or text(cells), form=form_with(field))
    return [item["value"] if isinstance(item, dict) else item for item in items]


@pytest.mark.parametrize(
    ("cells", "meant"),
    [
        (["1,234", "12.50"], ["1234", "12.5"]),
        (["1,234", "12,50"], ["1.234", "12.5"]),
        (["1.234", "1.234,5"], ["1234", "1234.5"]),
        (["1,234", "1,234,567"], ["1234", "1234567"]),
        (["1.250", "0.125"], ["1.25", "0.125"]),
        (["1 234,5", "1\xa0234", "1\u202f234,5 €"], ["1234.5", "1234", "1234.5"]),
        (["CHF 1'234.50", "1\u2019234"], ["1234.5", "1234"]),
        (["₹12,34,567.5"], ["1234567.5"]),
        (["$5", "-$5.5", "$-5", "($5.00)", "5-"], ["5", "-5.5", "-5", "-5", "-5"]),
        ([" $(5.00)", "$  (5)", " $-   ", "-   €", "$   7"], ["-5", "-5", "0", "0", "7"]),
        (["12,-", "Fr. 12.\u2013", "1.200,-- €", "2,5"], ["12", "12", "1200", "2.5"]),
        (["\u22125", "+5", " 5\u200b ", ".5", "1.5E+3"], ["-5", "5", "5", "0.5", "1500"]),
        (["\uff11\uff12\uff0e\uff15"], ["12.5"]),
        (["12345678901234567890.12"], ["12345678901234567890.12"]),
    ],
)
def test_a_column_of_numbers_is_read_in_its_own_notation(cells, meant):
    assert values(forms.DecimalField(), cells) == list(map(Decimal, meant))


@pytest.mark.parametrize("cell", ["EUR", "5 kg", "5%", "5²", "1,23,4", "--5", "12 34", "NaN", "(5"])
def test_what_is_no_number_is_refused_even_where_the_field_is_optional(cell):
    assert values(forms.DecimalField(required=False), ["1", cell])[1] == "value: Enter a number."


def test_zeros_past_the_fields_decimal_places_are_no_fault():
    field = forms.DecimalField(decimal_places=2)
    assert values(field, ["12.5000"]) == [Decimal("12.50")]
    assert "decimal places" in values(field, ["1", "12.5001"])[1]
    assert values(forms.IntegerField(), ["1.200,00", "7"]) == [1200, 7]


@pytest.mark.parametrize(
    "cells",
    [
        ["04/03/2026", "25/03/2026"],
        ["3/4/26", "3/25/26"],
        ["04.03.2026", "2026-03-25"],
        ["03.04.2026", "03.25.2026"],
        ["04-03-2026 00:00", "25-03-2026 2:30 PM"],
        ["2026/3/4", "20260325"],
        ["4 March 2026", "25-Mar-26"],
        ["March 4th, 2026", "Wednesday, Mar 25, 2026"],
    ],
)
def test_a_column_of_dates_is_read_in_its_own_notation(cells):
    assert values(forms.DateField(), cells) == [MARCH_4, MARCH_25]


def test_times_and_zones_are_kept():
    cells = ["25/03/2026 12:05 am", "04/03/2026 14:30:15", "2026-03-04T01:00:00+01:00"]
    assert values(forms.DateTimeField(), cells) == [
        datetime(2026, 3, 25, 0, 5, tzinfo=UTC),
        datetime(2026, 3, 4, 14, 30, 15, tzinfo=UTC),
        datetime(2026, 3, 4, tzinfo=UTC),
    ]
    assert values(forms.TimeField(), ["2:30 PM", "9:05"]) == [time(14, 30), time(9, 5)]


@pytest.mark.parametrize(
    ("field", "cells", "cause"),
    [
        (forms.DateField(), ["03/04/2026", "05/05/2026"], "is ambiguous: '03/04/2026' on line 2"),
        (forms.DecimalField(), ["7", "1,234"], "is ambiguous: '1,234' on line 3"),
        (forms.IntegerField(), ["1.000"], "is ambiguous"),
        (forms.DecimalField(), ["1.5", "1,5"], "mixes '1.5' on line 2"),
        (forms.DateField(), ["13/1/26", "14/1/26", "1/15/26", "1/2/26"], "mixes"),
    ],
)
def test_a_column_that_could_be_read_two_ways_fails_before_the_first_row(field, cells, cause):
    assert f"the column 'value' {cause}" in refusal(text(cells), form=form_with(field))


def test_a_stray_cell_in_the_other_notation_is_refused_and_not_read_by_itself():
    *_, stray, last = values(forms.DateField(), ["25/03/2026"] * 10 + ["03/25/2026", "04/03/2026"])
    assert stray == "value: 03/25/2026 is not written as this column is (day first)."
    assert last == MARCH_4


def test_input_formats_and_localize_settle_a_column():
    day_first = forms.DateField(input_formats=["%d/%m/%Y"])
    assert values(day_first, ["04/03/2026", "2026-03-25"]) == [MARCH_4, MARCH_25]
    assert values(day_first, ["04/03/2026", "03/25/2026"])[1] == "value: Enter a valid date."
    assert values(forms.DateField(localize=True), ["03/04/2026"]) == [MARCH_4]
    number = forms.DecimalField(localize=True)
    assert values(number, ["1,234"]) == [1234]
    with translation.override("de"):
        assert values(number, ["1,234", "1.234"]) == [Decimal("1.234"), 1234]
        assert values(number, [], workbook(["value"], [1.234])) == [Decimal("1.234")]
        assert values(forms.DateField(), ["4. März 2026"]) == [MARCH_4]


def test_a_field_with_its_own_parser_gets_the_text():
    class Cents(forms.IntegerField):
        def to_python(self, value):
            return int(value.replace(",", ""))

    assert values(Cents(), ["1,234", "12,50"]) == [1234, 1250]


def test_no_cell_is_lost_to_a_prefix_or_to_a_widget_that_looks_elsewhere():
    form = form_with(forms.CharField(required=False))
    assert read(text(["x"]), form=partial(form, prefix="row")) == [{"value": "x"}]
    for kind in (forms.SplitDateTimeField, forms.FileField):
        assert values(kind(required=False), ["", "2026-03-04 10:00"]) == [
            None,
            f"value: A {kind.__name__} can't be filled from a cell.",
        ]


def test_yes_and_no_are_words_and_anything_else_is_refused():
    cells = ["Yes", "x", "WAHR", "no", "N", "0", "", "maybe"]
    *answers, other = values(forms.BooleanField(required=False), cells)
    assert answers == [True, True, True, False, False, False, False]
    assert other == "value: Enter yes or no, not 'maybe'."
    assert values(forms.NullBooleanField(), ["no", ""]) == [False, None]


def test_a_choice_is_found_by_its_label_or_in_other_capitals():
    field = forms.ChoiceField(choices=[("s", "Small"), ("Big", [("m", "mega"), ("M", "Mega")])])
    *chosen, unclear = values(field, [" S ", "small", "m", "M", "MEGA"])
    assert chosen == ["s", "s", "m", "M"]
    assert "valid choice" in unclear


def test_text_stays_as_typed():
    cells = ["00123", "12345678901234567890", "1,50", "'tis"]
    assert values(forms.CharField(), cells) == cells


def test_what_a_spreadsheet_program_left_in_place_of_a_value_is_no_text():
    tag, error, uncalculated, *shortened = values(
        forms.CharField(), ["#1", "#N/A", "#NOT-CALCULATED", "4.00638E+12", "4,00638E+12"]
    )
    assert (tag, error) == ("#1", "value: The cell holds the error #N/A.")
    assert "holds the error" in uncalculated
    assert ["lost its last digits" in reason for reason in shortened] == [True, True]


def test_a_workbooks_typed_cells_need_no_notation():
    def typed(field, *cells, edit=lambda book: None):
        return values(field, [], workbook(["value"], *([cell] for cell in cells), edit=edit))

    def pad(book):
        book.active["A2"].number_format = "00000"

    numbers = typed(forms.DecimalField(), 1.234, 0.1 + 0.2, "12,50", 1e-7)
    assert numbers == [Decimal("1.234"), Decimal("0.3"), Decimal("12.5"), Decimal("1e-7")]
    assert typed(forms.DateField(input_formats=["%Y-%d-%m"]), MARCH_4) == [MARCH_4]
    assert typed(forms.DateTimeField(), datetime(2026, 3, 4, 9)) == [
        datetime(2026, 3, 4, 9, tzinfo=UTC)
    ]
    assert typed(forms.IntegerField(required=False), 1, "=1+1") == [
        1,
        "value: The cell holds the error #NOT-CALCULATED.",
    ]
    assert typed(forms.BooleanField(required=False), True, False) == [True, False]
    assert typed(forms.CharField(), 123, 4006381333931, "007", "#N/A", edit=pad) == [
        *("00123", "4006381333931", "007"),
        "value: The cell holds the error #N/A.",
    ]
