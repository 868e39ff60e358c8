"""Each private part of the ORM that QuerySet sources rest on. If one fails, Django changed it."""

import re
from inspect import signature
from pathlib import Path

import pytest
from django.db import connection, transaction
from django.db.models import F, Model

from django_continuations.sources.queryset import internals
from tests.testapp.models.library import Book, Shelf

queryset = Book.objects.select_related("shelf").annotate(twice=F("rank") * 2)
PARTS = {
    "QuerySet": (
        lambda: queryset,
        "_db _fetch_all _fields _hints _iterable_class _prefetch_related_lookups _result_cache",
    ),
    "Query": (
        lambda: queryset.query,
        "add_annotation alias_map alias_refcount annotation_select annotations base_table "
        "combinator default_cols deferred_loading distinct distinct_fields extra extra_order_by "
        "extra_tables get_compiler get_external_cols get_initial_alias get_meta group_by is_sliced "
        "order_by select select_for_update select_related standard_ordering table_map where",
    ),
    "SQLCompiler": (
        lambda: internals.compiler_for(queryset),
        "annotation_col_map apply_converters as_sql compile execute_sql get_converters "
        "get_order_by klass_info select setup_query",
    ),
    "Join": (
        lambda: Book.objects.filter(shelf__name="").query.alias_map["testapp_shelf"],
        "filtered_relation join_field join_type parent_alias",
    ),
    "Model": (Book, "_is_pk_set _prepare_related_fields_for_save _save_table"),
    "ModelState": (lambda: Book()._state, "fields_cache"),
    "DatabaseWrapper": (lambda: connection, "run_on_commit"),
}


@pytest.mark.parametrize("owner", PARTS)
def test_the_private_names_exist(owner):
    make, names = PARTS[owner]
    assert [name for name in names.split() if not hasattr(make(), name)] == []


@pytest.mark.django_db
def test_a_queryset_builds_its_items_from_the_compilers_rows(django_assert_num_queries):
    Book.objects.create(shelf=Shelf.objects.create(name="top"), rank=2)
    builder, raws = internals.Builder(queryset), internals.fetch(queryset)
    with django_assert_num_queries(0):
        [book] = builder.build(raws)
        assert (book.twice, book.shelf.name) == (4, "top")
    assert builder.related == {"shelf": {}}
    assert raws[0][builder.end_of_annotations - 1] == 4


@pytest.mark.django_db
def test_a_rollback_drops_its_commit_hooks():
    with transaction.atomic():
        watch = internals.CommitWatch("default")
        assert not watch.is_rolled_back
        transaction.set_rollback(True)
    assert watch.is_rolled_back


@pytest.mark.django_db
def test_an_instance_holds_its_prefetched_rows():
    book = Book.objects.create(shelf=Shelf.objects.create())
    shelf = Shelf.objects.prefetch_related("books").get()
    assert list(internals.instances_beneath([shelf]).values()) == [book, shelf]


def test_a_save_of_one_table_takes_the_same_arguments():
    assert tuple(signature(Model._save_table).parameters)[1:] == internals.SAVE_TABLE_PARAMETERS


def test_only_one_module_imports_the_orms_private_modules():
    private = re.compile(r"django\.db\.models\.(sql|query|utils)\b")
    modules = Path(internals.__file__).parent.glob("*.py")
    assert [path.name for path in modules if private.search(path.read_text())] == ["internals.py"]
