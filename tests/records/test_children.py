"""`step.enqueue()` and its join."""

from contextlib import suppress
from datetime import timedelta
from uuid import uuid4

import pytest
from django.core.checks import run_checks
from django.core.files.base import ContentFile
from django.db import connection
from django.db.models.functions import Length
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_continuations import InvalidTransitionError
from django_continuations.checks import TAG
from django_continuations.models import BatchJob
from django_continuations.testing import assert_resumable
from django_continuations.transitions import executions, rows
from tests.steps.items import as_the_site
from tests.steps.jobs import Flaky, failure, finish, run_once, run_out, trace, traces


@pytest.fixture
def note(define):
    """A type whose jobs leave one trace each. It fails once for the label "flaky"."""
    flaky = Flaky("flaky")

    def perform(self, label, extra=None):
        self.step(lambda: (flaky(label), trace(label)), name="note", atomic=True)

    return define(perform)


@pytest.fixture
def parent_of(define):
    """Make a type with `work(job, step)` as its step "work", and then a step that traces "end"."""

    def parent_of(work, options=None, **step_options):
        def perform(self):
            self.step(lambda step: work(self, step), name="work", **step_options)
            self.step(lambda: trace("end"), name="end", atomic=True)

        return define(perform, **options or {})

    return parent_of


@pytest.fixture
def tree(define):
    """A type whose jobs each have two children, down to a depth. One leaf fails once."""
    flaky = Flaky("ab")

    def perform(self, path="", depth=2):
        @self.step
        def branch(step):
            flaky(path)
            for letter in "ab" if len(path) < depth else "":
                step.enqueue(type(self), path + letter, depth)

        self.step(lambda: trace(path), name="note")

    return define(perform, concurrency=1)


def statuses():
    return set(BatchJob.objects.values_list("status", flat=True))


def test_a_step_ends_with_its_children_and_its_code_runs_once(note, parent_of):
    def work(job, step):
        trace("work")
        step.enqueue(note, "a")
        step.enqueue(note.using(queue="other", run_after=timedelta(hours=1)), label="a")

    job = run_once(parent_of(work).using(started_by="ann").enqueue())

    assert (job.waiting_for, job.message_sent_at, job.completed_steps) == ("children", None, [])
    assert [(type(each), each.started_by, each.waiting_for) for each in job.children("work")] == [
        (note, "ann", "worker"),
        (note, "ann", "time"),
    ]
    finish(job)
    assert traces() == ["work", "a", "a", "end"]
    assert (job.shares("work"), list(job.children("end"))) == ([], [])


def in_a_plain_loop(note, step):
    for label in "aab":
        step.enqueue(note, label, timezone.now())
        step.checkpoint()


def around_a_loop(note, step):
    step.enqueue(note, "a")
    for label in step.iterate(["a"]):
        with step.atomic():
            step.enqueue(note, label)
    step.enqueue(note, "b")


def ahead_of_a_cursor(note, step):
    with suppress(KeyError):
        {}["a handler that jumps back is no loop"]
    step.enqueue(note, "b", uuid4())
    for _ in range(step.cursor, 2):
        step.enqueue(note, "a")
        step.advance()


def in_nested_loops(note, step):
    for _ in step.iterate([1]):
        step.enqueue(note, "b")
        for batch in step.batches(["a", "a"], size=1):
            step.enqueue(note, batch[0])


def before_waits(note, step):
    for label in step.iterate(["a", "a", "b"]):
        step.enqueue(note, label, uuid4())
        step.wait_for_event("go")


@pytest.mark.parametrize(
    "work", [in_a_plain_loop, around_a_loop, ahead_of_a_cursor, in_nested_loops, before_waits]
)
def test_each_child_starts_exactly_once_after_any_fault(note, parent_of, work):
    def observe():
        return sorted(traces()[:-1]), traces()[-1]

    job_type = parent_of(lambda job, step: work(note, step), start=0)

    observed = assert_resumable(job_type, observe=observe, events={"go": None}, sample=4)

    assert observed == (["a", "a", "b"], "end")


