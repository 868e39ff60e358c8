"""Spreadsheets and outputs in item steps, where items roll back together or finish out of turn."""

import io
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

import pytest
from django.core.files.base import ContentFile
from django.db import IntegrityError

from django_continuations import Spreadsheet, outputs
from django_continuations.execution import store
from django_continuations.models import OutputPart
from django_continuations.sources.spreadsheet import workbook as workbook_module
from django_continuations.sources.spreadsheet.content import Content, open_content
from django_continuations.steps import loop, stoppable
from django_continuations.testing import assert_resumable
from tests.files.reading import workbook
from tests.steps.jobs import Flaky, failure, finish, reasons, run_once
from tests.testapp.models.shop import Product


def lines(job, name):
    return job.output_files[name].read().decode("utf-8-sig").splitlines()


def test_an_atomic_step_rejects_only_its_bad_rows_after_any_fault(define):
    @define
    def job_type(self, upload):
        @self.step(each=Spreadsheet(upload), atomic=True, skip=(IntegrityError,), skip_limit=1)
        def load(row, step):
            step.output("done.txt").write(f"{row['sku']}\n")
            Product.objects.create(**row)

    def observe():
        job = job_type.objects.get()
        return lines(job, "done.txt"), [line[0] for line in lines(job, "rejected.csv")[1:]]

    upload = ContentFile("sku,price\nA,1\nragged\nA,2\nB,3\n", "a.csv")
    observed = assert_resumable(job_type, observe=observe, arguments={"upload": upload})
    assert observed == (["A", "B"], ["3", "4"])


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("partitions", [None, 2])
def test_items_that_are_saved_out_of_turn_are_written_in_order(enqueued, partitions):
    overtaken, flaky = Event(), Flaky("0")
    upload = "n,x\n" + "".join("ragged\n" if n == 3 else f"{n},\n" for n in range(10))

    @enqueued(fail_on=(ValueError,))
    def job(self):
        @self.step(each=Spreadsheet(ContentFile(upload)), parallel=3, partitions=partitions)
        def export(row, step):
            if row["n"] != "2":
                step.output("a.csv", columns=["n"]).writerow([row["n"]])
            if row["n"] == "4":
                overtaken.set()
            if row["n"] == "0":
                assert overtaken.wait(60)
                flaky("0")

    assert "bad 0" in failure(job)
    assert b"4" in b"".join(OutputPart.objects.values_list("data", flat=True))
    assert lines(finish(job), "a.csv") == ["n", *"01456789"]
    assert len(lines(job, "rejected.csv")) == 2


def test_a_row_that_is_worked_on_again_is_written_once(enqueued):
    Product.objects.bulk_create([Product(sku="A", price=1), Product(sku="B", price=2)])

    @enqueued
    def job(self):
        @self.step(each=Product.objects.order_by("sku"), save=["price"])
        def double(product, step):
            # The site changes the row while the item is in hand.
            Product.objects.filter(pk=product.pk, price=1).update(price=5)
            product.price *= 2
            step.output("a.csv", columns=["price"]).writerow([product.price])

    assert lines(finish(job), "a.csv") == ["price", "10.00", "4.00"]


def test_a_file_exists_even_if_the_item_that_opened_it_is_skipped(enqueued):
    @enqueued
    def job(self):
        @self.step(each=[0, 1], skip=(ZeroDivisionError,))
        def check(number, step):
            step.output("faults.csv", columns=["n"])
            1 / number

    assert lines(finish(job), "faults.csv") == ["n"]


def test_unpacking_a_workbook_does_not_use_up_the_time_slice(enqueued, monkeypatch):
    unpack, hours = workbook_module._copy, []
    monkeypatch.setattr(workbook_module, "_copy", lambda *args: hours.append(1) or unpack(*args))
    for module in (loop, store):
        monkeypatch.setattr(module, "monotonic", lambda: time.monotonic() + 3600 * len(hours))

    @enqueued
    def job(self):
        @self.step(each=Spreadsheet(ContentFile(workbook(["n"], [1], [2], [3]))))
        def load(row):
            self._continuation.request_flush()

    assert finish(job).executions.count() == 1


@pytest.mark.parametrize("content", ["n\n1\n2\n", workbook(["n"], [1], [2])], ids=["csv", "xlsx"])
@pytest.mark.parametrize(
    ("owner", "slow_work", "rows_before_stop"), [(Content, "readinto", 0), (outputs, "_build", 2)]
)
def test_a_stop_does_not_wait_for_a_long_first_pass_or_join(
    enqueued, monkeypatch, content, owner, slow_work, rows_before_stop
):
    work, stores, seen = getattr(owner, slow_work), [], []

    def stop_meanwhile(*args):
        stores[0].context.stopping = True
        return work(*args)

    @enqueued
    def job(self):
        stores.append(self._continuation.store)

        @self.step(each=Spreadsheet(ContentFile(content)))
        def load(row, step):
            seen.append(row)
            step.output("a.txt").write(row["n"])

    with monkeypatch.context() as patch:
        patch.setattr(stoppable, "PATIENCE_SECONDS", 0)
        patch.setattr(owner, slow_work, stop_meanwhile)
        run_once(job)
    assert (reasons(job), len(seen), job.output_files) == (["stopping"], rows_before_stop, {})
    assert (lines(finish(job), "a.txt"), len(seen)) == (["12"], 2)


def test_a_stop_in_the_first_pass_of_a_later_or_resumed_loop_keeps_the_position(
    one_step, monkeypatch
):
    flaky, stops = Flaky("2"), iter([True, False, True, False])
    monkeypatch.setattr(stoppable, "PATIENCE_SECONDS", 0)

    @one_step
    def job(self, step):
        for letter in step.iterate(["a", "b"]):
            step.output("a.txt").write(letter)
        self._continuation.store.context.stopping = next(stops)
        step.output("a.txt").write("|")
        for row in step.iterate(Spreadsheet(ContentFile("n\n1\n2\n"))):
            flaky(row["n"])
            step.output("a.txt").write(row["n"])

    assert lines(finish(job), "a.txt") == ["ab|12"]
    assert reasons(job) == ["stopping", "stopping"]


def test_a_row_that_the_step_skips_is_rejected_without_opening_the_file_again(
    enqueued, monkeypatch
):
    @enqueued
    def job(self):
        @self.step(each=Spreadsheet(ContentFile("n\n1\n0\n")), skip=(ZeroDivisionError,))
        def load(row):
            # From a remote storage, each opening is a download.
            monkeypatch.setattr(Spreadsheet, "_open", None)
            1 / int(row["n"])

    assert lines(finish(job), "rejected.csv")[1:] == ["3,division by zero,0"]


def test_threads_that_read_one_open_file_each_keep_their_place():
    class Yielding(io.BytesIO):
        def read(self, size):
            time.sleep(0)
            return super().read(size)

    file = Yielding(data := bytes(range(256)))

    def read_all(_):
        with open_content(file, "utf-8") as content:
            return b"".join(iter(partial(content.read, 1), b""))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(read_all, range(8))) == {data}
