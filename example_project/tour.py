"""What the demo shows: it starts the shop's jobs, deploys once, and tells what happens."""

import secrets
import time
from typing import NoReturn

from django.contrib.auth.models import User
from django.core.files import File
from django.urls import reverse

from django_continuations.models import BatchJob, BatchJobEvent, EventKind
from services import HERE, POLL_SECONDS, Service, stop
from shop import courier
from shop.jobs import (
    BackfillOrderTotals,
    CountSales,
    ImportPrices,
    PayOutTakings,
    ShipOrders,
    SyncStock,
)
from shop.models import Order

WELCOME = """
    Admin:    {address}
    Username: admin
    Password: {password}

From another terminal:
    {manage} continuations list

Ctrl-C stops everything and deletes the demo's data.
"""


def run(*, site: str, manage: str, workers: list[Service], servers: list[Service]) -> NoReturn:
    password = secrets.token_hex(5)
    User.objects.create_superuser("admin", password=password)
    backfill = enqueue_jobs()
    address = site + reverse("admin:django_continuations_batchjob_changelist")
    say(WELCOME.format(address=address, password=password, manage=manage))

    narrator = Narrator(site, servers, workers)
    # Long enough to log in and watch, unless the job would be over by then.
    while backfill.progress.seconds < 20 and (backfill.progress.fraction or 0) < 1 / 3:
        narrator.catch_up()
        backfill.refresh_from_db()

    say("Deploying: each worker gets SIGTERM, and new ones start.")
    stop(workers)
    for worker in workers:
        worker.start()
    pids = " ".join(str(worker.pid) for worker in workers)
    say(f"The workers are processes {pids}. Try kill -9 on one: it starts again.")

    while True:
        narrator.catch_up()


def enqueue_jobs() -> BackfillOrderTotals:
    """Enqueue one job of each type, and return the long one."""
    backfill = BackfillOrderTotals.enqueue(sleep_seconds=0.002)

    with (HERE / "prices.csv").open("rb") as file:
        ImportPrices.enqueue(File(file))

    unshipped = Order.objects.filter(status=Order.Status.PAID).order_by("pk")
    courier.plan_outage(unshipped[unshipped.count() // 2].pk)
    ShipOrders.enqueue()

    CountSales.enqueue()
    SyncStock.enqueue()
    PayOutTakings.enqueue()
    return backfill


class Narrator:
    """Prints the jobs' events as they are recorded, and keeps the workers running."""

    def __init__(self, site: str, servers: list[Service], workers: list[Service]) -> None:
        self._site = site
        self._servers = servers
        self._workers = workers
        self._last_told = 0

    def catch_up(self) -> None:
        time.sleep(POLL_SECONDS)
        for server in self._servers:
            server.check()
        for worker in self._workers:
            if worker.keep_running():
                say(f"{worker.name} was stopped, and starts again as process {worker.pid}.")
        events = BatchJobEvent.objects.filter(pk__gt=self._last_told, job__parent_job=None)
        for event in events.exclude(kind=EventKind.STEP_COMPLETED).select_related("job"):
            self._last_told = event.pk
            say(f"{event.job!s:<28} {self._describe(event)}")

    def _describe(self, event: BatchJobEvent) -> str:
        match event.kind:
            case EventKind.ITEM_SKIPPED:
                return f"Skipped item {event.cursor}: {event.message}"
            case EventKind.INTERRUPTED if event.reason == "awaiting_event":
                return f"Waits for approval. Send it the value true at {self._page(event.job)}"
            case EventKind.INTERRUPTED:
                return f"{event} ({event.reason})"
            case EventKind.FAILED:
                error = event.job.errors.last()
                return f"Failed: {error}\n{'':<28} Resume it at {self._page(event.job)}"
            case _:
                return str(event)

    def _page(self, job: BatchJob) -> str:
        return self._site + reverse("admin:django_continuations_batchjob_change", args=[job.pk])


def say(text: str) -> None:
    print(text, flush=True)
