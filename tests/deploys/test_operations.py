"""`EnqueueJob`, `RequireJob` and `self.apps`, under the real `migrate` command."""

import sqlite3
import threading
from contextlib import nullcontext

import pytest
from django.apps import apps
from django.core.management import CommandError
from django.db import IntegrityError, connection, connections, migrations, models

from django_continuations import ContinuationError, registry
from django_continuations.broker import messages
from django_continuations.execution import inline
from django_continuations.models import BatchJob, BatchJobEvent
from django_continuations.operations import EnqueueJob, RequireJob
from django_continuations.testing import crash_during_step
from tests.deploys.migrating import accounts, fresh
from tests.steps.jobs import Flaky, run_out
from tests.support.project import CHECKOUT
from tests.support.waiting import wait_until

__all__ = ["accounts", "fresh"]

FILL = "accounts.Fill"
OUR_MIGRATIONS = sorted(
    path.name[:4] for path in CHECKOUT.glob("django_continuations/migrations/0*")
)


@pytest.fixture
def fill(define):
    """A job type that adds to each person's hits, and calls its `hook` with their id."""

    def perform(self, by=1, tags=None):
        @self.step
        def fill(step):
            for person in step.iterate(self.apps.get_model("accounts", "Person").objects.all()):
                type(self).hook(person.pk)
                with step.atomic():
                    person.hits += by
                    person.save()

    return define(perform, job_type=FILL, hook=lambda pk: None)


def test_enqueue_job_stores_one_job_for_its_arguments_without_redis(accounts, fill, monkeypatch):
    monkeypatch.setattr(messages, "send", lambda *args, **kwargs: pytest.fail("Redis was asked."))
    accounts.add(EnqueueJob(FILL, arguments={"by": 2, "tags": {"a": 1, "b": 2}}))
    accounts.add(EnqueueJob(FILL, {"tags": {"b": 2, "a": 1}, "by": 2}), EnqueueJob(FILL))

    accounts.migrate()

    assert [
        (job.arguments["by"], job.status, job.started_by) for job in fill.objects.order_by("id")
    ] == [
        (2, "enqueued", "migration accounts.0002"),
        (1, "enqueued", "migration accounts.0003"),
    ]


@pytest.mark.databases("sqlite")
def test_enqueue_job_waits_for_the_sites_write_lock(accounts, fill):
    def start_writing(apps, schema_editor):
        site.execute("BEGIN IMMEDIATE")
        commit.start()

    name = connection.settings_dict["NAME"]
    site = sqlite3.connect(name, isolation_level=None, check_same_thread=False)
    commit = threading.Timer(0.3, site.close)
    accounts.add(migrations.RunPython(start_writing), EnqueueJob(FILL))

    accounts.migrate()

    commit.join()
    assert fill.objects.count() == 1


def test_a_worker_finds_the_job_without_a_message(accounts, workers):
    accounts.add(EnqueueJob("testapp.OperatedCount", {"items": 2}))
    accounts.migrate()
    workers.burst()
    assert BatchJob.objects.get().status == "succeeded"


def test_a_migration_that_fails_leaves_no_job(accounts, fill):
    accounts.add(EnqueueJob(FILL), migrations.RunPython(lambda apps, editor: 1 / 0))
    with pytest.raises(ZeroDivisionError):
        accounts.migrate()
    assert fill.objects.count() == (0 if connection.features.can_rollback_ddl else 1)


def test_require_job_runs_the_enqueued_job_on_the_models_of_its_time(accounts, fill):
    accounts.seed(3)
    accounts.add(EnqueueJob(FILL))
    accounts.add(RequireJob(FILL), atomic=False)
    accounts.add(migrations.RenameField("person", "hits", "visits"), RequireJob(FILL, run=False))

    out = accounts.migrate()

    assert [person.visits for person in accounts.people()] == [1, 1, 1]
    assert f"{fill.objects.get()} has succeeded, with 3 of 3 done." in out
    assert fill.objects.get().apps is apps


@pytest.mark.parametrize("fault", ["error", "crash"])
def test_migrate_resumes_the_job_when_it_is_run_again(accounts, fill, fault):
    accounts.seed()
    accounts.add(RequireJob(FILL), atomic=False)
    crashing = crash_during_step(fill, "fill", after_items=3)
    if fault == "error":
        fill.hook, crashing = Flaky(3), nullcontext()
    message = r"has failed in step 'fill', with 2 of 5 done\. \w+Error"
    with pytest.raises(CommandError, match=message), crashing:
        accounts.migrate()
    assert (accounts.applied(), accounts.hits()) == (["0001"], [1, 1, 0, 0, 0])

    assert accounts.migrate(verbosity=0) == ""

    assert (accounts.applied(), accounts.hits()) == (["0001", "0002"], [1] * 5)
    assert fill.objects.count() == 1


