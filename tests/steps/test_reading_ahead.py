"""A loop's items are taken one at a time by a single `for` statement, or the job is refused."""

import collections
import heapq
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from django_continuations.testing import interrupt_during_step
from tests.steps.jobs import failure, finish, run_once
from tests.steps.source import compiled

pytestmark = pytest.mark.databases("sqlite")


class ProgressBar:
    """Wraps an iterable as tqdm does."""

    def __init__(self, iterable):
        self.iterable = iterable

    def __iter__(self):
        try:
            for item in self.iterable:  # noqa: UP028
                yield item
        finally:
            self.is_closed = True


class Ticker:
    """Wraps an iterable as an iterator does."""

    def __init__(self, iterable):
        self.items = iter(iterable)

    def __iter__(self):
        return self

    def __next__(self):
        return next(self.items)


class PairTicker(Ticker):
    def __next__(self):
        return [next(self.items) for _ in range(2)]


def pairs(items):
    items = iter(items)
    while pair := list(itertools.islice(items, 2)):
        yield pair


def behind(items):
    items = iter(items)
    held = next(items)
    for item in items:
        yield held
        held = item
    yield held


def chunks(items):
    chunk = []
    for item in items:
        chunk.append(str(item))
        if len(chunk) == 2:
            yield chunk
            chunk = []


def logged(items, log):
    for item in items:
        log.append(item)
        parts = [item]
        yield from parts


def all_at_once(items):
    yield from list(items)


def each(items, function):
    for item in items:
        function(item)


NAMES = vars(itertools) | globals()
NAMES |= {"deque": collections.deque, "merge": heapq.merge, "Pool": ThreadPoolExecutor}


@pytest.fixture
def job_of(one_step):
    def job_of(statement):
        seen = []
        body = statement.replace("LOOP", "step.iterate(range(6))")
        return one_step(compiled(body, **NAMES, do=seen.append)), seen

    return job_of


@pytest.mark.parametrize(
    "items",
    [
        "list(enumerate(LOOP))",
        "list(map(str, LOOP))",
        "sorted(n for n in LOOP)",
        "[n for n in LOOP]",
        "[n for n in enumerate(LOOP) if n]",
        "[(m, n) for m in [1] for n in LOOP]",
        "{n for n in LOOP}",
        "{n: 1 for n in LOOP}",
        "dict(zip(LOOP, 'abcdef'))",
        "list(ProgressBar(LOOP))",
        "groupby(LOOP, lambda n: n // 2)",
        "groupby(map(int, LOOP), lambda n: n // 2)",
        "groupby(ProgressBar(LOOP), lambda n: n // 2)",
        "enumerate(pairwise(LOOP))",
        "tee(LOOP)[0]",
        "zip(*[iter(LOOP)] * 2)",
        "zip_longest(*[iter(LOOP)] * 2)",
        "product(LOOP, [1])",
        "merge(LOOP, [0, 1])",
        "deque(LOOP)",
        "Pool(1).map(str, LOOP)",
        "pairs(LOOP)",
        "behind(LOOP)",
        "chunks(LOOP)",
        "PairTicker(LOOP)",
        "pairwise(Ticker(LOOP))",
        "enumerate(chunks(ProgressBar(LOOP)))",
        # These would count from the start again on resume.
        "islice(LOOP, 1, None)",
        "islice(LOOP, 3)",
        "dropwhile(lambda n: n % 2 == 0, LOOP)",
        "compress(LOOP, [0, 1, 1])",
        "zip(LOOP, 'abcdef')",
        "map(pow, LOOP, range(6))",
        "all_at_once(LOOP)",
        *(["batched(LOOP, 2)", "batched(enumerate(LOOP), 2)"] * hasattr(itertools, "batched")),
    ],
)
def test_reading_ahead_is_refused_on_the_first_run_before_the_cursor_moves(job_of, items):
    job, seen = job_of(f"for item in {items}:\n    do(item)")

    assert "For lists of items, use step.batches()" in failure(job)
    assert (job.cursor, seen) == (None, [])


@pytest.mark.parametrize(
    "body",
    [
        "items = iter(LOOP)\nfor a in items:\n    do((a, next(items)))",
        "items = iter(LOOP)\nfor a in items:\n    for b in items:\n        do((a, b))",
        "a, *others = LOOP",
    ],
)
def test_a_second_taker_is_refused_before_the_cursor_moves(job_of, body):
    job, seen = job_of(body)

    assert "Reading ahead" in failure(job)
    assert (job.cursor, seen) == (None, [])


@pytest.mark.parametrize(
    "body",
    [
        "for _, n in enumerate(LOOP, 1):\n    do(n)",
        "for n, _ in zip(LOOP, count()):\n    do(n)",
        "for n in map(pow, LOOP, repeat(1)):\n    do(n)",
        "for n in chain(iter([]), (n for n in LOOP)):\n    do(n)",
        "for n in Ticker(LOOP):\n    do(n)",
        "for n in logged(LOOP, []):\n    do(n)",
        "for n in filter(lambda n: n < 9, LOOP):\n    do(n)",
        "for n in takewhile(lambda n: n < 9, LOOP):\n    do(n)",
        "for n in chain.from_iterable([n] for n in LOOP):\n    do(n)",
        "for n in ProgressBar(LOOP):\n    do(n)",
        "for _, n in enumerate(ProgressBar(LOOP)):\n    do(n)",
        "bar = ProgressBar(LOOP)\nfor n in bar:\n    do(n)",
        "items = LOOP\nfor n in items:\n    do(n)",
        "each(LOOP, do)",
        "each(map(int, LOOP), do)",
        "for n in LOOP:\n    do([m for m in [n]][0])",
        "for n in map(int, LOOP):\n    do({m: m for m in [n]}[n])",
        "for n in LOOP:\n    do([*[n], 1, *[2]][0])",
        "for n in map(int, LOOP):\n    if n < 0:\n        continue\n    do(n)",
        "try:\n    pass\nfinally:\n    for n in LOOP:\n        do(n)",
        "for n in map(int, LOOP):\n    do(n)\n" + "    len(str(n))\n" * 100,
        "for n in map(int, LOOP):\n    try:\n        1 / 0\n    except ZeroDivisionError:\n"
        "        with step.atomic():\n            do(n)",
        "for n in map(int, LOOP):\n    Pool(1).submit(step.count, 'n').result()\n    do(n)",
    ],
    ids=lambda body: body[:50],
)
def test_a_for_statement_resumes_through_generators_and_plain_wrappers(job_of, body):
    job, seen = job_of(body)

    with interrupt_during_step(type(job), "work", after_items=2):
        run_once(job)
    finish(job)
    assert (seen, job.errors.count()) == (list(range(6)), 0)


@pytest.mark.parametrize("wrap", [iter, Ticker])
def test_a_wrapper_is_still_allowed_once_python_has_optimised_it(one_step, wrap):
    def numbers(step):
        for _ in range(3):
            for number in wrap(step.iterate(range(50))):  # noqa: UP028
                yield number

    @one_step
    def job(self, step):
        for _ in numbers(step):
            step.count("seen")

    with interrupt_during_step(type(job), "work", after_items=120):
        run_once(job)
    assert finish(job).counts == {"seen": 150}
