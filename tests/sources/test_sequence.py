import io
import os
import subprocess
import sys
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from django.contrib.auth.models import Group, User
from django.utils import translation
from hypothesis import given, settings
from hypothesis import strategies as st

from django_continuations.exceptions import InvalidSourceError, SourceChangedError
from django_continuations.sources.sequence import SequenceSource
from tests.sources.resuming import stored_plan, walk, walk_with_stops

NOON = datetime(2027, 1, 1, 12, tzinfo=UTC)


class Colour(Enum):
    RED = 1
    BLUE = 2


@dataclass
class Tenant:
    name: str
    client: object = field(default_factory=object, compare=False)


def identity(sequence):
    return SequenceSource(sequence).plan(count=False).identity


@settings(derandomize=True, database=None, deadline=None)
@given(
    sequence=st.lists(st.none() | st.integers(0, 2), max_size=12)
    | st.builds(range, st.integers(-9, 9), st.integers(-9, 9), st.sampled_from([1, 2, -3])),
    parts=st.integers(1, 5),
    stops=st.sets(st.integers(1, 12)),
)
def test_each_item_comes_once_however_it_is_stopped_and_shared(sequence, parts, stops):
    plans = SequenceSource(sequence).split(parts)
    shares = [walk_with_stops(lambda: SequenceSource(sequence), plan, stops) for plan in plans]
    assert [pair for share in shares for pair in share] == list(enumerate(sequence))
    sizes = [len(share) for share in shares]
    assert sizes == [plan.total for plan in plans]
    assert len(sizes) == parts
    assert max(sizes) - min(sizes) <= 1


def test_batches_go_on_after_index_zero():
    source = SequenceSource(deque("abcde"))
    batches = list(source.batches(source.plan(count=True), 0, 3))
    assert batches == [(3, 3, ["b", "c", "d"]), (4, 1, ["e"])]
    assert source.label(3) == 3


def test_changing_the_list_during_the_loop_skips_and_repeats_nothing():
    items, seen = [1, 2, 3], []
    source = SequenceSource(items)
    for _, item in source.items(source.plan(count=True), None):
        seen.append(item)
        items.remove(item)
        items.append(item * 10)
    assert seen == [1, 2, 3]


def test_a_huge_range_is_never_expanded():
    source = SequenceSource(range(10**18))
    assert walk(source, source.split(2)[1], 10**18 - 2) == [10**18 - 1]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([1, 2], [2, 1]),
        ([1, 2], [1, 2, 3]),
        ([*range(2500), 1], [*range(2500), 2]),
        (range(3), range(1, 4)),
        (range(3), range(0, 6, 2)),
        (["ab", "c"], ["a", "bc"]),
        ([1], ["1"]),
        ([b"a"], [b"b"]),
        ([{"a": [1]}], [{"a": [2]}]),
        ([{1: 2}], [{2: 1}]),
        ([{1}], [{2}]),
        ([Decimal(1)], [Decimal(2)]),
        ([UUID(int=1)], [UUID(int=2)]),
        ([date(2027, 1, 1)], [date(2027, 1, 2)]),
        ([NOON], [NOON + timedelta(microseconds=1)]),
        ([ZoneInfo("UTC")], [ZoneInfo("Asia/Tokyo")]),
        ([Path("a")], [Path("b")]),
        ([Colour.RED], [Colour.BLUE]),
        ([Tenant("a")], [Tenant("b")]),
        ([SimpleNamespace(a=1)], [SimpleNamespace(a=2)]),
        ([User(pk=1)], [User(pk=2)]),
        ([User(pk=1)], [Group(pk=1)]),
        ([User], [Group]),
        ([walk], [identity]),
    ],
)
def test_other_contents_are_refused_on_resume(before, after):
    plan = stored_plan(SequenceSource(before).plan(count=True))
    SequenceSource(before).verify(plan)
    with pytest.raises(SourceChangedError, match="differs"):
        SequenceSource(after).verify(plan)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([1, 2], (1, 2)),
        (range(0, 5, 2), range(0, 6, 2)),
        ([{"a": 1, "b": 2}], [{"b": 2, "a": 1}]),
        ([{1: 1, None: 2}], [{None: 2, 1: 1}]),
        ([NOON], [NOON.astimezone(ZoneInfo("Asia/Tokyo"))]),
        ([Tenant("a")], [Tenant("a")]),
        ([User(pk=1, username="old")], [User(pk=1, username="new")]),
    ],
)
def test_the_same_items_are_recognised(before, after):
    assert identity(before) == identity(after)


def test_the_active_language_makes_no_difference():
    choices = [(True, translation.gettext_lazy("Yes"))]
    with translation.override("de"):
        german = identity(choices)
    assert german == identity(choices)


def test_the_fingerprint_is_the_same_in_every_process():
    program = (
        "from django_continuations.sources.sequence import SequenceSource; "
        "print(SequenceSource([set('abcdefgh'), {frozenset('xyz'): int}]).plan(count=True))"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", program], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (object(), "type object"),
        ({"key": [object()]}, "type object"),
        (lambda: None, "type function"),
        (User(username="new"), "unsaved User"),
    ],
)
def test_an_item_that_cannot_be_recognised_is_refused(item, cause):
    with pytest.raises(InvalidSourceError, match=f"{cause}.*Loop over plain values"):
        identity([1, item])


def test_an_item_that_contains_itself_is_refused():
    item = []
    item.append(item)
    with pytest.raises(InvalidSourceError, match="contains itself"):
        identity([item])


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("rows.csv", "Csv(path)"),
        (Path("rows.csv"), "Csv(path)"),
        (b"bytes", "list(text)"),
        ({1}, "sorted(items)"),
        ({"a": 1}, "sorted(mapping)"),
        ({"a": 1}.items(), "sorted(mapping.items())"),
        ((n for n in range(3)), "list(items)"),
        (User.objects, ".all()"),
        (User, "User.objects.all()"),
        (io.StringIO(), "Csv(file)"),
        (range(10**30), "step.advance()"),
        (None, "a list or a range"),
    ],
)
def test_what_is_no_sequence_is_told_what_to_write(source, advice):
    with pytest.raises(InvalidSourceError) as caught:
        SequenceSource(source)
    assert advice in str(caught.value)
