"""Jobs for the admin's tests. The tests steer them with traces."""

import time
from datetime import date, timedelta
from decimal import Decimal
from typing import Literal

from django.core.files import File

from django_continuations import ContinuableJob, Csv
from django_continuations.models import BatchJob
from tests.testapp.models import Trace


def is_set(label):
    return Trace.objects.filter(label=label).exists()


class WatchedImport(ContinuableJob, BatchJob):
    """Import prices from a <file>.

    It dawdles until told to hurry, and fails on a bad price until that is mended.
    """

    resume_errors_after_advancing = False

    class Meta:
        proxy = True

    def perform(self, prices: File) -> None:
        @self.step
        def load(step):
            for row in step.iterate(Csv(prices)):
                if row["price"] == "free" and not is_set("mended"):
                    raise ValueError(f"{row['sku']} has no price")
                with step.atomic():
                    Trace.objects.create(label="imported", number=int(row["sku"]))
                # On SQLite, commits with no gap between them would lock the pages out.
                time.sleep(0.01 if is_set("hurry") else 0.3)


class WatchedReport(ContinuableJob, BatchJob):
    steps = ["gather", "add_up", "send"]
    resume_errors_after_advancing = False

    class Meta:
        proxy = True

    def gather(self):
        self.state["gathered"] = 3
        Trace.objects.create(label="gather")

    def add_up(self, step):
        for number in step.iterate(range(10)):
            if number == 4 and is_set("broken"):
                raise ZeroDivisionError("no orders in week 4")
        Trace.objects.create(label="add_up")

    def send(self):
        Trace.objects.create(label="send")


class WatchedEcho(ContinuableJob, BatchJob):
    """Put its text wherever a job can put text."""

    sensitive_arguments = ["card"]

    class Meta:
        proxy = True

    def __str__(self):
        return f"Echo of {self.arguments}"

    def perform(self, text: str = "", card: str = "", api_token: str = "") -> None:
        said = f"{text}{card}{api_token}"
        self.step(lambda: None, name=f"first {said}")

        @self.step(name=f"second {said}")
        def second(step):
            self.state[said] = [said]
            step.set(said)
            with step.skipping(KeyError):
                raise KeyError(said)
            step.set(f"{said}!")
            raise ValueError(said)


class WatchedFanOut(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self) -> None:
        @self.step(partitions=3)
        def spread(step):
            for number in step.iterate(range(30)):
                if number == 20 and is_set("broken"):
                    raise ValueError("twenty")


class WatchedHang(ContinuableJob, BatchJob):
    steps = ["hang"]
    restartable = False

    class Meta:
        proxy = True

    def hang(self):
        Trace.objects.create(label="hanging")
        time.sleep(100)


class WatchedForm(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(
        self,
        day: date,
        errors: int = 3,
        region: Literal["north", "south"] = "north",
        notify: bool = True,
        note: str | None = None,
    ) -> None:
        self.step(lambda: None, name="nothing")


class WatchedCharge(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(
        self,
        amount: Decimal,
        limit: int | None = 100,
        every: timedelta = timedelta(hours=1),
        size: int = 5,
        skus: list[str] | None = None,
        note: str = "",
        api_key: str = "default-key",
        prices: File | None = None,
    ) -> None:
        @self.step
        def charge():
            raise ValueError("declined")


class WatchedFromCode(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, thing: Trace) -> None:
        self.step(lambda: None, name="nothing")


class WatchedTidy(ContinuableJob, BatchJob):
    supports_dry_run = True

    class Meta:
        proxy = True

    def perform(self) -> None:
        @self.step
        def tidy():
            Trace.objects.filter(label="old").delete()
            Trace.objects.create(label="new")


class WatchedTally(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, text: str = "", api_token: str = "") -> None:
        @self.step
        def tally(step):
            for number in step.iterate(range(2)):
                step.count(f"seen {text}", 1000)
                step.log.info("Looked at %s", number)
                step.log.warning("Odd: %s%s", text, api_token)


class WatchedApproval(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(
        self, name: str = "approved", api_token: str = "", timeout: int | None = None
    ) -> None:
        @self.step
        def ask(step):
            self.state["answers"] = [step.wait_for_event(f"{name}{api_token}", timeout=timeout)]
            self.state["answers"] += [step.wait_for_event(f"{name}{api_token}")]


class WatchedParent(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self) -> None:
        @self.step
        def hand_out(step):
            step.enqueue(WatchedReport)
            step.enqueue(WatchedEcho, card="4111-hush")
            step.enqueue(WatchedApproval)


class WatchedExport(ContinuableJob, BatchJob):
    sensitive_arguments = ["key_file"]

    class Meta:
        proxy = True

    def perform(self, source: File, key_file: File | None = None) -> None:
        @self.step
        def export(step):
            step.output("page.html").write(source.read().upper())


class WatchedHalves(ContinuableJob, BatchJob):
    """One share fails until it is mended, and the other works until it may end. Both skip."""

    class Meta:
        proxy = True

    def perform(self, region: str = "") -> None:
        @self.step(partitions=2)
        def halves(step):
            for number in step.iterate(range(2)):
                if number == 0 and not is_set("mended"):
                    raise ValueError("not mended")
                while number == 1 and not is_set("end"):
                    time.sleep(0.1)
                with step.skipping(KeyError):
                    raise KeyError(number)
