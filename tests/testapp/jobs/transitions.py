"""Types whose executions the tests of the transitions claim and end themselves."""

from django_continuations import ContinuableJob
from django_continuations.models import BatchJob


class Puppet(ContinuableJob, BatchJob):
    steps = ["work"]
    max_retries = 2

    class Meta:
        proxy = True

    def work(self):
        pass


class SoloPuppet(Puppet):
    concurrency = 1

    class Meta:
        proxy = True


class DuoPuppet(Puppet):
    concurrency = 2

    class Meta:
        proxy = True
