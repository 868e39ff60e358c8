"""Bad items are recorded, each once, and the job goes on."""

from contextlib import suppress
from random import Random

import pytest
from django.core.exceptions import ValidationError
from django.db import DatabaseError, OperationalError, connection
from django.test.utils import CaptureQueriesContext

from django_continuations import CheckpointError, Csv
from django_continuations.testing import crash_during_step, interrupt_during_step
from tests.steps.jobs import Flaky, failure, finish, make_rows, run_once, trace, traces
from tests.testapp.models import Row


@pytest.fixture
def odd_ones_are_bad(one_step):
    def make(**skipping):
        @one_step
        def job(self, step):
            for item in step.iterate(range(6)):
                with step.skipping(KeyError, ValueError, **skipping), step.atomic():
                    trace(str(item))
                    if item % 2:
                        raise ValueError(f"odd {item}")

        return job

    return make


@pytest.mark.parametrize("items", range(1, 7))
@pytest.mark.parametrize("fault", [interrupt_during_step, crash_during_step])
def test_each_bad_item_is_rolled_back_and_recorded_once(odd_ones_are_bad, fault, items):
    job = odd_ones_are_bad(limit=3)
    with fault(type(job), "work", after_items=items):
        run_once(job)

    assert list(finish(job).skipped()) == [("work", item, f"odd {item}") for item in (1, 3, 5)]
    assert (traces(), job.errors.count(), job.progress.done) == (["0", "2", "4"], 0, 6)


def test_the_limit_is_counted_over_all_executions(odd_ones_are_bad):
    job = odd_ones_are_bad(limit=2)
    with interrupt_during_step(type(job), "work", after_items=4):
        run_once(job)

    assert failure(job).startswith("SkipLimitError: Step 'work' has more than 2 bad items")
    assert (job.errors.get().item, job.cursor, len(list(job.skipped()))) == (5, 4, 2)


def test_catching_the_limit_does_not_lift_it(one_step):
    @one_step
    def job(self, step):
        for _ in step.iterate(range(3)):
            with suppress(Exception), step.skipping(ValueError, limit=0):
                raise ValueError

    assert failure(job).startswith("SkipLimitError")


def test_an_item_that_is_skipped_and_then_fails_is_recorded_once(one_step):
    flaky = Flaky(1)

    @one_step
    def job(self, step):
        for outer in step.iterate(range(2)):
            with step.skipping(KeyError):
                raise KeyError
            for _ in step.iterate(range(2)):
                pass
            flaky(outer)

    assert list(finish(job).skipped()) == [("work", 0, "KeyError"), ("work", 1, "KeyError")]


def test_a_skip_before_a_loop_is_recorded_once(one_step):
    @one_step
    def job(self, step):
        with step.skipping(KeyError):
            raise KeyError
        for _ in step.iterate(range(2)):
            pass

    with interrupt_during_step(type(job), "work"):
        run_once(job)
    assert len(list(finish(job).skipped())) == 1


def test_a_skip_is_named_by_its_key_line_or_cursor(enqueued, tmp_path):
    [row], path = make_rows(1), tmp_path / "a.csv"
    path.write_text("name\n\nbad\n")

    def skip(step):
        with step.skipping(ValueError):
            raise ValueError("bad")

    @enqueued
    def job(self):
        for name, source in {"rows": Row.objects.all(), "lines": Csv(path)}.items():

            @self.step(name=name)
            def walk(step, source=source):
                for _ in step.iterate(source):
                    skip(step)

        self.step(skip, start="page-7")

    found = [(skip.step, skip.key) for skip in finish(job).skipped()]
    assert found == [("rows", row.pk), ("lines", 3), ("skip", "page-7")]


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (ValidationError("Too low."), "Too low."),
        (
            ValidationError({"price": ["Low.", "Odd."], "__all__": "No."}),
            "price: Low. price: Odd. No.",
        ),
    ],
)
def test_a_validation_error_reads_as_sentences(one_step, error, message):
    @one_step
    def job(self, step):
        with step.skipping(ValidationError):
            raise error

    assert [skip.message for skip in finish(job).skipped()] == [message]


@pytest.mark.parametrize("error", [OperationalError, CheckpointError, SystemExit])
def test_a_fault_that_is_not_the_items_is_never_skipped(one_step, error):
    @one_step
    def job(self, step):
        for _ in step.iterate([1]):
            with step.skipping(BaseException):
                raise error

    assert run_once(job).errors.get().exception_class == error.__name__
    assert list(job.skipped()) == []


def inside_atomic(step):
    with step.atomic(), step.skipping(ValueError):
        pass


