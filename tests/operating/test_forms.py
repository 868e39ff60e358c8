import enum
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NewType, Optional
from uuid import UUID

import pytest
from django import forms
from django.core.files import File
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db.models import TextChoices

from django_continuations.forms import UnsupportedParameterError, form_class
from tests.testapp.models import Row

if TYPE_CHECKING:
    import uuid

    from django.core.files.uploadedfile import UploadedFile
    from no_such_package import Thing


class Size(TextChoices):
    SMALL = "s", "Rather small"
    LARGE = "l", "Large"


class Level(enum.IntEnum):
    NONE = 0
    HIGH = 2


class Access(enum.Flag):
    READ = 1
    WRITE = 2


def form_for(perform, **members):
    return form_class(type("Job", (), {"job_type": "app.Job", "perform": perform, **members}))


def form_of(annotation):
    def perform(self, value: annotation): ...

    return form_for(perform)


def call(form):
    assert form.is_valid(), form.errors
    return form.call()


ID = "12345678-1234-5678-1234-567812345678"


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [
        (int, "0", 0),
        (float, "1.5", 1.5),
        (Decimal, "1.10", Decimal("1.10")),
        (str, "  a=b\r\n ", "  a=b\r\n "),
        (bytes, "é", "é".encode()),
        (bool, "No", False),
        (bool, "1", True),
        (date, "2027-01-02", date(2027, 1, 2)),
        (time, "9:30", time(9, 30)),
        (time, "09:30:01.000002+00:00", time(9, 30, 1, 2, UTC)),
        (timedelta, "90", timedelta(seconds=90)),
        (timedelta, "0", timedelta(0)),
        (timedelta, "2 days, 1:30:00", timedelta(days=2, minutes=90)),
        (UUID, ID, UUID(ID)),
        (Size, "s", Size.SMALL),
        (Size, "large", Size.LARGE),
        (Level, "0", Level.NONE),
        (Access, "READ|write", Access.READ | Access.WRITE),
        (Literal[1, "a"], "1", 1),
        (Literal["a", None], "", None),
        (int | None, "", None),
        (Optional["int"], "3", 3),
        (int | float, "2.5", 2.5),
        (int | str, "7", 7),
        (int | str, "007", "007"),
        (str | Path, "a/b", "a/b"),
        (Annotated[int | None, "help"], "4", 4),
        (NewType("Key", int), "4", 4),
        (list, '[1, 2.5, "a", null]', [1, 2.5, "a", None]),
        (list[int], "[]", []),
        (list[int | None], "[1, null]", [1, None]),
        (list[bool], "[true, false]", [True, False]),
        (list[Decimal], "[0.10000000000000000001]", [Decimal("0.10000000000000000001")]),
        (Sequence[date], '["2027-01-02"]', [date(2027, 1, 2)]),
        (tuple[int, ...], "[1, 2]", (1, 2)),
        (tuple[str, Size], '["", "s"]', ("", Size.SMALL)),
        (dict[int, list[UUID]], f'{{"1": ["{ID}"]}}', {1: [UUID(ID)]}),
        (Mapping[str, Any], '{"a": {"b": 1.5}}', {"a": {"b": 1.5}}),
        ("int | None", "5", 5),
        ("list[Decimal]", "[1.0]", [Decimal("1.0")]),
        ("uuid.UUID", ID, UUID(ID)),
    ],
)
def test_text_becomes_the_annotated_type(annotation, text, expected):
    _, kwargs = call(form_of(annotation).from_text({"value": text}, {}))
    assert repr(kwargs["value"]) == repr(expected)


@pytest.mark.parametrize(
    ("annotation", "text"),
    [
        (int, "1.5"),
        (int, ""),
        (int, "1.000"),
        (int, "1,000"),
        (Decimal, "1,10"),
        (timedelta, "1:30"),
        (timedelta, "2 1:30"),
        (timedelta, "1,500"),
        (timedelta, "1 30"),
        (list[str], "a,b"),
        (float, "nan"),
        (bool, "flase"),
        (bool, ""),
        (date, "01/02/2027"),
        (datetime, "01/02/2027 10:00"),
        (time, "25:00"),
        (Size, "medium"),
        (Access, "READ|RUN"),
        (list[int], "1, 2"),
        (list[int], '{"a": 1}'),
        (list[int], "[1.5]"),
        (list[int], "[true]"),
        (list[int], "[null]"),
        (list[str], "[1]"),
        (tuple[int, int], "[1]"),
        (dict, '{"a": 1, "a": 2}'),
        pytest.param(list, "[" * 100_000, id="too deep"),
        pytest.param(str, "a" * 2_000_000, id="too long"),
    ],
)
def test_text_that_is_not_of_the_type_is_refused(annotation, text):
    assert not form_of(annotation).from_text({"value": text}, {}).is_valid()


