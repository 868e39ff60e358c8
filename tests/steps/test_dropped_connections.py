"""A connection that drops as a transaction ends, before Django has turned autocommit back on."""

from contextlib import suppress

import pytest
from django.core.files.base import ContentFile
from django.db import Error, OperationalError, connection, transaction

from django_continuations import db
from tests.steps.jobs import finish, outcomes, trace, traces


@pytest.fixture
def drop_after_commit(database_server, monkeypatch):
    commit, drops = connection.commit, []

    def commit_and_drop():
        commit()
        if drops:
            database_server.drop_connections()
            if not drops.pop():
                raise OperationalError("The connection dropped.")

    monkeypatch.setattr(connection, "commit", commit_and_drop)
    return lambda is_answered=True: drops.append(is_answered)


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


def test_a_reconnect_that_is_refused_does_not_pass_for_a_refused_commit(
    one_step, drop_after_commit, monkeypatch
):
    connect, users = connection.get_new_connection, [{"user": "unknown"}]

    def refuse_once(parameters):
        return connect(parameters | (users.pop() if users else {}))

    @one_step
    def job(self, step):
        for index in step.iterate(range(3)):
            with step.atomic():
                trace(str(index))
                if index == 1 and not step.resumed:
                    drop_after_commit(is_answered=False)
                    monkeypatch.setattr(connection, "get_new_connection", refuse_once)

    assert outcomes(finish(job)) == ["failed", "succeeded"]
    assert traces() == ["0", "1", "2"]


def test_a_job_whose_insert_goes_unanswered_keeps_its_file(
    define, drop_after_commit, settings, tmp_path
):
    settings.MEDIA_ROOT, settings.CONTINUATIONS = tmp_path, {"STORAGE": "default"}
    job_type = define(lambda self, file: None)

    drop_after_commit(is_answered=False)
    with pytest.raises(OperationalError):
        job_type.run_now(ContentFile(b"kept", "a.txt"))
    connection.close()

    with job_type.objects.get().arguments["file"].open() as file:
        assert file.read() == b"kept"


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
