"""rejected.csv holds the skipped rows, and once corrected imports to the values that were meant."""

import csv
import io
from datetime import date

import pytest
from django import forms
from django.core.files.base import ContentFile
from django.utils import translation

from django_continuations import Spreadsheet
from django_continuations.testing import assert_resumable
from tests.files.reading import workbook
from tests.steps.jobs import finish
from tests.testapp.jobs.files import CopyAmounts

pytestmark = pytest.mark.django_db


def copy(content, **options):
    job = CopyAmounts.run_now(ContentFile(content, "upload"), **options).job
    assert job.status == "succeeded", job.errors.last()
    return {name: file.read() for name, file in job.output_files.items()}


def rows_of(job, name="rejected.csv"):
    return list(csv.reader(io.StringIO(job.output_files[name].read().decode("utf-8-sig"))))


def test_a_clean_file_has_no_rejected_rows():
    assert list(copy("name,amount\nA,1\n")) == ["amounts.txt"]


def test_corrected_rows_are_read_in_the_notation_of_the_file_that_they_came_from():
    first = copy("name;amount;day\nA;1,5;25/03/2026\n;1.234;04/03/2026\n=B;x\n")
    assert first["rejected.csv"].decode("utf-8-sig").splitlines() == [
        "Rejected row;Rejection reason;Read as: amount = decimal comma / day = day first;"
        "name;amount;day",
        "3;name: This field is required.;;;1.234;04/03/2026",
        "4;The row has too few cells: 2, where the header has 3.;;'=B;x",
    ]
    second = copy(first["rejected.csv"].replace(b";;;1.234", b";;C;1.234"))
    assert second["amounts.txt"] == b"C=1234 2026-03-04\n"
    assert second["rejected.csv"].count(b"Rejected row") == 1
    assert copy(second["rejected.csv"].replace(b";x", b";1,234;"))["amounts.txt"] == (
        b"=B=1.234 None\n"
    )


@pytest.mark.parametrize("neighbour", [2, "2,5"])
def test_a_workbooks_typed_cells_come_back_as_they_were(neighbour):
    rows = [["name", "amount", "day"], ["A", neighbour], [None, 1.234, date(2026, 3, 4)], ["B"]]
    rejected = copy(workbook(*rows))["rejected.csv"]
    corrected = rejected.replace(b".,,,", b".,,C,").replace(b"B,,", b"B,7,")
    assert copy(corrected)["amounts.txt"] == b"C=1.234 2026-03-04\nB=7 None\n"


def test_leading_zeros_and_long_numbers_survive_a_correction_in_a_spreadsheet_program():
    names = ["00123", "4006381333931", "123"]
    content = workbook(["name", "amount"], ["A", 1], *([name, "?"] for name in names))
    rejected = copy(content)["rejected.csv"]
    cells = [row[-2] for row in csv.reader(rejected.decode().splitlines()[1:])]
    assert cells == ["'00123", "'4006381333931", "123"]
    amounts = copy(rejected.replace(b"?", b"2"))["amounts.txt"]
    assert amounts.decode().splitlines() == [f"{name}=2 None" for name in names]


def test_the_file_suits_the_encoding_and_delimiter_that_the_job_insists_on():
    options = {"encoding": "cp1252", "delimiter": "|"}
    rejected = copy("name|amount\nA|1\né|x\n".encode("cp1252"), **options)["rejected.csv"]
    assert copy(rejected.replace(b"|x", b"|2"), **options)["amounts.txt"] == "é=2 None\n".encode()


def test_rows_that_the_step_skips_are_there_too_each_once_after_any_fault(define):
    @define
    def job_type(self):
        @self.step(partitions=2)
        def load(step):
            for row in step.iterate(Spreadsheet(ContentFile("a,b\n1,0\n2\n3,1\n4,0\n"))):
                with step.skipping(ZeroDivisionError):
                    1 / int(row["b"])

    def observe():
        return [[row[0], *row[2:]] for row in rows_of(job_type.objects.order_by("id")[0])]

    assert assert_resumable(job_type, observe=observe) == [
        ["Rejected row", "a", "b"],
        *(["2", "1", "0"], ["3", "2"], ["5", "4", "0"]),
    ]


def test_a_skipped_batch_rejects_all_its_rows_and_a_skipped_item_only_its_own(enqueued):
    @enqueued
    def job(self):
        rows = Spreadsheet(ContentFile("n\n1\n2\n3\n4\n"))

        @self.step
        def whole(step):
            for batch in step.batches(rows, size=2):
                with step.skipping(ValueError):
                    if batch[0]["n"] == "3":
                        raise ValueError("no")

        @self.step
        def single(step):
            for batch in step.batches(rows, size=2):
                for row in batch:
                    with step.skipping(ValueError, item=row):
                        if row["n"] == "2":
                            raise ValueError("no")

    assert rows_of(finish(job))[1:] == [["4", "no", "3"], ["5", "no", "4"]]
    assert rows_of(job, "rejected-2.csv")[1:] == [["3", "no", "2"]]


def test_refused_rows_do_not_count_towards_a_limit():
    content = "name,amount\nA,1\n" + "B,x\n" * 150
    assert copy(content)["rejected.csv"].count(b"Enter a number") == 150


def test_a_typed_number_comes_back_in_the_notation_of_a_localized_field(one_step):
    class Row(forms.Form):
        n = forms.DecimalField(localize=True, min_value=2)

    @one_step
    def job(self, step):
        with translation.override("de"):
            rows = Spreadsheet(ContentFile(workbook(["n"], [1.234], [3])), form=Row)
            for _ in step.iterate(rows):
                pass

    assert rows_of(finish(job))[1][-1] == "1,234"


def test_a_dry_run_offers_the_rows_that_a_real_run_would_reject(define):
    job_type = define(CopyAmounts.perform, supports_dry_run=True)
    job = job_type.using(dry_run=True).run_now(ContentFile("name,amount\nA,1\nB,x\n", "a")).job
    assert [row[0] for row in rows_of(job)] == ["Rejected row", "3"]