def test_a_time_without_an_offset_is_in_the_current_zone(settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    _, kwargs = call(form_of(datetime)({"value": "2027-01-02T09:00"}))
    assert kwargs["value"] == datetime(2027, 1, 2, tzinfo=UTC)
    assert "Due. In the time zone Asia/Tokyo." in form_of(Annotated[datetime, "Due."])().as_div()


def test_an_unannotated_parameter_takes_the_type_of_its_default_or_text():
    def perform(self, plain, count=3, maybe=None): ...

    form = form_for(perform)({"plain": "1", "count": "2", "maybe": "3"})
    assert call(form) == ((), {"plain": "1", "count": 2, "maybe": "3"})


def test_a_value_that_is_left_out_gets_its_default_and_an_emptied_one_does_not():
    def perform(self, limit: int | None = 100, prefix: str = "x", size: int = 5): ...

    assert call(form_for(perform).from_text({}, {})) == ((), {})
    emptied = form_for(perform)({"limit": "", "prefix": "", "size": "5"})
    assert call(emptied) == ((), {"limit": None, "prefix": ""})


@pytest.mark.parametrize("default", [5, 0, Decimal(1), date(2027, 1, 2), Size.SMALL, [1]], ids=repr)
def test_a_default_that_is_cleared_is_not_used(default):
    def perform(self, value=default): ...

    for form in (form_for(perform)({"value": ""}), form_for(perform).from_text({"value": ""}, {})):
        assert form.errors["value"][0].startswith("Enter a value. The default is ")


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [
        (list[int], "1\r\n\r\n 2 \r\n", [1, 2]),
        (list[str], "a, b\r\n007", ["a, b", "007"]),
        (tuple[date, ...] | None, "2027-01-02", (date(2027, 1, 2),)),
        (list[str], '["[a]", " b"]', ["[a]", " b"]),
        (list[str] | str, "a", "a"),
    ],
)
def test_a_page_takes_a_list_one_item_to_a_line(annotation, text, expected):
    assert call(form_of(annotation)({"value": text}))[1] == {"value": expected}


def test_a_bad_line_is_named_and_blank_lines_are_no_list():
    assert form_of(list[int])({"value": "1\nx"}).errors["value"] == ["“x”: Enter a whole number."]
    assert not form_of(list[int])({"value": " \n"}).is_valid()


@pytest.mark.parametrize("default", [["a", "b"], ["[a"], ["a\nb"], [" a"], [""], ["a", None], []])
def test_a_list_is_shown_in_a_way_that_reads_back_the_same(default):
    def perform(self, value: list[str | None] = default): ...

    field = form_for(perform).base_fields["value"]
    assert (field.clean(field.initial) or []) == default


def test_a_boolean_that_is_left_out_is_off_on_a_page_and_the_default_on_a_command_line():
    def perform(self, send: bool = True): ...

    assert "checked" in str(form_for(perform)()["send"])
    assert call(form_for(perform)({})) == ((), {"send": False})
    assert call(form_for(perform).from_text({}, {})) == ((), {})
    assert not form_of(bool).from_text({}, {}).is_valid()


@pytest.mark.parametrize(
    "default",
    [
        Level.NONE,
        Access.READ | Access.WRITE,
        "two\nlines",
        "\nfirst line empty",
        timedelta(days=1, seconds=1),
        datetime(2027, 1, 2, 3, 4, 5, 678, UTC),
        time(1, 2, 3, 456),
        [1, "a"],
        (1, 2),
        {"a": Decimal("1.0")},
        b"\xff",
    ],
    ids=repr,
)
def test_a_default_that_is_sent_back_as_shown_is_unchanged(default):
    def perform(self, value=default): ...

    field = form_for(perform)()["value"]
    shown = field.field.widget.format_value(field.value())
    shown = shown[0] if isinstance(shown, list) else shown.replace("\n", "\r\n")
    _, kwargs = call(form_for(perform)({"value": shown}))
    assert kwargs.get("value", default) == default