def test_a_step_that_is_not_repeatable_still_waits_for_a_person_after_a_crash(accounts, define):
    def perform(self):
        self.step(lambda step: step.set(1), name="pay", repeatable=False)

    pay = define(perform)
    accounts.add(RequireJob(pay.job_type), atomic=False)
    with pytest.raises(CommandError), crash_during_step(pay, "pay", cursor=1):
        accounts.migrate()

    with pytest.raises(CommandError, match="not repeatable"):
        accounts.migrate()
    pay.objects.get().resume()
    accounts.migrate()


def test_require_job_waits_for_the_process_that_is_running_the_job(accounts, define, monkeypatch):
    is_awaited, threads = threading.Event(), []

    def perform(self):
        @self.step
        def work():
            threads.append(threading.current_thread())
            assert is_awaited.wait(20)

    def work_elsewhere():
        slow.objects.get().resume_now()
        connections.close_all()

    slow = define(perform)
    accounts.add(EnqueueJob(slow.job_type))
    accounts.migrate()
    accounts.add(RequireJob(slow.job_type), atomic=False)
    worker = threading.Thread(target=work_elsewhere)
    worker.start()
    wait_until(lambda: threads)
    sleep = inline.time.sleep

    def note_waiting(seconds):
        if threading.current_thread() is not worker:
            is_awaited.set()
        sleep(0.01)

    monkeypatch.setattr(inline.time, "sleep", note_waiting)
    accounts.migrate()
    worker.join()

    assert (threads, slow.objects.get().status) == ([worker], "succeeded")


def test_without_run_it_stops_the_migration_and_says_how_far_the_job_is(accounts, fill):
    accounts.seed()
    accounts.add(RequireJob(FILL, {"by": 2}, run=False))
    with pytest.raises(CommandError, match=r"accounts\.Fill has not been started"):
        accounts.migrate()
    accounts.migrate(fake=True)
    accounts.add(EnqueueJob(FILL))
    accounts.add(RequireJob(FILL, run=False))

    with pytest.raises(CommandError, match=r"accounts\.Fill #\d+ is enqueued"):
        accounts.migrate()

    assert accounts.hits() == [0] * 5


def test_a_cancelled_job_stops_the_migration_until_it_is_restarted(accounts, fill):
    accounts.add(EnqueueJob(FILL))
    accounts.migrate()
    fill.objects.get().cancel()
    accounts.add(RequireJob(FILL), atomic=False)

    with pytest.raises(CommandError, match=r"cancelled.*[Rr]estart"):
        accounts.migrate()
    fill.objects.get().restart()
    accounts.migrate()


def test_a_job_that_has_succeeded_needs_its_class_no_more(accounts, fill):
    accounts.add(RequireJob(FILL), atomic=False)
    accounts.migrate()
    del registry._types[FILL]
    accounts.add(EnqueueJob(FILL), RequireJob(FILL))
    accounts.migrate()

    accounts.add(EnqueueJob("accounts.Gone"))
    with pytest.raises(CommandError, match=r"no job type 'accounts\.Gone'"):
        accounts.migrate()


@pytest.mark.databases("sqlite", "postgresql")
def test_running_a_job_in_the_migrations_transaction_is_refused(accounts, fill):
    accounts.add(RequireJob(FILL))
    with pytest.raises(CommandError, match="atomic = False"):
        accounts.migrate()
    assert not fill.objects.exists()


@pytest.mark.parametrize("atomic", [True, False])
def test_run_now_and_resume_now_are_refused_in_a_migration(accounts, fill, atomic):
    def run_by_hand(apps, schema_editor):
        for call in (fill.run_now, job.resume_now):
            with pytest.raises(ContinuationError, match="RequireJob"):
                call()

    job = fill.enqueue()
    accounts.add(migrations.RunPython(run_by_hand), atomic=atomic)
    accounts.migrate()
    assert (accounts.applied(), fill.objects.get().status) == (["0001", "0002"], "enqueued")


def test_plan_sqlmigrate_and_fake_start_nothing(accounts, fill):
    accounts.add(EnqueueJob(FILL), RequireJob(FILL))

    assert f"Enqueue job {FILL}\n    Require job {FILL}" in accounts.migrate(plan=True)
    for options in ({}, {"backwards": True}):
        assert f"-- Require job {FILL}" in accounts.command(
            "sqlmigrate", "accounts", "0002", **options
        )
    accounts.migrate(fake=True)

    assert (accounts.applied(), fill.objects.count()) == (["0001", "0002"], 0)


@pytest.mark.parametrize("restartable", [True, False])
def test_a_job_starts_over_only_if_the_migration_that_started_it_was_unapplied(
    accounts, fill, restartable
):
    fill.restartable = restartable
    accounts.seed(1)
    accounts.add(EnqueueJob(FILL))
    accounts.add(RequireJob(FILL), atomic=False)
    accounts.migrate("accounts", "0002")
    accounts.migrate("accounts", "0001")
    assert fill.objects.get().status == "cancelled"

    for back_to, hits in [("0001", 1), ("0002", 1), ("0001", 2)]:
        accounts.migrate("accounts", back_to)
        accounts.migrate()
        assert accounts.hits() == [hits]
    assert fill.objects.count() == (1 if restartable else 3)


