"""Job types for the tests of uploads and outputs."""

import time

from django import forms

from django_continuations import ContinuableJob, Spreadsheet
from django_continuations.models import BatchJob


class AmountRow(forms.Form):
    name = forms.CharField()
    amount = forms.DecimalField()
    day = forms.DateField(required=False)


class CopyAmounts(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, upload, password="", **options):
        @self.step
        def copy(step):
            for row in step.iterate(Spreadsheet(upload, form=AmountRow, **options)):
                step.output("amounts.txt").write("{name}={amount} {day}\n".format(**row))
                step.count("copied")


class ExportNumbers(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, count, pause):
        @self.step(partitions=2)
        def export(step):
            for number in step.iterate(range(count)):
                step.output("numbers.csv", columns=["n"]).writerow([number])
                time.sleep(pause)
