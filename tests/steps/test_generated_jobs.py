"""Jobs written at random end the same, wherever they stop or crash, or else they are refused.

To search further: GENERATED_JOBS=500 make test ARGS="tests/steps/test_generated_jobs.py"
"""

import os
from collections import Counter
from contextlib import closing
from itertools import count
from random import Random
from textwrap import indent
from typing import NamedTuple
from uuid import UUID

import pytest
from django.db import connections

from django_continuations.testing.faults import Moment, crash, observing, stop, unsaved_steps
from tests.steps.jobs import run_once, trace, traces
from tests.steps.source import compiled
from tests.testapp.models import Row, Trace

# The site's connection sees only what is committed.
pytestmark = pytest.mark.django_db(transaction=True)

JOBS = int(os.environ.get("GENERATED_JOBS", "8"))
ROWS = 3
FAULTS = ["stop", "stop", "crash", "crash", "error", "wait"]
WRAPPERS = ["{}", "{}", "filter(None, {})", "(each for each in {})"]


class Walk(NamedTuple):
    """A kind of loop, with expressions in which {} stands for its item."""

    call: str
    number: str
    rows: str = ""


WALKS = [
    Walk("iterate(range(1, 3)", "{}"),
    Walk("iterate([1, 2, 3]", "{}"),
    Walk("iterate(Row.objects.all()", "{}.pk", "[{}]"),
    Walk("iterate(Row.objects.order_by('-pk')", "{}.pk", "[{}]"),
    Walk("batches(Row.objects.all(), 2", "{}[-1].pk", "{}"),
    Walk("batches(range(1, 4), 2", "{}[0]"),
]


class Author:
    """Writes a step's body. Whatever it does to the database or the state is in an item."""

    def __init__(self, random, *, works_behind_commits=False):
        self.random = random
        self.names = (f"loop{number}" for number in count())
        self.are_named = random.random() < 0.3
        self.works_behind_commits = works_behind_commits

    def maybe(self, chance, *lines):
        return list(lines) if self.random.random() < chance else []

    def loop(self, outer=()):
        random, name = self.random, next(self.names)
        walk = random.choice(WALKS)
        is_repeated = random.random() < 0.15
        label = f"{name}{{{name}_round}}" if is_repeated else name
        option = f", name=f{label!r}" if self.are_named else ""
        items = random.choice(WRAPPERS).format(f"step.{walk.call}{option})")
        head = f"for {name} in {items}:"
        if random.random() < 0.2:
            head = f"{name}s = iter({items})\nfor {name} in {name}s:"
        path = (*outer, f"{label}:{{{walk.number.format(name)}}}")
        loop = block(head, self.item(name, walk, path))
        if is_repeated:
            loop = block(f"for {name}_round in 'xy':", loop)
        if random.random() < 0.15:
            loop = block("try:", loop) + block("finally:", "step.checkpoint()")
        if random.random() < 0.15:
            loop = block(f"def walk_{name}():", loop) + f"walk_{name}()\n"
        behind = self.maybe(0.3, "step.checkpoint()") + self.maybe(0.3, "trouble(step)")
        behind += self.maybe(0.2 * (not outer), "with step.atomic(): pass")
        return "\n".join([loop, *behind, ""])

    def item(self, name, walk, path):
        here, rows = f"f'{'/'.join(path)}'", walk.rows.format(name)
        tally = f"self.state[{name!r}] = self.state.get({name!r}, 0) + 1"

        def when(action):
            return f"if {walk.number.format(name)} == {self.random.randint(1, ROWS)}: {action}"

        inner_loops = self.random.choice([[0, 0, 1, 2], [0, 0, 0, 0, 0, 1], [0]][len(path) - 1])
        return "\n".join(
            [
                *self.maybe(0.5, "trouble(step)  # a fix goes here"),
                *self.maybe(0.2, when("continue")),
                *self.maybe(0.5, f"step.count({name!r})"),
                *self.maybe(0.2, "step.checkpoint()"),
                *(self.loop(path) for _ in range(inner_loops)),
                *self.maybe(0.5, tally),
                *self.maybe(0.4, when("break")),
                *self.maybe(0.5 * bool(rows), f"site_edits({rows})"),
                "with step.skipping(KeyError), step.atomic():",
                f"    trace({here})",
                f"    self.state.setdefault('done', []).append({here})",
                *self.maybe(0.3, "    self.state['done'].append(step.idempotency_key)"),
                "    step.count('done')",
                *self.maybe(bool(rows), f"    for row in {rows}: row.hits += 1; row.save()"),
                *self.maybe(0.3, "    trouble(None)"),
                *self.maybe(0.3, "    " + when(f"raise KeyError({here})")),
                *self.maybe(0.5 * self.works_behind_commits, tally, "step.checkpoint()"),
                *self.maybe(0.5 * self.works_behind_commits, when("break")),
            ]
        )


