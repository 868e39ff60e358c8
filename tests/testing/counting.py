"""A job that hits each row once, and its parts."""

from django.db.models import F

from tests.testapp.models import Row


def hit(row):
    Row.objects.filter(pk=row.pk).update(hits=F("hits") + 1)


def hits():
    return list(Row.objects.order_by("pk").values_list("hits", flat=True))


def hit_exactly_once(step):
    for row in step.iterate(Row.objects.all()):
        with step.atomic():
            hit(row)


def hit_at_least_once(step):
    for row in step.iterate(Row.objects.all()):
        hit(row)


def exactly_once(self, partitions=None):
    self.step(hit_exactly_once, name="rows", partitions=partitions)
    self.step(lambda: None, name="last")


def at_least_once(self):
    self.step(hit_at_least_once, name="rows")
    self.step(lambda: None, name="last")


def outcomes(executions):
    return [execution.outcome for execution in executions]
