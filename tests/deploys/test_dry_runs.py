"""A dry run is a whole run that leaves the project's data as it was."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import pytest
from django.contrib.auth.models import User
from django.db import IntegrityError, connection, connections, transaction
from django.db.models import F

from django_continuations import ContinuationError
from django_continuations.execution import dry_run
from django_continuations.models import BatchJob, BatchJobEvent
from django_continuations.sources.queryset import planning
from django_continuations.testing import crash_during_step, interrupt_during_step
from tests.steps.jobs import Flaky, failure, finish, make_rows, run_once, trace, traces
from tests.steps.test_other_connections import closing, in_event_loop, in_pool, in_thread
from tests.support.waiting import wait_until
from tests.testapp.jobs.operated import OperatedCount
from tests.testapp.models import Row, Trace

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")


@pytest.fixture
def rehearse(define):
    """Turn `work(job, step)` into an enqueued dry run, whose only step is named "work"."""

    def rehearse(work=None, **options):
        if work is None:
            return lambda work: rehearse(work, **options)

        def perform(self):
            self.step(lambda step: work(self, step), name="work", **options)

        return define(perform, supports_dry_run=True).using(dry_run=True).enqueue()

    return rehearse


def written(job):
    return {
        table.removeprefix("testapp_"): tuple(rows) for table, *rows in dry_run.report(job).tables
    }


def hits():
    return list(Row.objects.order_by("pk").values_list("hits", flat=True))


def hit(row):
    Row.objects.filter(pk=row.pk).update(hits=F("hits") + 1)


def test_a_job_type_must_promise_to_support_it(define):
    with pytest.raises(ContinuationError, match="supports_dry_run = True"):
        define(lambda self: None).using(dry_run=True)


@pytest.mark.parametrize(
    "in_test_case",
    [False, pytest.param(True, marks=pytest.mark.django_db(databases="__all__"))],
)
def test_every_kind_of_write_is_counted_and_undone_on_every_alias(rehearse, in_test_case):
    first, *_ = make_rows(3)
    hooks = []

    @rehearse
    def job(self, step):
        assert self.is_dry_run
        made = Row.objects.create(value=9)
        made.refresh_from_db()
        Row.objects.bulk_create([Row(value=10), Row(value=11)])
        with transaction.atomic(durable=True):
            Row.objects.filter(value__lt=3).update(hits=5)
            transaction.on_commit(lambda: hooks.append("in a block"))
            with suppress(ValueError), transaction.atomic():
                trace("in a savepoint that is rolled back")
                raise ValueError
        with suppress(ValueError), transaction.atomic():
            trace("rolled back")
            raise ValueError
        transaction.on_commit(lambda: hooks.append("outside"))
        connection.cursor().execute(f"/* raw */ delete from testapp_row where id = {first.pk}")
        Trace.objects.using("other").create(label="elsewhere")
        assert Row.objects.count() == 5

    waiting_hooks = len(connection.run_on_commit)
    assert finish(job).is_dry_run
    assert written(job) == {"row": (3, 3, 1), "trace": (1, 0, 0)}
    assert (hits(), traces(), Trace.objects.using("other").count(), hooks) == ([0] * 3, [], 0, [])
    assert len(connection.run_on_commit) == waiting_hooks


@pytest.mark.parametrize("fault", [interrupt_during_step, crash_during_step])
@pytest.mark.parametrize("atomic", [False, True])
def test_it_resumes_and_counts_each_row_once(rehearse, fault, atomic):
    make_rows(5)

    @rehearse
    def job(self, step):
        for row in step.iterate(Row.objects.all()):
            with step.skipping(IntegrityError), step.atomic() if atomic else nullcontext():
                if row.value == 1:
                    Row.objects.create(pk=row.pk, value=0)
                hit(row)
                self.state["seen"] = self.state.get("seen", 0) + 1

    with fault(type(job), "work", after_items=3):
        assert run_once(job).status == "enqueued"

    assert (finish(job).state, len(list(job.skipped()))) == ({"seen": 4}, 1)
    assert (written(job), hits()) == ({"row": (0, 4, 0)}, [0] * 5)


def test_an_error_and_an_atomic_step_commit_nothing(rehearse):
    flaky = Flaky(error=ContinuationError)

    def work(self, step):
        trace("written")
        flaky()

    plain, atomic = rehearse(work), rehearse(lambda self, step: trace("written"), atomic=True)

    assert "bad" in failure(plain)
    assert (written(finish(atomic)), traces()) == ({"trace": (1, 0, 0)}, [])


def test_an_items_locks_are_freed_at_its_checkpoint(rehearse):
    first, _ = make_rows(2)

    @rehearse
    def job(self, step):
        for row in step.iterate(Row.objects.all()):
            if row != first:
                seen.append(Row.objects.get(pk=first.pk).hits)
                in_step.set()
                assert site_wrote.wait(20)
            hit(row)

    def site():
        assert in_step.wait(20)
        Row.objects.filter(pk=first.pk).update(hits=7)
        site_wrote.set()
        connections.close_all()

    seen, in_step, site_wrote = [], threading.Event(), threading.Event()
    thread = threading.Thread(target=site)
    thread.start()
    finish(job)
    thread.join()

    assert (seen, hits()) == ([0], [7, 0])


def test_a_step_with_no_checkpoint_holds_its_changes_only_for_a_while(rehearse, monkeypatch):
    monkeypatch.setattr(dry_run.connection, "HOLD_SECONDS", 0)

    @rehearse
    def job(self, step):
        trace("first")
        assert traces() == []

    assert written(finish(job)) == {"trace": (1, 0, 0)}


@pytest.mark.parametrize("elsewhere", [in_thread, in_pool, in_event_loop])
@pytest.mark.parametrize("job_thread", [lambda run: run(), in_thread], ids=["main", "other"])
def test_the_steps_own_threads_may_not_write(rehearse, elsewhere, job_thread):
    def write():
        Trace.objects.using("other").create(label="stray")

    job = rehearse(lambda self, step: elsewhere(write))
    job_thread(lambda: run_once(job))

    assert "A thread or an event loop" in failure(job)
    assert not Trace.objects.using("other").exists()


def test_a_pool_of_the_sites_refuses_only_what_the_dry_run_gives_it(rehearse):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(trace, "before").result()
        job = rehearse(lambda self, step: pool.submit(trace, "stray").exception())
        assert "A thread or an event loop" in failure(job)
        pool.submit(trace, "after").result()
        pool.submit(connections.close_all)

    assert traces() == ["before", "after"]


def test_a_thread_that_outlives_the_dry_run_may_not_write_either(rehearse):
    has_ended = threading.Event()
    thread = threading.Thread(target=closing(lambda: has_ended.wait(20) and trace("late")))

    finish(rehearse(lambda self, step: thread.start()))
    has_ended.set()
    thread.join()

    assert traces() == []


def test_a_library_that_watches_transactions_sees_every_write_rolled_back(rehearse, monkeypatch):
    pending, committed = [], []
    enter, leave = transaction.Atomic.__enter__, transaction.Atomic.__exit__

    def entering(block):
        if block.using == "other":
            pending.append([])
        enter(block)

    def leaving(block, error, *details):
        leave(block, error, *details)
        if block.using == "other" and (writes := pending.pop()) and not error:
            (pending[-1] if pending else committed).extend(writes)

    @rehearse
    def job(self, step):
        for label in step.iterate(["a", "b"]):
            with transaction.atomic("other"):
                pending[-1].append(Trace.objects.using("other").create(label=label))

    monkeypatch.setattr(transaction.Atomic, "__enter__", entering)
    monkeypatch.setattr(transaction.Atomic, "__exit__", leaving)

    assert (written(finish(job)), pending, committed) == ({"trace": (2, 0, 0)}, [], [])


def test_a_connection_that_is_opened_again_changes_nothing(rehearse):
    @rehearse
    def job(self, step):
        connection.close()
        trace("after")

    assert (written(finish(job)), traces()) == ({"trace": (1, 0, 0)}, [])


@pytest.mark.parametrize("sql", ["commit", "DELETE FROM testapp_row; commit", "SET autocommit=1"])
def test_a_statement_that_would_commit_is_refused(rehearse, sql):
    @rehearse
    def job(self, step):
        trace("before")
        connection.cursor().execute(step_sql)

    step_sql = "TRUNCATE testapp_row" if (connection.vendor, sql) == ("mysql", "commit") else sql
    assert ("can't undo" in failure(job), traces()) == (True, [])


@pytest.mark.databases("postgresql", "mariadb")
def test_a_bad_foreign_key_is_skipped_as_in_a_real_run(rehearse):
    @rehearse
    def job(self, step):
        for job_id in step.iterate([-1]):
            with step.skipping(IntegrityError), step.atomic():
                BatchJobEvent.objects.create(job_id=job_id, kind="paused", step_index=0)

    assert (len(list(finish(job).skipped())), written(job)) == (1, {})


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize(
    "sql", ["SET dry_run.tenant = 'acme'", "SELECT set_config('dry_run.tenant', 'acme', false)"]
)
def test_settings_and_iterators_outlive_a_checkpoint(rehearse, sql):
    make_rows(3)

    def tenant():
        cursor = connection.cursor()
        cursor.execute("SHOW dry_run.tenant")
        return cursor.fetchone()[0]

    @rehearse
    def job(self, step):
        connection.cursor().execute(sql)
        for row in Row.objects.iterator(chunk_size=1):
            hit(row)
            step.checkpoint()
        assert tenant() == "acme"
        connection.cursor().execute("RESET dry_run.tenant")

    assert (written(finish(job)), tenant()) == ({"row": (0, 3, 0)}, "")


def test_a_table_that_is_too_large_to_count_is_estimated_and_walked(rehearse, monkeypatch):
    monkeypatch.setattr(planning, "COUNTED_ROWS", 2)
    make_rows(5)

    @rehearse
    def job(self, step):
        for rows in step.querysets(Row.objects.all()):
            rows.update(hits=1)

    assert (written(finish(job)), hits()) == ({"row": (0, 5, 0)}, [0] * 5)


def test_shares_and_children_are_dry_too_and_a_plain_enqueue_is_undone(define):
    make_rows(4)
    child = define(
        lambda self: self.step(lambda: trace("child"), name="work"), supports_dry_run=True
    )

    def perform(self):
        @self.step(partitions=2)
        def share(step):
            for row in step.iterate(Row.objects.all()):
                hit(row)

        @self.step
        def start(step):
            trace("parent")
            step.enqueue(child)
            child.enqueue()

    job = finish(define(perform, supports_dry_run=True).using(dry_run=True).enqueue())

    assert (hits(), traces(), child.objects.count()) == ([0] * 4, [], 1)
    assert written(job) == {
        "django_continuations_batchjob": (1, 0, 0),
        "row": (0, 4, 0),
        "trace": (2, 0, 0),
    }


def test_a_child_must_promise_to_support_it_too(define, rehearse):
    child = define(lambda self: None)
    assert "supports_dry_run" in failure(rehearse(lambda self, step: step.enqueue(child)))


def test_it_uses_up_no_once_per_and_a_restart_is_dry_with_a_new_report(define):
    job_type = define(
        lambda self: self.step(lambda: trace("x"), name="work"), supports_dry_run=True
    )
    dry = job_type.using(once_per="today", dry_run=True).run_now().job
    dry.restart()
    assert (written(finish(dry)), traces()) == ({"trace": (1, 0, 0)}, [])

    real = job_type.using(once_per="today").run_now().job
    again = job_type.using(once_per="today", dry_run=True).enqueue()

    assert (real.is_dry_run, again.is_dry_run, traces()) == (False, True, ["x"])
    assert BatchJob.objects.count() == 3


def test_a_job_types_own_is_dry_run_wins_and_decides_nothing(define):
    def perform(self):
        self.is_dry_run = True
        self.step(lambda: trace("real"), name="work")

    finish(define(perform).enqueue())
    assert traces() == ["real"]


def test_counts_the_log_events_and_files_are_kept_as_in_a_real_run(define):
    def read(self, file):
        self.step(lambda: self.state.update(text=file.read().decode()), name="read")

    child = define(read, supports_dry_run=True)

    def perform(self):
        @self.step
        def work(step):
            answers = [step.wait_for_event("go"), step.wait_for_event("go")]
            made = Row.objects.create(value=1)
            step.log.warning("Made a row.")
            made.refresh_from_db()
            step.count("rows")
            step.output("answers.txt").write(" ".join(answers))

        self.step(lambda step: step.enqueue(child, self.output_files["answers.txt"]), name="send")

    job = define(perform, supports_dry_run=True).using(dry_run=True).enqueue()
    job.send_event("go", "one")
    job.send_event("go", "two")

    assert (finish(job).counts, written(job)) == ({"rows": 1}, {"row": (1, 0, 0)})
    assert [line.message for line in job.log_lines] == ["Made a row."]
    assert child.objects.get().state == {"text": "one two"}


def test_run_now_inside_a_dry_run_is_refused(define, rehearse):
    inner = define(lambda self: None)
    assert "inside a dry run" in failure(rehearse(lambda self, step: inner.run_now()))


def test_a_killed_worker_leaves_nothing_and_the_next_one_goes_on(workers, monkeypatch):
    monkeypatch.setattr(OperatedCount, "supports_dry_run", True, raising=False)
    job = OperatedCount.using(dry_run=True).enqueue(slow=3)
    stored = BatchJob.objects.filter(pk=job.pk)
    worker = workers.start()
    wait_until(stored.filter(current_step="count", progress_done=3).exists, 60)

    worker.kill_horse()
    trace("go")

    job = wait_until(stored.filter(status="succeeded").first, 60)
    assert (written(job), traces()) == ({"trace": (5, 0, 0)}, ["go"])


def dry_items(define, function, each=Row.objects.all, **options):
    def perform(self):
        self.step(function, name="work", each=each, **options)

    return define(perform, supports_dry_run=True).using(dry_run=True).enqueue()


@pytest.mark.parametrize(
    "options",
    [{}, {"atomic": True}, {"parallel": 3}, {"rate": "1000/s"}, {"partitions": 2}],
    ids=str,
)
def test_save_gives_a_sample_of_old_and_new_values_and_changes_nothing(define, options):
    rows = make_rows(30)

    def work(row, step):
        step.count("seen")
        if row.value == 1:
            row.hits = None
        elif row.value:
            row.hits = row.value

    job = dry_items(define, work, save=["hits"], skip=(IntegrityError,), **options)

    assert (finish(job).counts, len(list(job.skipped()))) == ({"seen": 29}, 1)
    assert (written(job), hits()) == ({"row": (0, 28, 0)}, [0] * 30)
    sample = dry_run.report(job).changes
    assert len(sample) == 20
    assert set(sample) <= {("work", str(row.pk), "hits", "0", str(row.value)) for row in rows[2:]}


def hit_both(row):
    hit(row)
    Trace.objects.using("other").create(label="elsewhere")


async def hit_later(row):
    await Row.objects.filter(pk=row.pk).aupdate(hits=1)
    await Trace.objects.using("other").acreate(label="elsewhere")


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (hit_both, {}),
        (hit_both, {"atomic": True}),
        (hit_both, {"parallel": 3}),
        (hit_later, {}),
        (hit_later, {"parallel": 3}),
    ],
)
def test_an_items_own_writes_are_undone_in_any_thread(define, function, options):
    make_rows(7)
    job = dry_items(define, function, **options)
    assert (written(finish(job)), hits()) == ({"row": (0, 7, 0), "trace": (7, 0, 0)}, [0] * 7)
    assert not Trace.objects.using("other").exists()


def test_the_sample_masks_secrets_and_shortens_values(define):
    User.objects.create(username="ann", password="hunter2")

    def work(user):
        user.password, user.last_name = "swordfish", "x" * 150
        user.email = "e" * 250

    job = dry_items(define, work, User.objects.all, save=["password", "last_name", "email"])

    new = {change.field: change.new for change in dry_run.report(finish(job)).changes}
    assert (new["last_name"], len(new["email"])) == ("x" * 150, 200)
    assert not re.search("hunter2|swordfish", str(job.dry_run_report))
