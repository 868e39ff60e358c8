"""A connection that drops as a transaction ends, before Django has turned autocommit back on."""

from contextlib import suppress

import pytest
from django.db import Error, OperationalError, connection, transaction

from django_continuations import db
from tests.steps.jobs import finish, outcomes, trace, traces


@pytest.fixture
def drop_after_commit(database_server, monkeypatch):
    commit, drops = connection.commit, []

    def commit_and_drop():
        commit()
        while drops:
            drops.pop()()

    monkeypatch.setattr(connection, "commit", commit_and_drop)
    return lambda: drops.append(database_server.drop_connections)


def test_the_steps_commit_stands_and_its_execution_records_the_error(one_step, drop_after_commit):
    @one_step
    def job(self, step):
        for index in step.iterate(range(3)):
            with step.atomic():
                trace(str(index))
                if index == 1:
                    drop_after_commit()

    assert outcomes(finish(job)) == ["failed", "succeeded"]
    assert traces() == ["0", "1", "2"]


@pytest.mark.parametrize("tries", [1, 2, 3])
@pytest.mark.parametrize("closes", [False, True])
def test_a_job_that_tries_its_own_block_again_still_gets_an_ending(
    one_step, drop_after_commit, tries, closes
):
    @one_step
    def job(self, step):
        if step.resumed:
            return
        drop_after_commit()
        for _ in range(tries):
            with suppress(Error), transaction.atomic():
                trace("own")
        if closes:
            connection.close()
        raise OperationalError("The database is away.")

    assert outcomes(finish(job)) == ["failed", "succeeded"]
    assert job.errors.get().message == "The database is away."


# PostgreSQL's driver changes autocommit without asking the server.
@pytest.mark.databases("mariadb")
def test_the_apps_own_transaction_leaves_a_connection_that_works(drop_after_commit):
    drop_after_commit()
    with pytest.raises(Error), db.transaction():
        trace("before")

    with db.transaction():
        trace("after")

    assert traces() == ["before", "after"]
