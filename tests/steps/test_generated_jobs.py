"""Jobs written at random end the same, wherever they stop or crash, or else they are refused."""

import os
from collections import Counter
from contextlib import contextmanager
from itertools import count
from random import Random
from textwrap import indent

import pytest
from django.db import transaction
from django.db.models import F

from django_continuations.testing.faults import (
    Moment,
    crash,
    observing,
    stop,
    unsaved_steps,
)
from tests.steps.jobs import run_once, trace, traces
from tests.steps.source import compiled
from tests.testapp.models import Row

# Set it higher to search further.
SEEDS = range(int(os.environ.get("GENERATED_JOBS", "25")))
ROWS = 3
WRAPPERS = ["{}", "{}", "filter(None, {})", "(each for each in {})"]


class Author:
    """Writes a step's body. Whatever it does to the database or the state is in an item."""

    def __init__(self, random):
        self.random = random
        self.names = (f"loop{number}" for number in count())
        self.are_named = random.random() < 0.3

    def maybe(self, chance, *lines):
        return list(lines) if self.random.random() < chance else []

    def loop(self, outer=()):
        random, name = self.random, next(self.names)
        is_rows = random.random() < 0.5
        source = "Row.objects.all()" if is_rows else f"range(1, {random.randint(1, ROWS + 1)})"
        option = f", name={name!r}" if self.are_named else ""
        items = random.choice(WRAPPERS).format(f"step.iterate({source}{option})")
        head = [f"for {name} in {items}:"]
        if random.random() < 0.2:
            head = [f"{name}s = iter({items})", f"for {name} in {name}s:"]
        body = self.item(name, f"{name}.pk" if is_rows else name, outer, is_rows)
        behind = self.maybe(0.3, "step.checkpoint()") + self.maybe(0.3, "trouble(step)")
        behind += self.maybe(0.2 * (not outer), "with step.atomic(): pass")
        return "\n".join([*head, indent(body, "    "), *behind, ""])

    def item(self, name, number, outer, is_row):
        path = (*outer, f"{name}:{{{number}}}")
        here = f"f'{'/'.join(path)}'"

        def when(action):
            return f"if {number} == {self.random.randint(1, ROWS)}: {action}"

        inner = [self.loop(path) for _ in range(self.random.choice([0, 0, 1, 2]) * (not outer))]
        return "\n".join(
            [
                *self.maybe(0.5, "trouble(step)  # a fix goes here"),
                *self.maybe(0.2, when("continue")),
                *self.maybe(0.5, f"step.count({name!r})"),
                *self.maybe(0.2, "step.checkpoint()"),
                *inner,
                *self.maybe(0.5, f"self.state[{name!r}] = self.state.get({name!r}, 0) + 1"),
                *self.maybe(0.4, when("break")),
                *self.maybe(0.5 * is_row, f"site_edits({name})"),
                "with step.skipping(KeyError), step.atomic():",
                f"    trace({here})",
                f"    self.state.setdefault('done', []).append({here})",
                "    step.count('done')",
                *self.maybe(is_row, f"    {name}.hits += 1", f"    {name}.save()"),
                *self.maybe(0.3, "    trouble(None)"),
                *self.maybe(0.3, "    " + when(f"raise KeyError({here})")),
            ]
        )


@contextmanager
def rolled_back():
    block = transaction.atomic()
    block._from_testcase = True
    with block:
        yield
        transaction.set_rollback(True)


@pytest.fixture
def run(define):
    """Run a body with faults, and deploy another one after the first execution."""
    Row.objects.bulk_create(Row(pk=pk, value=0) for pk in range(1, ROWS + 1))
    deployed = []
    job_type = define(lambda self: self.step(lambda step: deployed[-1](self, step), name="work"))

    def run(body, later_body, faults):
        clock, edits = count(), Counter()

        def trouble(step):
            fault = faults.get(next(clock))
            if fault == "error":
                raise ValueError
            if fault == "wait" and step:
                step.wait(60)

        def strike(runner, point):
            fault = faults.get(next(clock))
            if fault == "stop" and point.moment == Moment.CHECKPOINT:
                stop(runner)
            if fault == "crash":
                crash(runner)

        def site_edits(row):
            # The loop has read its page by now, so its instance is out of date.
            edits[row.pk] += Row.objects.filter(pk=row.pk).update(value=F("value") + 1)

        names = {"Row": Row, "trace": trace, "trouble": trouble, "site_edits": site_edits}
        deployed.append(compiled(body, **names))
        with rolled_back(), observing(strike):
            job = job_type.enqueue()
            while run_once(job).status != "succeeded":
                deployed.append(compiled(later_body, **names))
                if job.status == "failed":
                    if job.errors.last().exception_class.endswith("InvalidStepError"):
                        return str(job.errors.last())
                    job.resume()
                assert job.executions.count() <= len(faults), job.errors.last().traceback
            assert +Counter(dict(Row.objects.values_list("pk", "value"))) == edits
            hits = list(Row.objects.order_by("pk").values_list("hits", flat=True))
            return traces(), hits, job.state, job.counts, [each.message for each in job.skipped()]

    return run


def some_faults(random):
    kinds = ["stop", "stop", "crash", "crash", "error", "wait"]
    return {turn: random.choice(kinds) for turn in random.sample(range(30), 8)}


@pytest.mark.parametrize("seed", SEEDS)
def test_an_ordinary_job_ends_the_same_and_is_never_refused(run, monkeypatch, seed):
    random = Random(seed)
    author = Author(random)
    body = "".join(author.loop() for _ in range(random.randint(1, 3)))
    fixed = "limit = 5\n" + body.replace("  # a fix goes here", "; abs(limit)")
    if seed % 2:
        monkeypatch.setitem(unsaved_steps, "work", Moment.CHECKPOINT)

    straight = run(body, body, {})
    assert isinstance(straight, tuple), body
    assert run(body, random.choice([body, fixed]), some_faults(random)) == straight, body


@pytest.mark.parametrize("seed", SEEDS)
def test_a_job_whose_loops_have_moved_does_each_item_once_or_is_refused(run, seed):
    random = Random(seed)
    author = Author(random)
    old, added = [author.loop() for _ in range(random.randint(2, 3))], author.loop()
    new = random.choice([old[1:], old[:-1], old[::-1], [added, *old], [*old, added]])
    old, new = "".join(old), "".join(new)

    moved = run(old, f"trace('deployed')\n{new}", some_faults(random))
    if isinstance(moved, str):
        assert "Put them back as they were" in moved
        return
    done = [label for label in moved[0] if label != "deployed"]
    before = set(run(old, old, {})[0])
    wanted = set(run(new, new, {})[0]) if "deployed" in moved[0] else before
    assert len(done) == len(set(done)), (old, new)
    assert wanted <= set(done) <= wanted | before, (old, new)
