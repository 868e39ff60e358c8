"""A saved position goes only to the loop that made it, whatever a deploy has done to the code."""

from datetime import datetime
from itertools import product

import pytest

from django_continuations.testing import interrupt_during_step
from tests.steps.jobs import failure, finish, make_rows, run_once
from tests.steps.source import compiled
from tests.testapp.models import Row
from tests.testapp.models.shop import Tenant

pytestmark = pytest.mark.databases("sqlite")

HELPERS = """
def walk(word):
    for n in step.iterate(range(3)):
        seen.append(f"{word}{n}")
def do_a(): walk("a")
def do_b(): walk("b")
def do_c(): walk("c")
def do_d(): walk("d")
"""
LOOP = "for n in step.iterate(range(3){name}):\n    seen.append(f'{word}{{n}}')\n"
STYLES = {
    "inline": lambda word: LOOP.format(word=word, name=""),
    "one helper": lambda word: f"walk({word!r})\n",
    "a helper each": lambda word: f"do_{word}()\n",
    "wrapped": lambda word: (
        f"for _, n in enumerate(step.iterate(range(3))):\n    seen.append(f'{word}{{n}}')\n"
    ),
}


def named(word):
    return LOOP.format(word=word, name=f", name={word!r}")


def written(words, style=STYLES["inline"]):
    helpers = HELPERS if style in (STYLES["one helper"], STYLES["a helper each"]) else ""
    return helpers + "".join(map(style, words))


def whole(words):
    return [f"{word}{n}" for word, n in product(words, range(3))]


@pytest.fixture
def deploy(one_step):
    """Stop a job after some items, and give it another body. Return it and what it has seen."""

    def deploy(old, new, *, after, **names):
        seen = []
        versions = [compiled(old, seen=seen, **names)]
        job = one_step(lambda self, step: versions[-1](self, step))
        with interrupt_during_step(type(job), "work", after_items=after):
            run_once(job)
        versions.append(compiled(new, seen=seen, **names))
        job.roll_back = versions.pop
        return job, seen

    return deploy


@pytest.mark.combinations
@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
@pytest.mark.parametrize(
    ("old", "new", "after"),
    [
        ("ab", "b", 1),
        ("ab", "b", 4),
        ("ab", "cab", 1),
        ("ab", "cab", 4),
        ("ab", "ba", 1),
        ("ab", "ba", 4),
        ("ab", "bc", 1),
        ("ab", "ca", 4),
        ("abc", "cba", 4),
        ("abc", "cb", 4),
        ("ab", "cba", 4),
    ],
)
def test_deleting_adding_or_swapping_loops_is_refused_and_loses_nothing(
    deploy, style, old, new, after
):
    job, seen = deploy(written(old, style), written(new, style), after=after)

    assert "Put them back as they were" in failure(job)
    assert seen == whole(old)[:after]
    job.roll_back()
    finish(job)
    assert seen == whole(old)


def test_loops_that_differ_only_in_an_operator_are_told_apart(deploy):
    add, subtract = (f"for n in step.iterate(range(3)):\n    seen.append(9 {s} n)\n" for s in "+-")
    job, _ = deploy(add + subtract, subtract + add, after=1)

    assert "another loop" in failure(job)


@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
@pytest.mark.parametrize(("old", "new", "after"), [("ab", "abc", 4), ("abc", "ab", 4)])
def test_a_loop_may_come_or_go_behind_the_saved_one(deploy, style, old, new, after):
    job, seen = deploy(written(old, style), written(new, style), after=after)

    finish(job)
    assert seen == whole(new)


@pytest.mark.parametrize("after", [1, 4])
@pytest.mark.parametrize(
    "fix",
    [
        lambda code: "limit = 5\nif limit > 9:\n    return\n" + code + "print(limit)\n",
        lambda code: code.replace("    seen", "    if n is None:\n        continue\n    seen"),
        lambda code: code.replace("    seen", "    with step.skipping(KeyError):\n        seen"),
        lambda code: code.replace("    seen", "    for _ in [1]:\n        seen"),
        lambda code: code.replace("    seen", "    for _ in step.iterate([1]):\n        seen"),
        lambda code: code.replace(" n ", " number ").replace("{n}", "{number}"),
        lambda code: code.replace("step.iterate(range(3))", "\\\n  step.iterate(\n  range(3))"),
        lambda code: code.replace("step.iterate(range(3))", "map(int, step.iterate(range(3)))"),
        lambda code: code.replace("range(3)", "range(3), name='first'", 1),
        lambda code: "for _ in range(2):\n    pass\n" + code,
    ],
)
def test_a_fix_in_a_loops_body_or_around_it_resumes(deploy, fix, after):
    job, seen = deploy(written("ab"), fix(written("ab")), after=after)

    finish(job)
    assert seen == whole("ab")


