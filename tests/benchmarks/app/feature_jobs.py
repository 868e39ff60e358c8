"""The same change to every row, made with each feature in turn."""

from django.apps import apps
from django.db.models import F, Value
from django.db.models.functions import Concat, Upper

from django_continuations import ContinuableJob, Spreadsheet
from django_continuations.models import BatchJob
from tests.benchmarks.app.item_jobs import shout, shout_and_save


def shout_in_sql(rows):
    rows.update(text=Concat(Upper(F("text")), Value("!"), output_field=rows.model.text.field))


def key_columns(model):
    return [field.attname for field in model._meta.pk_fields]


class Feature(ContinuableJob, BatchJob):
    """Runs the method `use_<feature>` on a table. `path` is a CSV file of that table's keys."""

    supports_dry_run = True

    class Meta:
        proxy = True

    def perform(self, feature: str, model: str, path: str):
        getattr(self, f"use_{feature}")(apps.get_model("app", model).objects.all())

    def use_save(self, rows):
        self.step(shout, each=rows, save=["text"])

    def use_atomic(self, rows):
        self.step(shout_and_save, each=rows, atomic=True)

    def use_each(self, rows):
        self.step(shout_and_save, each=rows)

    def use_parallel(self, rows):
        self.step(shout, each=rows, save=["text"], parallel=8)

    def use_partitions(self, rows):
        self.step(shout, each=rows, save=["text"], partitions=2)

    def use_log(self, rows):
        @self.step(each=rows, save=["text"])
        def change(row, step):
            shout(row)
            step.count("changed")
            step.log.info("Changed %s.", row.pk)

    def use_output(self, rows):
        @self.step(each=rows, save=["text"])
        def change(row, step):
            shout(row)
            step.output("texts.csv", columns=["Text"]).writerow([row.text])

    def use_spreadsheet(self, rows):
        @self.step(each=Spreadsheet(self.arguments["path"]), atomic=True)
        def change(key):
            shout_in_sql(rows.filter(**key))

    def use_iterate(self, rows):
        @self.step
        def change(step):
            for row in step.iterate(rows):
                shout_and_save(row)

    def use_querysets(self, rows):
        @self.step
        def change(step):
            for some in step.querysets(rows):
                shout_in_sql(some)

    def use_events(self, rows):
        @self.step(each=rows)
        def send(row):
            self.send_event("row")

        @self.step(each=rows)
        def change(row, step):
            step.wait_for_event("row")
            shout_and_save(row)

    def use_children(self, rows):
        @self.step(each=rows)
        def start(row, step):
            step.enqueue(ShoutOne, rows.model.__name__, row.pk)


class ShoutOne(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, model, key):
        @self.step(atomic=True)
        def change():
            shout_in_sql(apps.get_model("app", model).objects.filter(pk=key))
