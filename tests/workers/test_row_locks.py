"""A job's own transaction may lock its row, or be spoilt by another's write to it."""

import pytest
from django.conf import settings

from tests.testapp.jobs.fleet import ARRIVED, FleetLinker
from tests.workers.watching import (
    SHORT_LEASE,
    SHORT_LEASE_SECONDS,
    SIMPLE_WORKER,
    outcomes,
    wait_for,
    wait_until,
)

pytestmark = pytest.mark.databases("postgresql", "mariadb")


def test_a_job_that_adds_rows_which_refer_to_it_can_be_paused(workers):
    job = FleetLinker.enqueue(1000, 0.3)
    workers.start()
    wait_until(lambda: ARRIVED)

    job.pause()

    wait_for(job, "paused")
    assert outcomes(job) == ["interrupted"]


def test_a_long_transaction_that_refers_to_the_job_is_left_alone(workers, other_host):
    for _ in range(2):
        workers.start(worker_class=SIMPLE_WORKER, settings=SHORT_LEASE, env=other_host())

    job = FleetLinker.enqueue(1, SHORT_LEASE_SECONDS + 2)

    wait_for(job, "succeeded")
    assert outcomes(job) == ["succeeded"]


@pytest.mark.databases("postgresql")
def test_a_heartbeat_spoils_no_transaction_under_repeatable_read(workers):
    databases = {
        alias: {name: each[name] for name in ("ENGINE", "NAME", "USER", "HOST", "PORT")}
        for alias, each in settings.DATABASES.items()
    }
    databases["default"]["OPTIONS"] = {"isolation_level": 3}
    workers.start(settings={"DATABASES": databases})

    job = FleetLinker.enqueue(2, 0.7)

    wait_for(job, "succeeded")
    assert outcomes(job) == ["succeeded"]
