"""`save=` stores what `save()` would, many rows to a statement."""

from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from django.core.files.base import ContentFile
from django.db import DataError, connection, models, transaction
from django.db.models import F, JSONField, Value
from django.db.models.functions import Upper
from django.test.utils import CaptureQueriesContext, isolate_apps
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from django_continuations.exceptions import InvalidStepError
from django_continuations.sources.queryset import writing
from django_continuations.sources.queryset.source import QuerySetSource
from tests.sources.walking import create_keyed
from tests.testapp.models.library import (
    Atlas,
    Attachment,
    Book,
    Code,
    CodeKeyed,
    MomentKeyed,
    PairKeyed,
    Shelf,
    Specimen,
    TextKeyed,
    UuidKeyed,
)

pytestmark = pytest.mark.django_db


def begin(queryset, fields):
    source = QuerySetSource(queryset)
    writer = source.writer(fields)
    return writer, [row for _, row in source.items(source.plan(count=False), None)]


def assert_stores_as_save(model, fields, edits):
    """Give each row its edits and store it both ways, from the same start."""

    def table_after(store):
        with transaction.atomic():
            writer, rows = begin(model.objects.all(), fields)
            for row, values in zip(rows, edits, strict=True):
                for name, value in values.items():
                    setattr(row, name, value)
            store(writer, rows)
            with connection.cursor() as cursor:
                cursor.execute(str(model.objects.order_by("pk").query))
                table = repr(list(cursor.fetchall()))
            transaction.set_rollback(True)
        return table

    assert table_after(
        lambda writer, rows: writer.write([row for row in rows if writer.is_edited(row)])
    ) == table_after(lambda _, rows: [row.save(update_fields=fields) for row in rows])


text = st.text(st.sampled_from("a'\"\\%s?{},é😀 \n"), max_size=6) | st.sampled_from(["NULL", "1e3"])
json = st.recursive(
    st.booleans() | st.integers(-(2**53), 2**53) | st.just(0.1) | text,
    lambda inner: (
        st.lists(inner | st.none(), max_size=2) | st.dictionaries(text, inner, max_size=2)
    ),
    max_leaves=3,
)
zones = st.sampled_from([UTC, ZoneInfo("Asia/Kathmandu")])
NULLABLE = {
    "moment": st.datetimes(datetime(1990, 1, 1), datetime(2100, 1, 1), timezones=zones),
    "day": st.dates(datetime(1000, 1, 1).date()) | st.just("2026-02-03"),
    "clock": st.times(),
    "span": st.timedeltas(timedelta(days=-9999), timedelta(days=9999)),
    "price": st.decimals(-(10**7), 10**7, places=6) | st.sampled_from([3, 0.1, F("price") + 1]),
    "ratio": st.floats(-1e300, 1e300).filter(bool) | st.sampled_from([2, Decimal("0.1")]),
    "blob": st.binary(max_size=4),
    "flag": st.booleans(),
    "token": st.uuids(version=4),
    "address": st.ip_addresses().map(str) | st.just(""),
    "code": st.builds(Code, st.integers(-9, 9)),
    "data": json | st.just(Value(None, JSONField())),
}
VALUES = {name: st.none() | values for name, values in NULLABLE.items()} | {
    "text": text | st.sampled_from([7, Upper("text")]),
    "size": st.sampled_from(Specimen.Size),
}


def names(most):
    return st.sets(st.sampled_from(sorted(VALUES)), min_size=1, max_size=most)


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=80,
    suppress_health_check=list(HealthCheck),
)
@given(data=st.data(), fields=(names(most=2) | names(most=None)).map(sorted))
def test_every_type_of_field_is_stored_as_save_would(data, fields):
    Specimen.objects.all().delete()
    Specimen.objects.bulk_create(
        Specimen(text="old", price=n or None, data={"n": 1} if n else None) for n in range(4)
    )
    edits = st.fixed_dictionaries({}, optional={name: VALUES[name] for name in fields})
    assert_stores_as_save(Specimen, fields, data.draw(st.lists(edits, min_size=4, max_size=4)))


