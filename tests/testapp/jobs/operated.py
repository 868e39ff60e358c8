"""Job types for the tests of the command, pruning, signals and masking."""

import logging
import os
import signal
import time
from base64 import b64encode
from datetime import date
from decimal import Decimal
from urllib.parse import urlencode

from django.core.files import File

from django_continuations import ContinuableJob
from django_continuations.models import BatchJob
from tests.testapp.models import Row, Trace


class OperatedInvoice(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, amount: Decimal, due: date | None = None, *, send: bool = True, note=""):
        self.step(lambda: self.state.update(amount=amount), name="bill")


class OperatedCount(ContinuableJob, BatchJob):
    """Fails at `bad` until a trace says "mended", and holds at `slow` until one says "go"."""

    class Meta:
        proxy = True

    def perform(self, items=5, bad: int | None = None, slow: int | None = None, message="boom"):
        self.step(lambda: None, name="prepare")

        @self.step
        def count(step):
            for number in step.iterate(range(items)):
                if number == bad and not Trace.objects.filter(label="mended").exists():
                    raise ValueError(message)
                while number == slow and not Trace.objects.filter(label="go").exists():
                    step.checkpoint()
                    time.sleep(0.01)
                with step.atomic():
                    Trace.objects.create(label="item", number=number)


class OperatedQuitter(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, action: str):
        @self.step
        def leave(step):
            getattr(BatchJob.objects.get(pk=self.pk), action)()
            step.checkpoint()


class OperatedSkipper(ContinuableJob, BatchJob):
    steps = ["sift"]

    class Meta:
        proxy = True

    def sift(self, step):
        for text in step.iterate(["1", "x", "3"]):
            with step.skipping(ValueError):
                int(text)


class OperatedUpload(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, upload: File, shares: int | None = None):
        self.step(lambda: self.state.update(name=upload.name, content=upload.read()), name="read")

        @self.step(partitions=shares)
        def rows(step):
            for _ in step.iterate(Row.objects.all()):
                pass


class OperatedLogin(ContinuableJob, BatchJob):
    sensitive_arguments = ["phrase"]

    class Meta:
        proxy = True

    def perform(self, user: str, phrase: str, api_token: str = "default-token"):
        @self.step
        def connect(step):
            self.state["url"] = f"https://{user}:{phrase}@example.com"
            step.set(f"page-of-{api_token}")
            try:
                raise KeyError(phrase)
            except KeyError as error:
                query = urlencode({"p": phrase, "t": api_token})
                raise ConnectionError(f"{user} was refused at /?{query}") from error


class OperatedOpenEnded(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, clock=time.time, **limits: int):
        pass


class OperatedFailure(ContinuableJob, BatchJob):
    """Fails after a retry, in two shares, or by killing its process, with secrets all around."""

    retry_on = (ValueError,)
    max_retries = 1
    resume_wait = 0

    class Meta:
        proxy = True

    def perform(self, how: str, password: str = ""):
        @self.step(partitions=2 if how == "shares" else None, repeatable=how != "dies")
        def connect(step):
            header = b64encode(password.encode())
            logging.getLogger("shop").warning("Trying %s", password, extra={"as": {password}})
            if how == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            raise ValueError(f"{len(header)} bytes of {password!r} were refused")