@pytest.mark.parametrize("once_per", [None, "jan"])
def test_a_step_that_polls_starts_its_child_once(note, parent_of, once_per):
    def work(job, step):
        step.enqueue(note.using(once_per=once_per), "a", {"at": timezone.now()})
        step.resumed or step.wait(1)

    finish(parent_of(work).enqueue())

    assert traces() == ["a", "end"]


def test_a_call_is_not_taken_for_one_that_is_now_passed_over(note, parent_of):
    def work(job, step):
        def start(label):
            step.enqueue(note, label)

        if not step.resumed:
            start("a")
        step.wait_for_event("go")
        start("b")

    job = run_out(parent_of(work).enqueue())
    job.send_event("go")

    finish(job)
    assert traces() == ["a", "b", "end"]


def test_a_plain_loop_may_gain_an_item_in_front(note, parent_of):
    def work(job, step):
        for label in "cab" if step.resumed else "ab":
            step.enqueue(note, label)
        step.resumed or step.wait(1)

    finish(parent_of(work).enqueue())

    assert traces() == ["a", "b", "c", "end"]


@pytest.mark.parametrize("where", ["a plain loop", "an item's plain loop", "a poll"])
def test_other_arguments_that_may_mean_other_work_are_refused(note, parent_of, where):
    def start(step):
        for label in "b" if step.resumed else "a":
            step.enqueue(note, label)
        step.wait_for_event("go")

    def work(job, step):
        if where == "a poll":
            step.enqueue(note, "b" if step.resumed else "a")
            step.resumed or step.wait(1)
        elif where == "a plain loop":
            start(step)
        else:
            for _ in step.iterate([1]):
                start(step)

    job = run_once(parent_of(work).enqueue())
    job.send_event("go")

    assert "has run again with other arguments" in failure(job)
    assert traces() == ["a"]


def test_a_rolled_back_item_starts_no_child(note, parent_of):
    def work(job, step):
        for number in step.iterate(range(2)):
            with step.skipping(ZeroDivisionError), step.atomic():
                step.enqueue(note, str(number))
                1 / number

    finish(parent_of(work).enqueue())

    assert traces() == ["1", "end"]


@pytest.mark.parametrize("inline", [False, True], ids=["on workers", "run_now"])
def test_an_item_can_wait_for_an_event_from_its_own_child(define, parent_of, inline):
    def reply(self, number):
        self.step(lambda: self.parent_job.send_event("reply", number * 2), name="reply")

    def work(job, step):
        for number in step.iterate([1, 2]):
            step.enqueue(child, number)
            trace(step.wait_for_event("reply"))

    child, job_type = define(reply), parent_of(work)
    job = job_type.run_now().job if inline else job_type.enqueue()

    assert finish(job).children("work").count() == 2
    assert traces() == ["2", "4", "end"]


def test_a_failed_child_fails_its_parent_once_the_rest_have_ended(note, parent_of):
    def work(job, step):
        for label in ("flaky", "b"):
            step.enqueue(note, label)

    job = parent_of(work).enqueue()

    assert failure(job).startswith("ChildFailedError: 1 of 2 child jobs failed.")
    assert traces() == ["b"]
    finish(job)
    assert traces() == ["b", "flaky", "end"]


@pytest.mark.parametrize("fails", ["before the wait", "during the wait"])
@pytest.mark.parametrize("wait", ["join", "event"])
def test_a_failure_climbs_from_below_any_wait(define, parent_of, fails, wait):
    flaky = Flaky()

    def reply(self):
        self.step(lambda: (flaky(), self.parent_job.send_event("reply")), name="reply")

    def work(job, step):
        step.enqueue(leaf)
        if fails == "before the wait" and not job.children("work").filter(errors__isnull=False):
            step.wait(1)
        if wait == "event":
            step.wait_for_event("reply")

    leaf, middle = define(reply), parent_of(work)
    job = parent_of(lambda job, step: step.enqueue(middle)).enqueue()

    assert "bad None" in failure(job)
    finish(job)
    assert traces() == ["end", "end"]


