import csv
import os
import resource
import time
from datetime import date
from decimal import Decimal

from django import forms

from django_continuations import ContinuableJob, Spreadsheet
from django_continuations.models import BatchJob

COLUMNS = ["sku", "name", "price", "day"]


def make_row(number):
    return [
        f"P-{number}",
        "Black bamboo bowl",
        Decimal(number) / 100,
        date(2026, 3, 1 + number % 28),
    ]


class PriceRow(forms.Form):
    sku = forms.CharField()
    name = forms.CharField()
    price = forms.DecimalField()
    day = forms.DateField()


class Transfer(ContinuableJob, BatchJob):
    """Runs one of its methods, and notes the time and the peak memory once its file is finished."""

    max_runtime = None

    class Meta:
        proxy = True

    def perform(self, method, count, path):
        began = time.perf_counter()
        self.step(lambda step: getattr(self, method)(step, count, path), name=method)

        @self.step
        def measure():
            assert len(self.output_files) == method.endswith("output")
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            self.state.update(seconds=time.perf_counter() - began, peak=peak)

    def csv_and_form(self, step, count, path):
        with open(path, newline="") as file:
            assert sum(PriceRow(row).is_valid() for row in csv.DictReader(file)) == count

    def spreadsheet(self, step, count, path):
        rows = 0
        for _ in step.iterate(Spreadsheet(path, form=PriceRow)):
            rows += 1
        assert rows == count

    def iterate_to_csv(self, step, count, path):
        with open(path, "w", newline="") as file:
            writer = csv.writer(file)
            for number in step.iterate(range(count)):
                writer.writerow(make_row(number))

    def iterate_to_output(self, step, count, path):
        for number in step.iterate(range(count)):
            step.output("out.csv", columns=COLUMNS).writerow(make_row(number))

    def batches_to_csv(self, step, count, path):
        with open(path, "w", newline="") as file:
            for numbers in step.batches(range(count)):
                csv.writer(file).writerows(map(make_row, numbers))

    def batches_to_output(self, step, count, path):
        for numbers in step.batches(range(count)):
            step.output(os.path.basename(path), columns=COLUMNS).writerows(map(make_row, numbers))