def test_a_job_in_a_migration_has_its_foreign_keys_checked(accounts, define):
    def perform(self):
        with pytest.raises(IntegrityError):
            BatchJobEvent.objects.create(job_id=-1, kind="paused", step_index=0)

    accounts.add(RequireJob(define(perform).job_type), atomic=False)
    accounts.add(migrations.AddField("person", "age", models.IntegerField(default=0)))
    accounts.migrate()


@pytest.mark.django_db(transaction=True, databases="__all__")
def test_another_alias_never_runs_the_job_but_keeps_its_rows_from_passing(accounts, fill):
    accounts.add(EnqueueJob(FILL))
    accounts.add(RequireJob(FILL), atomic=False)
    other = connections["other"]
    try:
        accounts.migrate("accounts", "0001", database="other")
        other.cursor().execute("INSERT INTO accounts_person (name, hits) VALUES ('Ann', 0)")
        with pytest.raises(CommandError, match="has not been started"):
            accounts.migrate(database="other")
        assert not fill.objects.exists()
    finally:
        accounts.migrate("accounts", "zero", database="other")


class JobsElsewhere:
    def db_for_read(self, model, **hints):
        return "other" if issubclass(model, BatchJob) or is_ours(model._meta.app_label) else None

    db_for_write = db_for_read

    def allow_migrate(self, db, app_label, **hints):
        return (db == "other") == is_ours(app_label)


def is_ours(app_label):
    return app_label == "django_continuations"


@pytest.mark.django_db(transaction=True, databases="__all__")
def test_jobs_on_another_database_are_enqueued_resumed_and_unapplied(accounts, fill, settings):
    settings.DATABASE_ROUTERS = [JobsElsewhere()]
    fill.hook = Flaky(2)
    accounts.seed(3)
    accounts.add(EnqueueJob(FILL))
    accounts.add(RequireJob(FILL), atomic=False)

    with pytest.raises(CommandError, match="has failed"):
        accounts.migrate()
    accounts.migrate()
    assert (accounts.hits(), BatchJob.objects.using("other").get().status) == ([1] * 3, "succeeded")

    accounts.migrate("accounts", "0001")
    accounts.migrate()
    assert (accounts.hits(), BatchJob.objects.using("default").count()) == ([2] * 3, 0)


@pytest.mark.databases("sqlite", "postgresql")
@pytest.mark.django_db(transaction=True, databases="__all__")
def test_a_job_on_another_database_may_not_start_ahead_of_its_migration(accounts, fill, settings):
    settings.DATABASE_ROUTERS = [JobsElsewhere()]
    accounts.add(migrations.RunPython(migrations.RunPython.noop), EnqueueJob(FILL))

    with pytest.raises(CommandError, match="a migration of its own"):
        accounts.migrate()

    assert not fill.objects.exists()


def test_on_a_fresh_database_it_brings_this_apps_migrations_forward(fresh, fill):
    fresh.add(EnqueueJob(FILL))
    fresh.add(RequireJob(FILL, run=False))

    fresh.migrate()

    assert fill.objects.get().status == "succeeded"
    assert fresh.applied("django_continuations") == OUR_MIGRATIONS
    assert "No migrations to apply" in fresh.migrate()
    fresh.migrate("django_continuations", "zero")
    fresh.migrate("accounts", "zero")


def test_in_an_upgrade_it_brings_this_apps_migrations_forward(fresh, fill):
    fresh.migrate("django_continuations", "0001")
    fresh.seed(2)
    fresh.add(
        RequireJob(FILL), atomic=False, dependencies=[("django_continuations", "0001_initial")]
    )

    fresh.migrate("accounts")

    assert (fresh.hits(), fresh.applied("django_continuations")) == ([1, 1], OUR_MIGRATIONS)
    fresh.migrate("django_continuations", "0001")
    fresh.migrate("accounts", "zero")


def test_a_test_database_runs_the_job_even_without_run(fresh, fill, monkeypatch):
    def add_person(apps, schema_editor):
        apps.get_model("accounts", "Person").objects.create(name="Ann")

    fresh.add(migrations.RunPython(add_person), EnqueueJob(FILL))
    fresh.add(RequireJob(FILL, run=False))
    monkeypatch.setitem(connection.settings_dict["TEST"], "NAME", connection.settings_dict["NAME"])

    connection.creation.create_test_db(verbosity=0, keepdb=True)

    assert fresh.hits() == [1]


def test_a_job_types_own_apps_wins(define):
    def perform(self):
        self.apps = ["shop"]
        assert self.apps == ["shop"]

    assert run_out(define(perform).enqueue()).status == "succeeded"


def test_run_now_with_once_per_resumes_the_unfinished_job_and_then_only_reports(define):
    flaky, seen = Flaky(2), []

    def perform(self):
        @self.step
        def work(step):
            for number in step.iterate([1, 2, 3]):
                flaky(number)
                seen.append(number)

    today = define(perform).using(once_per="today")
    executions = [today.run_now() for _ in range(3)]

    assert [each.outcome for each in executions] == ["failed", "succeeded", "succeeded"]
    assert (seen, executions[1], BatchJob.objects.count()) == ([1, 2, 3], executions[2], 1)
