"""A job type whose `perform` each test of the testing helpers writes beside its assertions."""

from django_continuations import ContinuableJob
from django_continuations.models import BatchJob


class Improvised(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self):
        self.step(lambda: None, name="nothing")


class ImprovisedSubtype(Improvised):
    class Meta:
        proxy = True
