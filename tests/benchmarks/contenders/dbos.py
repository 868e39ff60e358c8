"""As in its guide to Django: launched in the app's process, with the ORM's work in steps."""

import asyncio
import json
import signal
import time

from dbos import DBOS
from django.conf import settings

from tests.benchmarks.app.models import Row, stamp_page, tick, touch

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


stamp_step = DBOS.step()(stamp_page)


@DBOS.workflow()
def stamps():
    after = 0
    while after is not None:
        after = stamp_step(after)


@DBOS.step()
async def fetch(places, seconds):
    # Inside the step, so that steps start in a fixed order and a commit holds no place.
    async with places:
        await asyncio.sleep(seconds)


@DBOS.workflow()
async def fetches(count, seconds, width):
    places = asyncio.Semaphore(width)
    await asyncio.to_thread(touch, 1)
    await asyncio.gather(*(fetch(places, seconds) for _ in range(count)))
    await asyncio.to_thread(touch, 2)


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
    match work and work["kind"]:
        case "wake":
            measure(work["wakes"], work["workflows"])
        case "touch":
            DBOS.start_workflow(backfill, work["each"], work["pause"])
        case "tick":
            DBOS.start_workflow(ticks, work["count"])
        case "stamp":
            DBOS.start_workflow(stamps)
        case "fetch":
            asyncio.run(fetches(work["count"], work["pause"], work["width"]))
    signal.pause()
