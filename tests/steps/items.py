"""What the tests of item steps share."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections

from tests.testapp.models import Row

really_commits = pytest.mark.django_db(transaction=True)


@pytest.fixture
def item_step(enqueued):
    """Turn `work(job, item, step)` into an enqueued job whose only step is named "work"."""

    def item_step(work=None, *, options=None, is_async=False, **step_options):
        if work is None:
            return lambda work: item_step(work, options=options, is_async=is_async, **step_options)

        def perform(self):
            async def in_a_task(item, step):
                await work(self, item, step)

            function = in_a_task if is_async else lambda item, step: work(self, item, step)
            self.step(function, name="work", **{"each": Row.objects.all, **step_options})

        return enqueued(perform, **(options or {}))

    return item_step


def add_rows(count):
    Row.objects.bulk_create(Row(pk=value + 1, value=value) for value in range(count))


def hits():
    return list(Row.objects.order_by("pk").values_list("hits", flat=True))


def as_the_site(action):
    """Run `action` on a connection of its own, as a web request would."""

    def run():
        try:
            return action()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result(timeout=20)