def test_foreign_keys_and_each_table_of_an_inherited_model_are_stored():
    old, new = Shelf.objects.create(), Shelf.objects.create()
    for _ in range(4):
        Atlas.objects.create(shelf=old)
    edits = [{"shelf": new, "maps": 2}, {"shelf": None}, {"maps": F("maps") + 1, "title": "t"}, {}]
    assert_stores_as_save(Atlas, ["maps", "shelf", "title"], edits)


@pytest.mark.parametrize("model", [UuidKeyed, TextKeyed, CodeKeyed, MomentKeyed, PairKeyed])
def test_rows_are_written_by_any_primary_key(model):
    create_keyed(model, 4)
    assert_stores_as_save(model, ["rank"], [{"rank": 5}, {}, {"rank": 6}, {"rank": F("rank") + 7}])


@pytest.mark.databases("postgresql")
def test_arrays_and_ranges_are_stored_and_an_array_is_never_cut():
    from django.contrib.postgres.fields import ArrayField, IntegerRangeField

    with isolate_apps("tests.testapp"):

        class Tagged(models.Model):  # noqa: DJ008
            tags = ArrayField(models.CharField(max_length=3), null=True)
            grid = ArrayField(ArrayField(models.IntegerField(null=True)), null=True)
            span = IntegerRangeField(null=True)

            class Meta:
                app_label = "testapp"

    with connection.schema_editor() as editor:
        editor.create_model(Tagged)
    Tagged.objects.bulk_create(Tagged(tags=["a"]) for _ in range(3))
    edits = [{"tags": ['"', "{,}"], "grid": [[1, None], [2**20, 4]]}, {"tags": []}, {"tags": None}]
    assert_stores_as_save(Tagged, ["tags", "grid"], edits)
    assert_stores_as_save(Tagged, ["span"], [{"span": (1, 5)}, {}, {"span": (None, 2)}])

    source = QuerySetSource(Tagged.objects.all())
    writer = source.writer(["tags"])
    entry = _, row = next(source.items(source.plan(count=False), None))
    row.tags.append("long")
    assert writer.is_edited(row)
    assert source.reread([entry]) == {}
    with pytest.raises(DataError, match="too long"):
        writer.write([row])


@pytest.mark.databases("postgresql", "mariadb")
def test_text_that_is_too_long_is_refused():
    Book.objects.bulk_create([Book(), Book()])
    writer, rows = begin(Book.objects.all(), ["title"])
    rows[0].title, rows[1].title = "short", "x" * 21
    with pytest.raises(DataError, match="too long"):
        writer.write(rows)


