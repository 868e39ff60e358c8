"""The job types of the kept database. Later releases must run them as they stand here.

Each takes a label, under which it records that it has handled the numbers from 1 to 6.
"""

from decimal import Decimal

from asgiref.sync import sync_to_async
from django import forms

from django_continuations import ContinuableJob, EventTimeoutError, Spreadsheet
from django_continuations.models import BatchJob
from tests.release.kept import jobs as kept
from tests.release.kept.models import Item

NUMBERS = range(1, 7)
ANSWER = {"approved": True, "limit": Decimal("1.50")}


class Labelled(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def handle(self, number, step):
        kept.handle(self.arguments["label"], number)
        step.count("handled")
        step.log.info("Handled %s.", number)

    def handle_item(self, item, step):
        self.handle(item.pk, step)


class Items(Labelled):
    class Meta:
        proxy = True

    def perform(self, label, atomic=True):
        items = Item.objects.order_by("-pk" if label == "backwards" else "pk")
        self.step(self.handle_item, each=items, atomic=atomic)


class Saving(Labelled):
    supports_dry_run = True

    class Meta:
        proxy = True

    def perform(self, label):
        @self.step(each=Item.objects.all(), save=["rank"])
        def promote(item, step):
            item.rank += 10
            self.handle_item(item, step)


class Loops(Labelled):
    class Meta:
        proxy = True

    def perform(self, label):
        @self.step
        def both(step):
            for items in step.querysets(Item.objects.filter(pk__lte=2), size=1):
                with step.atomic():
                    self.handle_item(items.get(), step)
            for first in step.iterate([3, 5]):
                for number in step.iterate([first, first + 1]):
                    with step.atomic():
                        self.handle(number, step)


class Rated(Labelled):
    class Meta:
        proxy = True

    def perform(self, label):
        @self.step(each=[NUMBERS[:3], NUMBERS[3:]], rate="1/h")
        def call(numbers, step):
            for number in numbers:
                self.handle(number, step)


class OneAtATime(Items):
    concurrency = 1

    class Meta:
        proxy = True


class Approval(Labelled):
    """Asks once, and then goes on in the same step, which must get the same answer again."""

    class Meta:
        proxy = True

    def perform(self, label, timeout=None):
        @self.step
        def ask(step):
            try:
                answer = step.wait_for_event("approval", timeout=timeout)
            except EventTimeoutError:
                answer = "timed out"
            assert repr(answer) == repr("timed out" if timeout else ANSWER)
            for number in step.iterate(NUMBERS):
                with step.atomic():
                    self.handle(number, step)


class Answers(Labelled):
    """Its items wait side by side, so they finish out of turn."""

    class Meta:
        proxy = True

    def perform(self, label, is_async=False):
        def in_a_thread(number, step):
            step.wait_for_event(f"item {number}")
            self.handle(number, step)
            step.output("numbers.txt").write(f"{number}\n")

        async def in_a_task(number, step):
            step.wait_for_event(f"item {number}")
            await sync_to_async(self.handle)(number, step)
            step.output("numbers.txt").write(f"{number}\n")

        self.step(in_a_task if is_async else in_a_thread, each=NUMBERS, parallel=3)


class Polling(Labelled):
    class Meta:
        proxy = True

    def perform(self, label):
        @self.step
        def poll(step):
            if not is_ready():
                step.wait(3600)

        self.step(self.handle, each=NUMBERS)


def is_ready():
    return True


class Parent(Labelled):
    class Meta:
        proxy = True

    def perform(self, label):
        @self.step(each=[1, 3, 5])
        def start(first, step):
            step.enqueue(Child, label, [first, first + 1])

        @self.step
        def check():
            assert [child.status for child in self.children("start")] == ["succeeded"] * 3


class Child(Labelled):
    class Meta:
        proxy = True

    def perform(self, label, numbers):
        self.step(self.handle, each=numbers, atomic=True)


class PriceRow(forms.Form):
    number = forms.IntegerField(label="No.")
    price = forms.DecimalField()


class Import(Labelled):
    class Meta:
        proxy = True

    def perform(self, label, file):
        @self.step(each=Spreadsheet(file, form=PriceRow), atomic=True)
        def rows(row, step):
            assert row["price"] == row["number"] * 1000 + Decimal("0.5")
            self.handle(row["number"], step)


class Export(Labelled):
    class Meta:
        proxy = True

    def perform(self, label, partitions=None):
        @self.step(each=Item.objects.all(), partitions=partitions)
        def rows(item, step):
            self.handle_item(item, step)
            step.output("numbers.txt").write(f"{item.pk}\n")
            for name in ("numbers.csv", "numbers.xlsx"):
                step.output(name, columns=["No.", "Note"]).writerow([item.pk, "=é"])