def test_a_fix_that_makes_one_loop_more_like_its_neighbour_resumes(deploy):
    careful = "    with step.skipping(KeyError, limit=5), step.atomic():\n        seen"
    second = written("b").replace("    seen", careful)
    job, seen = deploy(
        written("a") + second, written("a").replace("    seen", careful) + second, after=1
    )

    finish(job)
    assert seen == whole("ab")


def test_a_fix_in_a_helper_or_in_its_arguments_resumes(deploy):
    old = written("ab", STYLES["one helper"])
    new = old.replace("walk(word)", "walk(word, limit=9)").replace("'b')", "'b', limit=5)")
    job, seen = deploy(old, new, after=4)

    finish(job)
    assert seen == whole("ab")


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("bc", "a0 a1 a2 b0 b1 b2 c0 c1 c2"),
        ("dab", "a0 a1 a2 b0 d0 d1 d2 b1 b2"),
        ("cba", "a0 a1 a2 b0 c0 c1 c2 b1 b2"),
        ("ba", "a0 a1 a2 b0 b1 b2"),
        ("ac", "a0 a1 a2 b0 c0 c1 c2"),
    ],
)
def test_named_loops_may_come_and_go(deploy, new, expected):
    job, seen = deploy(written("abc", named), written(new, named), after=4)

    with interrupt_during_step(type(job), "work", after_items=1):
        run_once(job)
    finish(job)
    assert seen == expected.split()


@pytest.mark.parametrize("name", ["", ", name='renamed'"])
def test_a_half_done_loop_that_loses_its_name_does_not_start_again(deploy, name):
    job, seen = deploy(named("a"), LOOP.format(word="a", name=name), after=1)

    assert "The saved position is in the loop 'a'" in failure(job)
    assert seen == ["a0"]


def test_one_name_for_two_loops_is_refused_on_the_first_run(one_step):
    assert "reached twice" in failure(one_step(compiled(named("a") * 2, seen=[])))


PER_TENANT = """
for tenant in {tenants!r}:
    for n in step.iterate(range(3){name}):
        seen.append(f"{{tenant}}{{n}}")
"""


@pytest.mark.parametrize("tenants", ["abc", "ac", "c", "cb"])
def test_a_plain_loop_over_other_tenants_than_before_is_refused(deploy, tenants):
    old, new = (PER_TENANT.format(tenants=each, name="") for each in ("bc", tenants))
    job, seen = deploy(old, new, after=4)

    assert "Put them back as they were" in failure(job)
    assert seen == whole("bc")[:4]


def test_a_plain_loop_over_rows_notices_a_new_row_in_front(one_step):
    Tenant.objects.bulk_create(Tenant(pk=pk) for pk in (2, 3))

    @one_step
    def job(self, step):
        for number, tenant in enumerate(Tenant.objects.order_by("pk")):
            for _ in step.iterate(range(3)):
                tenant.close_day(number)

    with interrupt_during_step(type(job), "work", after_items=4):
        run_once(job)
    Tenant.objects.create(pk=1)
    assert "another loop" in failure(job)


def test_a_plain_loop_over_classes_notices_another_in_front(deploy):
    body = "for kind in ({}, float):\n    for n in step.iterate(range(3)):\n        kind(n)"
    job, _ = deploy(body.format("int"), body.format("str"), after=4)

    assert "another loop" in failure(job)


def test_a_plain_loop_over_temporary_files_resumes(deploy):
    body = "for path in ['/tmp/{0}/x', '/tmp/{0}/y']:\n    for n in step.iterate(range(3)):\n"
    body += "        seen.append(path[-1] + str(n))"
    job, seen = deploy(body.format("one"), body.format("two"), after=4)

    finish(job)
    assert seen == whole("xy")


def test_a_plain_loop_over_times_that_are_worked_out_from_now_resumes(deploy):
    body = "for cutoff in [datetime(2030, 1, 1, 9, 0, 0, {})]:\n"
    body += "    for n in step.iterate(range(3)):\n        seen.append(n)"
    job, seen = deploy(body.format(1), body.format(2), after=1, datetime=datetime)

    finish(job)
    assert seen == [0, 1, 2]


@pytest.mark.parametrize("tenants", ["abc", "ac", "cb", "bcd"])
def test_a_loop_that_is_named_for_its_tenant_follows_it(deploy, tenants):
    old, new = (PER_TENANT.format(tenants=each, name=", name=tenant") for each in ("bc", tenants))
    job, seen = deploy(old, new, after=4)

    finish(job)
    assert sorted(seen) == whole(sorted({*"bc", *tenants}))


@pytest.mark.django_db(databases=["default", "other"])
def test_a_position_in_one_database_is_not_used_in_another(deploy):
    make_rows(3)
    body = "for row in step.iterate(Row.objects.using({!r})):\n    seen.append(row)"
    job, _ = deploy(body.format("default"), body.format("other"), after=1, Row=Row)

    assert failure(job).startswith("SourceChangedError")