def test_a_share_cannot_wait_for_an_event_while_its_child_needs_the_slot(define):
    def work(job, step):
        step.enqueue(type(job), True)
        step.wait_for_event("reply")

    def perform(self, is_child=False):
        if not is_child:
            self.step(lambda step: work(self, step), name="work", partitions=2)

    assert "keeps the slot" in failure(define(perform, concurrency=1).enqueue())


def test_children_of_children_share_one_slot_and_a_failure_climbs_to_the_top(tree):
    job = tree.enqueue()
    assert "bad ab" in failure(job)

    tree.objects.filter(status="failed").last().resume()

    assert run_out(job).status == "succeeded"
    assert sorted(traces()) == ["", "a", "aa", "ab", "b", "ba", "bb"]
    assert traces()[-1] == ""


def test_run_now_runs_a_family_in_its_own_slot(tree):
    job = tree.run_now().job
    assert "bad ab" in job.errors.last().message

    assert job.resume_now().succeeded

    assert sorted(traces()) == ["", "a", "aa", "ab", "b", "ba", "bb"]


def test_a_family_that_began_here_is_resumed_on_workers(tree):
    finish(tree.run_now().job)

    assert statuses() == {"succeeded"}


def test_a_child_of_a_share_gets_the_slot_that_the_shares_ran_in(define):
    def perform(self, is_child=False):
        if not is_child:
            self.step(lambda step: step.enqueue(type(self), True), name="work", partitions=2)

    job = finish(define(perform, concurrency=1).enqueue())

    assert [child.status for child in job.children("work")] == ["succeeded"] * 2


def test_pause_resume_and_cancel_reach_every_depth(tree):
    job = run_once(run_once(tree.enqueue(depth=3)))
    with pytest.raises(InvalidTransitionError, match="is a child of job"):
        job.children("branch")[0].pause()

    job.pause()
    assert statuses() == {"paused"}
    job.resume()
    assert statuses() == {"enqueued"}
    job.cancel()
    assert statuses() == {"cancelled"}


@pytest.mark.parametrize(("action", "status"), [("pause", "paused"), ("cancel", "cancelled")])
def test_children_that_start_with_the_last_save_obey_too(note, parent_of, action, status):
    def work(job, step):
        step.enqueue(note, "a")
        getattr(job, action)()

    job = run_out(parent_of(work).enqueue())

    assert (job.children("work").count(), statuses()) == (1, {status})


@pytest.mark.databases("mariadb", "postgresql")
@pytest.mark.django_db(transaction=True)
def test_claiming_a_child_takes_no_lock_on_its_parent(note, parent_of):
    job = run_once(parent_of(lambda job, step: step.enqueue(note, "a")).enqueue())
    child = job.children("work").get()

    # A pause holds this lock as it asks for the children's, so the two would deadlock.
    with rows.locked(job.pk):
        assert as_the_site(lambda: executions.claim(child.pk, executions.make_token(), "worker"))


def test_a_restart_cancels_the_old_children_and_starts_new_ones(note, parent_of):
    job = run_once(parent_of(lambda job, step: step.enqueue(note, "a")).enqueue())
    old = job.children("work").get()
    job.pause()

    job.restart()

    new = finish(job).children("work").get()
    old.refresh_from_db()
    assert (old.status, new.status, traces()) == ("cancelled", "succeeded", ["a", "end"])
    job.restart("end")
    assert finish(job).children("work").get() == new