def test_every_kind_of_parameter_is_passed_in_its_own_way():
    def perform(self, a=1, b=2, /, c=3, *rest: int, d=4, **more: date): ...

    assert call(form_for(perform)({"b": "20", "c": "30"})) == ((1, 20), {"c": 30})
    form = form_for(perform)({"rest": "[5]", "d": "40", "more": '{"e": "2027-01-02"}'})
    assert call(form) == ((1, 2, 3, 5), {"d": 40, "e": date(2027, 1, 2)})
    assert not form_for(perform)({"more": '{"d": "2027-01-02"}'}).is_valid()


def test_a_parameter_may_have_the_name_of_a_part_of_the_form():
    def perform(self, errors: int, data: int, call: int): ...

    values = {"errors": 1, "data": 2, "call": 3}
    assert call(form_for(perform)(values)) == ((), values)


@pytest.mark.parametrize("annotation", [File, "File[bytes] | None", "UploadedFile[Any]"])
def test_a_file_parameter_takes_an_upload_even_an_empty_one(annotation):
    upload = SimpleUploadedFile("empty.csv", b"")
    form = form_of(annotation)({}, {"value": upload})
    assert form.is_multipart()
    assert call(form) == ((), {"value": upload})


def test_annotated_gives_help_as_text_or_a_field_of_its_own():
    assert "At most &lt;5&gt;" in form_of(Annotated[int, "At most <5>"])().as_div()
    assert not form_of(Annotated[int, forms.IntegerField(min_value=1)])({"value": "0"}).is_valid()


def test_choices_show_their_labels():
    assert "Rather small" in form_of(Size)().as_div()


def test_sensitive_values_and_defaults_are_never_shown():
    def perform(self, pin: int = 8642, api_key="hunter2", login={"password": "swordfish"}): ...  # noqa: B006

    form_type = form_for(perform, sensitive_arguments=["pin"])
    page = form_type().as_div() + form_type({"pin": "typed1", "api_key": "typed2"}).as_div()
    assert page.count('type="password"') == 6
    assert not any(text in page for text in ("8642", "hunter2", "swordfish", "typed"))
    assert call(form_type({"pin": "", "api_key": "", "login": ""})) == ((), {})


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [(Row, "primary key"), (set[int], "set"), (list[File], "File"), ("Thing", "TYPE_CHECKING")],
)
def test_a_required_parameter_that_cannot_be_entered_is_named(annotation, cause):
    with pytest.raises(UnsupportedParameterError, match=rf"app\.Job.*'value'.*{cause}"):
        form_of(annotation)


@pytest.mark.parametrize("quote", ["'", ""])
def test_the_usual_types_need_no_import_at_run_time(quote):
    module = {}
    source = "def perform(self, a: 'Decimal', b: 'datetime', c: 'Sequence[datetime.date]'): ..."
    exec(source.replace("'", quote), module)
    values = {"a": "1.0", "b": "2027-01-02T00:00Z", "c": '["2027-01-02"]'}
    assert call(form_for(module["perform"]).from_text(values, {}))[1] == {
        "a": Decimal("1.0"),
        "b": datetime(2027, 1, 2, tzinfo=UTC),
        "c": [date(2027, 1, 2)],
    }


def test_a_file_may_be_annotated_as_only_its_stubs_allow():
    def perform(self, file: File[bytes], size: Size, limit: int | None = None): ...

    fields = form_for(perform).base_fields
    assert list(fields) == ["file", "size", "limit"]
    assert isinstance(fields["file"], forms.FileField)
    assert [fields[name].required for name in fields] == [True, True, False]


def test_such_a_parameter_is_left_out_if_it_has_a_default():
    def perform(self, count: int, thing: Thing = None, exact: Decimal | uuid.UUID = 0): ...

    def upload(self, file: UploadedFile = None): ...

    assert list(form_for(perform).base_fields) == ["count", "exact"]
    assert call(form_for(upload)({}, {})) == ((), {})
