import gc
import json
from collections import OrderedDict
from datetime import UTC, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import IntEnum
from pathlib import Path, PurePath
from zoneinfo import ZoneInfo

import pytest
from django.contrib.auth.models import User
from django.utils.safestring import SafeString
from hypothesis import given, settings
from hypothesis import strategies as st

from django_continuations.exceptions import InvalidValueError
from django_continuations.serialization import MAX_BYTES, Codec, Tag, check, copy, values

BERLIN = ZoneInfo("Europe/Berlin")
ZONES = st.sampled_from([None, UTC, BERLIN, timezone(timedelta(hours=-3, minutes=-30))])
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(),
    st.sampled_from(["$tuple", "$dict", "$decimal", '"$']),
    st.binary(),
    st.decimals(allow_nan=False),
    st.uuids(),
    st.dates(),
    st.times(timezones=ZONES).map(lambda value: value.replace(fold=0)),
    st.datetimes(timezones=ZONES).map(lambda value: value.replace(fold=0)),
    st.timedeltas(),
)
STORABLE = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(st.text() | SCALARS | st.tuples(SCALARS), inner)
    ),
    max_leaves=10,
)
ENTRY_POINTS = pytest.mark.parametrize("accept", [values.dumps, copy, check])


def stored(value):
    return values.loads(values.dumps(value))


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(STORABLE)
def test_a_value_comes_back_equal_and_of_the_same_type(value):
    check(value)
    assert repr(stored(value)) == repr(copy(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        float("nan"),
        Decimal("NaN"),
        Decimal("1.50"),
        -0.0,
        {"$decimal": "1"},
        {"$dict": [[1, 2]]},
        {1: "a", "1": "b"},
        "\0",
        "\\\udc80",
        {"\udc80": 1},
        time(1, 2, 3, 4, tzinfo=BERLIN),
        datetime(2027, 10, 31, 2, 30, tzinfo=BERLIN, fold=1),
        datetime(2027, 3, 28, 2, 30, tzinfo=BERLIN, fold=1),
    ],
    ids=ascii,
)
def test_an_awkward_value_is_strict_json_that_any_database_takes(value):
    text = values.dumps(value)
    json.loads(text.encode(), parse_constant=pytest.fail)
    assert "\0" not in text
    assert repr(values.loads(text)) == repr(value)


def test_stored_values_are_readable():
    text = values.dumps({"name": "Zoë", "owed": [Decimal("1.50")]})
    assert text == '{"name": "Zoë", "owed": [{"$decimal": "1.50"}]}'


@ENTRY_POINTS
@pytest.mark.parametrize(
    "value", [{1}, object(), bytearray(), OrderedDict(), SafeString(), IntEnum("Size", "S").S]
)
def test_what_would_come_back_as_another_type_is_refused(accept, value):
    for holder in (value, [value], {"key": (value,)}):
        with pytest.raises(InvalidValueError, match=f"type {type(value).__name__} "):
            accept(holder)


@ENTRY_POINTS
def test_a_model_instance_is_told_to_pass_its_key(accept):
    with pytest.raises(InvalidValueError, match=r"User instance.*primary key"):
        accept([User(pk=1)])


@ENTRY_POINTS
def test_a_value_that_contains_itself_is_refused(accept):
    # Or another test's garbage may be finalised at the recursion limit, and fail there.
    gc.collect()
    value = {}
    value["self"] = [value]
    with pytest.raises(InvalidValueError, match="contains itself"):
        accept(value)


@pytest.mark.parametrize("accept", [values.dumps, check])
def test_an_integer_that_python_cannot_write_is_refused(accept):
    with pytest.raises(InvalidValueError, match="digits"):
        accept(10**5000)


@pytest.mark.parametrize("accept", [values.dumps, check])
def test_the_size_limit_counts_bytes_of_json(accept):
    accept("x" * (MAX_BYTES - 2))
    for value in ("x" * (MAX_BYTES - 1), "é" * (MAX_BYTES // 2), "\0" * (MAX_BYTES // 6 + 1)):
        with pytest.raises(InvalidValueError, match="limited to 1,048,576 bytes"):
            accept(value)


def test_the_size_limit_can_be_lifted():
    assert len(values.dumps("x" * MAX_BYTES, limited=False)) == MAX_BYTES + 2


def test_a_copy_shares_nothing_that_can_change():
    value = {"flat": [1], "deep": ([{"n": 1}],)}
    kept = copy(value)
    value["flat"].append(2)
    value["deep"][0][0]["n"] = 2
    assert kept == {"flat": [1], "deep": ([{"n": 1}],)}


def test_an_extra_tag_covers_subclasses_in_its_own_codec_only():
    codec = Codec([Tag("$path", PurePath, str, Path)])
    assert codec.loads(codec.dumps([Path("a")])) == [Path("a")]
    with pytest.raises(InvalidValueError):
        values.dumps(Path("a"))