@pytest.mark.parametrize("by", ["instance", "queryset"])
def test_deleting_an_unfinished_child_fails_its_parent(note, parent_of, by):
    job = run_once(parent_of(lambda job, step: step.enqueue(note, "a")).enqueue())

    (note.objects.get() if by == "instance" else note.objects.all()).delete()

    assert "was deleted before it had succeeded" in failure(job)
    finish(job)
    assert traces() == ["end"]


@pytest.mark.django_db(transaction=True)
def test_a_deleted_share_fails_its_parent_and_a_resume_makes_it_again(parent_of):
    job = run_once(parent_of(lambda job, step: trace(step.partition), partitions=2).enqueue())

    BatchJob.objects.filter(parent_job=job).delete()

    assert "A resume runs it from its start" in failure(job)
    finish(job)
    assert traces() == ["0", "1", "end"]


def test_a_family_can_be_deleted_whole(tree):
    run_once(run_once(tree.enqueue()))

    BatchJob.objects.all().delete()

    assert statuses() == set()


def test_once_per_accepts_only_a_job_that_has_done_the_work(note, parent_of):
    other = note.using(once_per="jan").enqueue("a")
    other.pause()
    job_type = parent_of(lambda job, step: step.enqueue(note.using(once_per="jan"), "a"))

    job = job_type.enqueue()
    assert "is paused, but this step can wait only for its own" in failure(job)
    finish(other)

    finish(job)
    assert traces() == ["a", "end"]


def test_a_child_gets_a_file(define, parent_of):
    def read(self, file):
        self.step(lambda: trace(file.read().decode()), name="read")

    def work(job, step):
        step.enqueue(child, ContentFile(b"text", name="a.txt"))
        step.resumed or step.wait(1)

    child = define(read)
    finish(parent_of(work).enqueue())

    assert traces() == ["text", "end"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda note, step: step.enqueue("testapp.Note"), "takes a job type"),
        (lambda note, step: step.enqueue(note), "missing a required argument"),
        (lambda note, step: step.enqueue(note, {1}), "can't be stored"),
        (lambda note, step: (step.enqueue(note, "a"), step.wait_for_event("a")), "never start"),
    ],
    ids=["a name", "no argument", "a set", "a wait that undoes it"],
)
def test_a_bad_call_fails_the_step_that_made_it(note, parent_of, call, message):
    job = parent_of(lambda job, step: call(note, step), atomic=True).enqueue()

    assert message in failure(job)
    assert BatchJob.objects.count() == 1


def test_many_children_are_paused_and_resumed_in_few_statements(note, parent_of):
    def work(job, step):
        for number in step.iterate(range(300)):
            step.enqueue(note, str(number))

    job = run_once(parent_of(work).enqueue())

    with CaptureQueriesContext(connection) as queries:
        job.pause()
        job.resume()

    assert len(queries) < 50
    assert job.children("work").filter(waiting_for="worker").count() == 300


def test_a_types_own_names_win_over_the_new_ones(define):
    names = ["children", "wake", "send_event", "asend_event", "aenqueue"]
    steps = {name: lambda self, step: step.enqueue(child) for name in names}
    child, job_type = define(lambda self: None), define(steps=names, **steps)

    job = finish(job_type.enqueue())

    assert BatchJob.children(job, "wake").count() == 1
    assert not [
        message
        for message in run_checks(tags=[TAG])
        if message.obj is job_type and message.is_serious()
    ]


def test_shares_that_only_read_a_large_state_store_no_copy_of_it(define):
    def perform(self, ids):
        self.step(lambda: self.state.update(ids=ids), name="gather")
        self.step(lambda step: trace(sum(self.state["ids"] + ids)), name="work", partitions=2)

    ids = list(range(1000))
    job = finish(define(perform).enqueue(ids))

    assert traces() == ["999000", "999000"]
    assert [share.state for share in job.shares("work")] == [{"ids": ids}] * 2
    shares = BatchJob.objects.filter(parent_job=job)
    sizes = shares.values_list(Length("state"), Length("arguments"), Length("events__state"))
    assert max(size or 0 for row in sizes for size in row) < 100