def block(head, body):
    return f"{head}\n{indent(body, '    ')}\n"


class Result(NamedTuple):
    traces: list[str]
    hits: list[int]
    state: dict
    counts: dict
    skips: list[str]


class Trial:
    """One job, with a fault at some of the points that it passes."""

    def __init__(self, job_type, site, faults):
        self.job_type, self.site, self.faults = job_type, site, faults
        self.points, self.edits = 0, Counter()

    def next_fault(self):
        self.points += 1
        return self.faults.get(self.points)

    def trouble(self, step):
        fault = self.next_fault()
        if fault == "error":
            raise ValueError
        if fault == "wait" and step:
            step.wait(60)

    def strike(self, runner, point):
        if action := {"stop": stop, "crash": crash}.get(self.next_fault()):
            action(runner)

    def site_edits(self, rows):
        # The loop has read its page by now, so its instances are out of date.
        with self.site.cursor() as cursor:
            for row in rows:
                update = f"UPDATE {Row._meta.db_table} SET value = value + 1 WHERE id = %s"
                cursor.execute(update, [row.pk])
                self.edits[row.pk] += 1

    def deploy(self, body):
        names = {"Row": Row, "trace": trace, "trouble": self.trouble, "site_edits": self.site_edits}
        self.job_type.work = compiled(body, **names)

    def run(self, body, later_body):
        """Return the result or the refusal. The later body is deployed after one execution."""
        Trace.objects.all().delete()
        Row.objects.update(value=0, hits=0)
        self.deploy(body)
        job = self.job_type.enqueue()
        self.job_type.objects.update(run_key=UUID(int=1))
        with observing(self.strike):
            while run_once(job).status != "succeeded":
                self.deploy(later_body)
                if job.status == "failed":
                    if job.errors.last().exception_class.endswith("InvalidStepError"):
                        return str(job.errors.last())
                    job.resume()
                assert job.executions.count() <= len(self.faults), job.errors.last().traceback
        assert +Counter(dict(Row.objects.values_list("pk", "value"))) == self.edits
        hits = list(Row.objects.order_by("pk").values_list("hits", flat=True))
        return Result(traces(), hits, job.state, job.counts, [s.message for s in job.skipped()])


@pytest.fixture
def trial(define):
    Row.objects.bulk_create(Row(pk=pk, value=0) for pk in range(1, ROWS + 1))
    job_type = define(lambda self: self.step("work"))
    with closing(connections.create_connection("default")) as site:
        yield lambda faults=(): Trial(job_type, site, dict(faults))


def faults_anywhere(random, straight, kinds=FAULTS):
    points = random.sample(range(1, straight.points + 5), min(straight.points, 8))
    return {point: random.choice(kinds) for point in points}


@pytest.mark.parametrize("seed", range(JOBS))
def test_an_ordinary_job_ends_the_same_and_is_never_refused(trial, monkeypatch, seed):
    random = Random(seed)
    # Code behind a commit is promised a run after a stop, but not after a crash or an error.
    is_only_stopped = seed % 4 == 3
    author = Author(random, works_behind_commits=is_only_stopped)
    body = "".join(author.loop() for _ in range(random.randint(1, 3)))
    fix = random.choice(["", "; abs(limit)", "; step.log.debug('%s of %s', limit, self.pk)"])
    fixed = "limit = 5\n" + body.replace("  # a fix goes here", fix, random.randint(1, 3))
    if random.random() < 0.5:
        monkeypatch.setitem(unsaved_steps, "work", Moment.CHECKPOINT)

    straight = trial()
    expected = straight.run(body, body)
    faults = faults_anywhere(random, straight, ["stop"] if is_only_stopped else FAULTS)
    assert isinstance(expected, Result), body
    assert trial(faults).run(body, fixed) == expected, body


@pytest.mark.parametrize("seed", range(JOBS // 2))
def test_a_job_whose_loops_have_moved_does_each_item_once_or_is_refused(trial, seed):
    random = Random(seed)
    author = Author(random)
    old, added = [author.loop() for _ in range(random.randint(2, 3))], author.loop()
    new = random.choice([old[1:], old[:-1], old[::-1], [added, *old], [*old, added]])
    old, new = "".join(old), "".join(new)

    straight = trial()
    before = set(straight.run(old, old).traces)
    moved = trial(faults_anywhere(random, straight)).run(old, f"trace('deployed')\n{new}")
    if isinstance(moved, str):
        assert "Put them back as they were" in moved
        return
    done = [label for label in moved.traces if label != "deployed"]
    wanted = set(trial().run(new, new).traces) if "deployed" in moved.traces else before
    assert len(done) == len(set(done)), (old, new)
    assert wanted <= set(done) <= wanted | before, (old, new)
