"""The job types of the kept database. Later releases must run them as they stand here.

Each takes a label, under which it records the items that it handles.
"""

import enum
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

from django.db.models import F

from django_continuations import ContinuableJob, Csv
from django_continuations.models import BatchJob
from tests.release.kept.models import Done, Item

COUNT = 9
FIRST_DAY = datetime(2020, 1, 1, microsecond=1, tzinfo=UTC)
VALUES = {
    "plain": [None, True, -(2**70), 0.1, float("inf"), 'é "quoted" \\ \0 \U0001f680'],
    "tagged": (b"\0\xff", Decimal("1.50"), UUID(int=7), timedelta(days=-1, microseconds=1)),
    "moments": [
        date(2020, 2, 29),
        time(1, 2, 3, 4),
        datetime(2020, 1, 2, 3, 4, 5, 6),
        datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
        FIRST_DAY,
    ],
    "keys": {1: "number", ("a", 2): "tuple", "$decimal": "not a tag"},
}


class Size(enum.Enum):
    LARGE = "l"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


def handle(label, item):
    Done.objects.create(label=label, item=item)


class KeptJob(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def walk(self, step, source, name=lambda item: item):
        for item in step.iterate(source):
            with step.atomic():
                self.count(name(item))

    def count(self, item):
        handle(self.arguments["label"], item)
        self.state["count"] = self.state.get("count", 0) + 1


class HandCursors(KeptJob):
    class Meta:
        proxy = True

    def perform(self, label):
        self.step("numbers", start=0)
        self.step("days", start=FIRST_DAY)
        self.step("amounts", start=Decimal("0.00"))

    def numbers(self, step):
        while step.cursor < 3:
            with step.atomic(cursor=step.cursor + 1):
                self.count(step.cursor)

    def days(self, step):
        while step.cursor < FIRST_DAY + timedelta(days=3):
            with step.atomic(cursor=step.cursor + timedelta(days=1)):
                self.count(step.cursor.isoformat())

    def amounts(self, step):
        while step.cursor < Decimal("0.30"):
            with step.atomic(cursor=step.cursor + Decimal("0.10")):
                self.count(step.cursor)


class ByKey(KeptJob):
    class Meta:
        proxy = True

    def perform(self, label, partitions=None):
        @self.step(partitions=partitions)
        def items(step):
            self.walk(step, Item.objects.all(), lambda item: item.pk)


class ByOrdering(KeptJob):
    class Meta:
        proxy = True

    def perform(self, label):
        @self.step
        def items(step):
            ranked = Item.objects.order_by(F("rank").desc(nulls_last=True))
            self.walk(step, ranked, lambda item: item.pk)


class KeyRanges(KeptJob):
    class Meta:
        proxy = True

    def perform(self, label):
        @self.step
        def ranges(step):
            for items in step.querysets(Item.objects.all(), size=2):
                with step.atomic():
                    for item in items:
                        self.count(item.pk)


class NestedLoops(KeptJob):
    class Meta:
        proxy = True

    def perform(self, label):
        @self.step
        def pairs(step):
            for item in step.iterate(Item.objects.filter(pk__lte=2)):
                self.walk(step, [f"{item.pk}a", f"{item.pk}b"])
                self.walk(step, [f"{item.pk}c", f"{item.pk}d"])


class Sequences(KeptJob):
    class Meta:
        proxy = True

    def perform(self, label):
        @self.step
        def numbers(step):
            self.walk(step, range(4))

        @self.step
        def letters(step):
            self.walk(step, list("abcde"))


class CsvImport(KeptJob):
    class Meta:
        proxy = True

    def perform(self, label, file):
        @self.step
        def rows(step):
            for row in step.iterate(Csv(file, columns=["number"])):
                with step.skipping(ValueError, limit=2), step.atomic():
                    self.count(int(row["number"]))


class Waiting(KeptJob):
    class Meta:
        proxy = True

    def perform(self, label):
        @self.step
        def items(step):
            for number in step.iterate(range(COUNT)):
                if number == 4 and not step.resumed:
                    step.wait(timedelta(days=1))
                with step.atomic():
                    self.count(number)


class EveryValue(KeptJob):
    class Meta:
        proxy = True

    def perform(self, label, values, size, access):
        @self.step
        def carry(step):
            if step.cursor is None:
                with step.atomic(cursor=values):
                    self.state["values"] = values
                    self.count("stored")
            # Unlike ==, this tells 1.50 from 1.5, and one time zone from another.
            for kept in (values, step.cursor, self.state["values"]):
                assert repr(kept) == repr(VALUES)
            assert (size, access) == (Size.LARGE, Access.READ | Access.WRITE)
            with step.atomic(cursor="done"):
                self.count("read")
