"""As in its guide to Django: launched in the app's process, with the ORM's work in steps."""

import json
import signal
import time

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


@DBOS.workflow()
def approval():
    DBOS.recv("approval", timeout_seconds=60)
    return time.time()


@DBOS.step()
def nothing():
    pass


@DBOS.workflow()
def three_steps():
    for _ in range(3):
        nothing()


def measure(wakes, workflows):
    """Print the seconds to wake each of some workflows, and those for each empty one."""
    delays = []
    for _ in range(wakes):
        handle = DBOS.start_workflow(approval)
        time.sleep(0.1)
        sent = time.time()
        DBOS.send(handle.workflow_id, True, "approval")
        delays.append(handle.get_result(polling_interval_sec=0.01) - sent)
    began = time.perf_counter()
    for _ in range(workflows):
        three_steps()
    print("Measured", json.dumps([delays, (time.perf_counter() - began) / workflows]), flush=True)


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
    if work and "wakes" in work:
        measure(**work)
    elif work and work["count"]:
        DBOS.start_workflow(ticks, work["count"])
    elif work:
        DBOS.start_workflow(backfill, work["each"], work["pause"])
    signal.pause()
