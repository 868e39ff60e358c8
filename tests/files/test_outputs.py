"""Each item's part is in an output once and in order, and no half-built file is offered."""

import csv
import io
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pytest
from django.utils.translation import gettext_lazy
from openpyxl import load_workbook

from django_continuations import outputs
from django_continuations.models import BatchJob, FileChunk, OutputFile, OutputPart
from django_continuations.sources.spreadsheet import writing
from django_continuations.testing import assert_resumable
from tests.files.reading import read
from tests.steps.jobs import Flaky, failure, finish, run_out
from tests.support.waiting import wait_until
from tests.testapp.jobs.files import ExportNumbers


def contents(job):
    return {name: file.read().decode("utf-8-sig") for name, file in job.output_files.items()}


def after_any_fault(job_type):
    return assert_resumable(job_type, observe=lambda: contents(job_type.objects.order_by("id")[0]))


def sheets(job, name):
    return load_workbook(io.BytesIO(job.output_files[name].read())).worksheets


def test_text_around_and_between_nested_loops_is_written_once_and_in_order(define):
    @define
    def job_type(self):
        @self.step
        def export(step):
            out = step.output("a.txt")
            out.write("<")
            for letter in step.iterate(["a", "b"]):
                out.write(f"{letter}(")
                for number in step.iterate(range(2)):
                    out.write(str(number))
                out.write(")")
            out.write("|")
            for batch in step.batches(range(3), size=2):
                with step.atomic():
                    out.write(str(batch).encode())
            out.write(">")

    assert after_any_fault(job_type) == {"a.txt": "<a(01)b(01)|[0, 1][2]>"}


def test_a_heading_that_a_checkpoint_saved_is_not_written_again_when_the_loop_resumes(one_step):
    flaky = Flaky(1)

    @one_step
    def job(self, step):
        step.output("a.txt").write("<")
        step.checkpoint()
        for number in step.iterate(range(3)):
            flaky(number)
            step.output("a.txt").write(str(number))

    assert contents(finish(job)) == {"a.txt": "<012"}


def test_shares_write_in_the_order_of_their_sources(define):
    @define
    def job_type(self):
        @self.step(partitions=2)
        def export(step):
            out = step.output("a.csv", columns=["n"])
            for number in step.iterate(range(3)):
                out.writerow([number])
            for number in step.iterate(range(3, 5)):
                out.writerow([number])

    assert after_any_fault(job_type) == {"a.csv": "n\r\n0\r\n1\r\n2\r\n3\r\n4\r\n"}


def test_a_step_with_its_own_cursor_writes_each_part_once(define):
    @define
    def job_type(self):
        @self.step(start=0)
        def export(step):
            while step.cursor < 3:
                step.output("a.txt").write(str(step.cursor))
                step.advance()

    assert after_any_fault(job_type) == {"a.txt": "012"}


def test_an_item_that_fails_or_rolls_back_leaves_no_part(one_step):
    flaky = Flaky(1)

    @one_step
    def job(self, step):
        for number in step.iterate(range(4)):
            with step.skipping(ZeroDivisionError), step.atomic():
                step.output("a.txt").write(str(number))
                flaky(number)
                1 / (number - 2)

    assert contents(finish(job)) == {"a.txt": "013"}


@pytest.mark.databases("sqlite", "postgresql")
def test_killed_workers_lose_and_double_no_row(workers):
    job, worker = ExportNumbers.enqueue(600, 0.003), workers.start()
    wait_until(OutputPart.objects.exists, timeout=60)
    worker.kill()
    workers.start()
    wait_until(BatchJob.objects.filter(pk=job.pk, status="succeeded").exists, timeout=100)
    assert contents(job)["numbers.csv"].split() == ["n", *map(str, range(600))]


def test_a_file_is_offered_once_the_job_succeeds_and_its_own_steps_see_it_sooner(enqueued):
    flaky = Flaky()

    @enqueued(fail_on=(ValueError,))
    def job(self):
        self.step(lambda step: step.output("a.txt").write("1"), name="first")
        self.step(lambda: self.state.update(contents(self)), name="look")
        self.step(lambda: flaky(), name="fail")
        self.step(lambda step: step.output("a.txt").write("2"), name="last")

    failure(job)
    assert (job.state, job.output_files) == ({"a.txt": "1"}, {})
    assert contents(finish(job)) == {"a.txt": "12"}
    assert FileChunk.objects.count() == 1


@pytest.mark.parametrize(
    ("from_step", "expected"),
    [(None, ("2", "22")), ("second", ("1", "12")), ("third", ("1", "11"))],
)
def test_a_restart_replaces_what_its_steps_wrote_and_keeps_the_rest(enqueued, from_step, expected):
    run = "1"

    @enqueued
    def job(self):
        @self.step
        def first(step):
            step.output("one.txt").write(run)
            step.output("both.txt").write(run)

        self.step(lambda step: step.output("both.txt").write(run), name="second")
        self.step(lambda: None, name="third")

    finish(job)
    run = "2"
    job.restart(from_step)
    assert job.output_files == {}
    assert contents(finish(job)) == dict(zip(["one.txt", "both.txt"], expected, strict=True))
    assert FileChunk.objects.count() == 2


