"""A family for the tests of real workers."""

from django.utils import timezone

from django_continuations import ContinuableJob
from django_continuations.models import BatchJob
from tests.testapp.models import Trace


class FamilyMember(ContinuableJob, BatchJob):
    """Tells its parent that it is there, and notes the answer."""

    concurrency = 1

    class Meta:
        proxy = True

    def perform(self, number, asked_at):
        @self.step
        def report():
            self.parent_job.send_event(f"ready {number}")

        @self.step(atomic=True)
        def listen(step):
            Trace.objects.create(label="heard", number=step.wait_for_event("answer", timeout=3600))


class FamilyHead(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, count):
        @self.step(each=range(count), parallel=3)
        def start(number, step):
            step.enqueue(FamilyMember.using(concurrency_key=number % 2), number, timezone.now())
            step.wait_for_event(f"ready {number}")