def test_a_new_file_is_put_in_storage_and_auto_now_is_stamped(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path
    Attachment.objects.create(file="old.txt")
    writer, [row] = begin(Attachment.objects.all(), ["file"])
    assert row.file.name == "old.txt"
    assert not writer.is_edited(row)
    row.file = ContentFile(b"new", "new.txt")
    assert writer.is_edited(row)
    writer.write([row])
    assert (tmp_path / Attachment.objects.get().file.name).read_bytes() == b"new"

    before = Specimen.objects.create().updated
    writer, [row] = begin(Specimen.objects.all(), ["text", "updated"])
    writer.write([row])
    assert Specimen.objects.get().updated > before


@pytest.mark.databases("postgresql", "mariadb")
@pytest.mark.parametrize("field", ["text", "data"])
def test_statements_are_sized_by_their_text(field, monkeypatch):
    monkeypatch.setattr(writing, "STATEMENT_CHARACTERS", 2500)
    Specimen.objects.bulk_create(Specimen() for _ in range(6))
    writer, rows = begin(Specimen.objects.all(), [field])
    values = [["x" * size] if field == "data" else "x" * size for size in [9000, *[1000] * 5]]
    for row, value in zip(rows, values, strict=True):
        setattr(row, field, value)
    with CaptureQueriesContext(connection) as queries:
        writer.write(rows)
    assert len(queries) == 4
    assert list(Specimen.objects.order_by("pk").values_list(field, flat=True)) == values


@pytest.mark.parametrize("ordering", ["pk", "rank"])
def test_rows_to_save_are_read_anew_only_if_they_have_changed(ordering):
    pks = [Book.objects.create().pk for _ in range(4)]
    source = QuerySetSource(Book.objects.filter(done=False).order_by(ordering))
    source.writer(["title"])
    entries = list(source.items(source.plan(count=False), None))
    keys = [key for key, _ in entries]
    Book.objects.filter(pk=pks[0]).update(score=1)
    Book.objects.filter(pk=pks[1]).update(done=True)
    found = source.reread(entries)
    assert (list(found), found[keys[0]].score, found[keys[1]]) == ([keys[1], keys[0]], 1, None)
    assert source.reread([(keys[0], found[keys[0]]), *entries[2:]]) == {}


def test_only_a_real_change_is_an_edit():
    Specimen.objects.create(text="same", data={"seen": [1]})
    writer, [row] = begin(Specimen.objects.all(), ["text", "data"])
    row.text, row.data = "SAME".lower(), {"seen": [1]}
    assert not writer.is_edited(row)
    row.data["seen"][0] = True
    assert writer.is_edited(row)
    assert repr(writer.changes(row)) == "{'data': ({'seen': [1]}, {'seen': [True]})}"
    row.delete()
    assert not writer.is_edited(row)


@pytest.mark.parametrize("queryset", [Atlas.objects.only("maps"), Atlas.objects.defer("title")])
def test_a_deferred_field_to_save_is_read_with_the_page(queryset, django_assert_num_queries):
    Atlas.objects.create(title="old", rank=3)
    writer, [row] = begin(queryset, ["title"])
    assert row.rank == 3
    with django_assert_num_queries(1):
        assert not writer.is_edited(row)
        row.title += "er"
        assert writer.changes(row) == {"title": ("old", "older")}
        writer.write([row])
    assert Atlas.objects.get().title == "older"


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (lambda row: setattr(row, "rank", 1), "Book.rank"),
        (lambda row: setattr(row, "score", 1), "Book.score"),
        (lambda row: setattr(row, "id", 0), "Book.id"),
        (lambda row: setattr(row, "shelf", None), "Book.shelf"),
        (lambda row: setattr(row.shelf, "name", "new"), "Shelf.name"),
        (lambda row: setattr(row, "note", "not a field"), None),
    ],
)
def test_setting_another_field_raises(edit, name):
    Book.objects.create(shelf=Shelf.objects.create())
    writer, [row] = begin(Book.objects.select_related("shelf").defer("score"), ["title"])
    edit(row)
    with pytest.raises(InvalidStepError, match=f"{name}.*would be lost") if name else nullcontext():
        assert not writer.is_edited(row)


def test_calling_save_on_the_item_raises():
    Book.objects.create()
    writer, [row] = begin(Book.objects.all(), ["title"])
    row.save()
    with pytest.raises(InvalidStepError, match=r"called save\(\).*Drop the call"):
        writer.is_edited(row)


def test_a_related_instance_must_be_saved_by_the_end_of_the_item():
    Book.objects.create()
    writer, [row] = begin(Book.objects.all(), ["shelf"])
    row.shelf = shelf = Shelf()
    with pytest.raises(ValueError, match="unsaved related object"):
        writer.is_edited(row)
    shelf.save()
    assert writer.is_edited(row)
    assert writer.changes(row) == {"shelf": (None, shelf.pk)}


WRONG = [
    (Book.objects.all(), ["titel"], "no such field. Did you mean 'title'"),
    (Book.objects.all(), "title", "a list of field names"),
    (Book.objects.all(), [], "a list of field names, not"),
    (Book.objects.all(), ["pk"], "'pk': it is the primary key"),
    (Atlas.objects.all(), ["id"], "'id': it is the primary key"),
    (PairKeyed.objects.all(), ["slot"], "'slot': it is the primary key"),
    (Book.objects.all(), ["topics"], "'topics': it has no column"),
    (Shelf.objects.all(), ["books"], "'books': it has no column"),
    (Specimen.objects.all(), ["doubled"], "the database generates it"),
    (Book.objects.values("title"), ["title"], "needs model instances"),
    (Book.objects.order_by("rank"), ["rank"], "repeated or missed"),
]


@pytest.mark.parametrize(("queryset", "fields", "cause"), WRONG, ids=[each[2] for each in WRONG])
def test_a_wrong_use_is_refused_with_its_cause(queryset, fields, cause):
    with pytest.raises(InvalidStepError, match=cause):
        QuerySetSource(queryset).writer(fields)
