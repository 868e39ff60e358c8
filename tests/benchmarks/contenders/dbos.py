"""As in its guide to Django: launched in the app's process, with the ORM's work in steps."""

import signal

from dbos import DBOS
from django.conf import settings

from tests.benchmarks.app.models import Row, tick, touch

# The default of django-maintenance-tasks. DBOS leaves the size of a step to its user.
BATCH = 100

touch_step = DBOS.step()(touch)
tick_step = DBOS.step()(tick)


def page(after):
    return [row.pk for row in Row.objects.filter(pk__gt=after).order_by("pk")[:BATCH]]


page_step = DBOS.step()(page)


@DBOS.step()
def touch_page(after, pause):
    keys = page(after)
    for pk in keys:
        touch(pk, pause)
    return keys[-1] if keys else None


@DBOS.workflow()
def backfill(each, pause):
    after = 0
    if each:
        while keys := page_step(after):
            for after in keys:
                touch_step(after, pause)
    else:
        while after is not None:
            after = touch_page(after, pause)


@DBOS.workflow()
def ticks(count):
    for number in range(count):
        tick_step(number, count)


def serve(work):
    url = "postgresql://{USER}@{HOST}:{PORT}/{NAME}".format(**settings.DATABASES["default"])
    # With no Conductor key and no OTLP, it talks to nothing but the database.
    DBOS(
        config={
            "name": "benchmark",
            "application_version": "1",
            "system_database_url": url,
            "enable_otlp": False,
        }
    )
    DBOS.launch()
    if work and work["count"]:
        DBOS.start_workflow(ticks, work["count"])
    elif work:
        DBOS.start_workflow(backfill, work["each"], work["pause"])
    signal.pause()