def around_a_loop(step):
    with step.skipping(Exception):
        next(iter(step.iterate([1])))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (inside_atomic, "CheckpointError: step.skipping()"),
        (around_a_loop, "Put it inside the loop"),
        (lambda step: step.skipping().__enter__(), "takes the exception classes"),
        (lambda step: step.skipping(ValueError, 10).__enter__(), "limit= by name"),
    ],
)
def test_skipping_that_would_lose_work_is_refused(one_step, misuse, message):
    assert message in failure(one_step(lambda self, step: misuse(step)))


REFUSING_TRIGGER = {
    "postgresql": [
        "CREATE FUNCTION pg_temp.refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
        "IF new.text = 'bad' THEN RAISE EXCEPTION 'no'; END IF; RETURN new; END $$",
        "CREATE TRIGGER refuse BEFORE INSERT ON notes FOR EACH ROW "
        "EXECUTE FUNCTION pg_temp.refuse()",
    ],
    "mysql": [
        "CREATE TRIGGER refuse BEFORE INSERT ON notes FOR EACH ROW "
        "IF new.text = 'bad' THEN SIGNAL SQLSTATE '45000'; END IF"
    ],
    "sqlite": [
        "CREATE TRIGGER refuse BEFORE INSERT ON notes WHEN new.text = 'bad' "
        "BEGIN SELECT abs(-9223372036854775808); END"
    ],
}


def execute(sql, *params):
    with connection.cursor() as cursor:
        cursor.execute(sql, params or None)
        return cursor.description and [row[0] for row in cursor.fetchall()]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    ("statements", "bad"),
    [
        pytest.param(None, "bad", id="trigger"),
        pytest.param(
            ["CREATE INDEX ON notes (text)"],
            Random(0).randbytes(4000).hex(),
            id="too long for an index",
            marks=pytest.mark.databases("postgresql"),
        ),
        pytest.param(
            ["ALTER TABLE notes CONVERT TO CHARACTER SET utf8mb3"],
            "\N{GRINNING FACE}",
            id="emoji in utf8mb3",
            marks=pytest.mark.databases("mariadb"),
        ),
    ],
)
def test_bad_data_is_skipped_whatever_the_driver_calls_its_error(one_step, statements, bad):
    @one_step
    def job(self, step):
        for text in step.iterate(["a", bad, "c"]):
            with step.skipping(DatabaseError), step.atomic():
                execute("INSERT INTO notes VALUES (%s)", text)

    execute("CREATE TABLE notes (text text)")
    try:
        for statement in statements or REFUSING_TRIGGER[connection.vendor]:
            execute(statement)
        assert [skip.key for skip in finish(job).skipped()] == [1]
        assert (execute("SELECT text FROM notes ORDER BY 1"), job.errors.count()) == (["a", "c"], 0)
    finally:
        execute("DROP TABLE notes")


@pytest.mark.databases("postgresql", "mariadb")
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("fault", ["timeout", "lost connection"])
def test_a_real_passing_fault_is_retried_and_not_skipped(one_step, fault):
    statement = {
        ("postgresql", "timeout"): "SET LOCAL statement_timeout = 1; SELECT pg_sleep(30)",
        ("postgresql", "lost connection"): "SELECT pg_terminate_backend(pg_backend_pid())",
        ("mysql", "timeout"): "SET STATEMENT max_statement_time = 0.01 FOR "
        "SELECT SUM(seq * seq) FROM seq_1_to_9000000000",
        ("mysql", "lost connection"): "KILL CONNECTION_ID()",
    }[connection.vendor, fault]

    @one_step
    def job(self, step):
        for item in step.iterate([0]):
            with step.skipping(Exception), step.atomic():
                trace(item) if step.resumed else execute(statement)

    assert (list(finish(job).skipped()), job.errors.count(), traces()) == ([], 1, ["0"])


@pytest.mark.parametrize("method", ["batches", "querysets"])
def test_a_skip_in_a_batch_names_the_range_or_the_item_that_it_is_given(one_step, method):
    rows = make_rows(4)

    @one_step
    def job(self, step):
        for batch in getattr(step, method)(Row.objects.all(), size=2):
            for row in batch:
                with step.skipping(ZeroDivisionError, item=row if row.value < 2 else None):
                    1 / (row.value % 2)

    assert [skip.key for skip in finish(job).skipped()] == [
        rows[0].pk,
        {"after": rows[1].pk, "through": rows[3].pk},
    ]


def test_thousands_of_skips_are_saved_in_a_few_statements(one_step):
    @one_step
    def job(self, step):
        for batch in step.batches(range(2000), size=2000):
            for item in batch:
                with step.skipping(KeyError, limit=None, item=item):
                    raise KeyError(item)
            self.pause()

    with CaptureQueriesContext(connection) as queries:
        assert run_once(job).status == "paused"
    assert len(queries) < 100
    assert [skip.key for skip in job.skipped()] == list(range(2000))