def test_parts_go_when_they_are_joined_and_files_with_their_job(one_step, monkeypatch):
    monkeypatch.setattr(outputs, "PART_BYTES", 5)
    monkeypatch.setattr(outputs, "PAGE_PARTS", 2)

    @one_step
    def job(self, step):
        step.output("é.csv", columns=["a"]).writerows([["é" * 20]] * 2)
        step.output("É.csv", columns=["empty"])
        step.output("e.xlsx", columns=["a"]).writerows([["é\n" * 20]] * 2)

    assert list(sheets(finish(job), "e.xlsx")[0].values) == [("a",), *[("é\n" * 20,)] * 2]
    assert job.output_files["é.csv"].read().decode() == "\ufeffa\r\n" + f"{'é' * 20}\r\n" * 2
    assert job.output_files["É.csv"].read().decode() == "\ufeffempty\r\n"
    assert not OutputPart.objects.exists()
    job.delete()
    assert not OutputFile.objects.exists()
    assert not FileChunk.objects.exists()


FORMULAS = ["=1+1", "+49 30", "-a", "@A1", "\t=1", " =1", "\r=1", "'=1", "-1+1", "\uff1d1"]


def test_no_cell_of_a_csv_file_is_a_formula_and_it_reads_back_as_written(one_step):
    @one_step
    def job(self, step):
        out = step.output("a.csv", columns=["=title", "n"])
        out.writerows([text, -1] for text in FORMULAS)
        out.writerow({"n": "-2.5", "=title": gettext_lazy("=lazy")})

    text = contents(finish(job))["a.csv"]
    assert list(csv.reader(io.StringIO(text, newline=""))) == [
        ["'=title", "n"],
        *([f"'{text}", "-1"] for text in FORMULAS),
        ["'=lazy", "-2.5"],
    ]
    assert [row["=title"] for row in read(text)] == [*FORMULAS, "=lazy"]


def test_a_workbook_has_typed_numbers_and_dates_and_text_stays_text(one_step, settings):
    settings.TIME_ZONE = "Europe/Berlin"
    same = [7, 1.5, True, None, time(9, 30), timedelta(hours=30), "007", "http://a.example"]
    same += ["=1+1", "{=1}", "<r><t>x</t></r>"]
    changed = [
        (Decimal("12.50"), 12.5),
        (date(2026, 3, 4), datetime(2026, 3, 4)),
        (datetime(2026, 3, 4, 9, tzinfo=UTC), datetime(2026, 3, 4, 10)),
        (12345678901234567890, "12345678901234567890"),
        (float("nan"), "nan"),
        (date(1850, 1, 1), "1850-01-01"),
    ]

    @one_step
    def job(self, step):
        values = [*same, *(given for given, _ in changed)]
        step.output("a.xlsx", columns=["=a"]).writerows([value] for value in values)

    cells = [cell for (cell,) in sheets(finish(job), "a.xlsx")[0]]
    assert [cell.value for cell in cells] == ["=a", *same, *(stored for _, stored in changed)]
    assert not [cell for cell in cells if cell.data_type == "f" or cell.hyperlink]


def test_rows_that_do_not_fit_a_sheet_go_on_in_the_next(one_step, monkeypatch):
    monkeypatch.setattr(writing, "MAX_SHEET_ROWS", 3)
    job = one_step(lambda self, step: step.output("a.xlsx", ["n"]).writerows(zip(range(4))))
    assert [list(sheet.values) for sheet in sheets(finish(job), "a.xlsx")] == [
        [("n",), (0,), (1,)],
        [("n",), (2,), (3,)],
    ]


@pytest.mark.parametrize("name", ["../a.csv", "a\\b", "a\r\nb", "..", "", "é" * 101, "a\0"])
def test_a_name_that_could_leave_its_folder_or_break_a_header_is_refused(one_step, name):
    assert "can't name an output" in failure(one_step(lambda self, step: step.output(name)))


MISUSES = {
    "has 2 columns, but a row has 1": lambda output: output("a.csv", ["a", "b"]).writerow([1]),
    "has 1 columns, but a row has 2": lambda output: output("a.csv", ["a"]).writerows([[1, 2]]),
    "not str": lambda output: output("a.csv", ["a"]).writerow("x"),
    "takes writerow()": lambda output: output("a.csv", ["a"]).write("x"),
    "needs step.output('a.csv', columns=)": lambda output: output("a.csv").writerow([1]),
    "for a .csv or .xlsx file": lambda output: output("a.txt", ["a"]),
    "other columns": lambda output: [output("a.csv", ["a"]), output("a.csv", ["b"])],
    "32,767 characters": lambda output: output("a.xlsx", ["a"]).writerow(["x" * 40_000]),
}


@pytest.mark.parametrize("cause", MISUSES)
def test_a_misuse_is_named_at_the_call(one_step, cause):
    assert cause in failure(one_step(lambda self, step: MISUSES[cause](step.output)))


@pytest.mark.parametrize("earlier", [["a"], ["b", "a"]])
def test_steps_that_disagree_about_the_columns_make_no_file(enqueued, earlier):
    @enqueued
    def job(self):
        self.step(lambda step: step.output("a.csv", earlier).writerow(earlier), name="first")
        self.step(lambda step: step.output("a.csv", ["a", "b"]).writerow([1, 2]), name="second")

    assert f"with the columns {earlier}, and then ['a', 'b']" in failure(job)


def test_a_workbook_without_the_extra_says_what_to_install(one_step, monkeypatch):
    monkeypatch.setitem(sys.modules, "xlsxwriter", None)
    assert "[excel]" in failure(one_step(lambda self, step: step.output("a.xlsx", ["a"])))


def test_a_job_type_keeps_its_own_use_of_the_names(define):
    def perform(self):
        self.output_files = ["mine"]
        self.step(lambda step: step.output("a.txt").write(self.output_files[0]), name="write")

    job = run_out(define(perform, as_dict=None).enqueue())
    assert outputs.finished(job)["a.txt"].read() == b"mine"
