import pytest
from django.db import InterfaceError, InternalError, OperationalError, connection

from django_continuations.testing import run_enqueued_jobs
from tests.faults import audit
from tests.faults.workload import Workload
from tests.testapp.jobs import bank
from tests.testapp.models.bank import BankPosting


# The driver reports a dropped connection as any of these, depending on the instant.
@pytest.mark.parametrize("error", [OperationalError, InterfaceError, InternalError])
@pytest.mark.parametrize("is_committed", [True, False])
def test_a_connection_that_drops_at_a_commit_repeats_and_skips_nothing(
    transactional_db, monkeypatch, error, is_committed
):
    monkeypatch.setattr(bank, "DELAY_SECONDS", 0)
    Workload(seed=1).top_up(1)
    commit = connection.commit

    def drop_at_the_first_transfer():
        if not BankPosting.objects.exists():
            return commit()
        connection.commit = commit
        if is_committed:
            commit()
        else:
            connection.rollback()
        raise error("The connection dropped.")

    monkeypatch.setattr(connection, "commit", drop_at_the_first_transfer)

    executions = run_enqueued_jobs(until_done=True)

    assert [execution.outcome for execution in executions] == ["failed", "succeeded"]
    assert list(audit.problems()) == []
