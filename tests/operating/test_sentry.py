import json
import logging
from base64 import b64encode

import pytest
import sentry_sdk
from sentry_sdk.integrations.dedupe import DedupeIntegration
from sentry_sdk.integrations.logging import LoggingIntegration

from django_continuations import signals
from django_continuations.masking import MASK
from django_continuations.testing import run_enqueued_jobs
from tests.operating.sentry_transport import FileTransport
from tests.testapp.jobs.operated import OperatedCount, OperatedFailure

pytestmark = [pytest.mark.usefixtures("transactional_db"), pytest.mark.databases("sqlite")]

# Put together here, since Sentry also sends the source around each frame.
PASSWORD = "".join(["ze", "bra's"])


@pytest.fixture
def sent(tmp_path):
    path = tmp_path / "events"
    path.touch()
    return path


@pytest.fixture
def sentry_of_logs(sent):
    """Sentry in this process, making events of logged errors as version 2 does by default."""
    client = sentry_sdk.Client(
        dsn=None,
        transport=FileTransport(sent),
        # The others would patch Django and RQ for all later tests.
        default_integrations=False,
        integrations=[DedupeIntegration(), LoggingIntegration(event_level=logging.ERROR)],
    )
    with sentry_sdk.isolation_scope() as scope:
        scope.set_client(client)
        yield client
    client.close()


def events(sent):
    text = sent.read_text()
    assert "zebra" not in text
    assert b64encode(PASSWORD.encode()).decode() not in text
    return [json.loads(line) for line in text.splitlines()]


def error(event):
    return event["exception"]["values"][-1]


def test_sentry_hears_once_of_each_job_that_fails_on_a_forking_worker(workers, sent):
    raises, shares, dies = (
        OperatedFailure.enqueue(how, PASSWORD) for how in ("raises", "shares", "dies")
    )
    OperatedCount.enqueue()
    env = {"DJANGO_SETTINGS_MODULE": "tests.operating.sentry_settings"}
    workers.burst(env={**env, "TEST_SENTRY_FILE": str(sent)})

    assert raises.errors.count() == 2
    by_job = {int(event["tags"]["job_id"]): event for event in events(sent)}
    assert len(events(sent)) == 3
    assert {pk: error(event)["type"] for pk, event in by_job.items()} == {
        raises.pk: "ValueError",
        shares.pk: "ShareFailedError",
        dies.pk: "ExecutionLostError",
    }
    assert {event["tags"]["job_type"] for event in by_job.values()} == {raises.type}
    assert error(by_job[raises.pk])["stacktrace"]["frames"][-1]["function"] == "connect"
    assert MASK in error(by_job[raises.pk])["value"]
    assert "in connect" in by_job[shares.pk]["extra"]["traceback"]


def test_an_error_that_is_also_logged_is_sent_once(sentry_of_logs, sent):
    job = OperatedFailure.enqueue("raises", PASSWORD)
    assert len(run_enqueued_jobs(until_done=True)) == 2
    (event,) = events(sent)
    assert event["tags"] == {"job_type": job.type, "job_id": str(job.pk)}
    assert f"Trying {MASK}" in json.dumps(event["breadcrumbs"])


def test_local_variables_are_sent_only_for_a_job_without_secrets(sentry_of_logs, sent):
    OperatedFailure.run_now("raises")
    OperatedFailure.run_now("raises", "42")
    plain, secret = (error(event)["stacktrace"]["frames"] for event in events(sent))
    assert plain[-1]["vars"]["how"] == "'raises'"
    assert not any("vars" in frame for frame in secret)


def test_the_error_of_a_receiver_is_sent_without_secrets(sentry_of_logs, sent, request):
    def receiver(job, **others):
        raise KeyError(len(phrase := job.arguments["password"]), bool(phrase))

    signals.job_enqueued.connect(receiver)
    request.addfinalizer(lambda: signals.job_enqueued.disconnect(receiver))
    OperatedFailure.enqueue("raises", PASSWORD)
    sentry_of_logs.flush()
    assert [error(event)["type"] for event in events(sent)] == ["KeyError"]


def test_a_child_job_and_the_parent_that_it_fails_are_each_sent_once(sentry_of_logs, sent, define):
    @define()
    def parent(self):
        self.step(lambda step: step.enqueue(OperatedFailure, "raises", PASSWORD), name="start")

    parent.enqueue()
    run_enqueued_jobs(until_done=True)
    assert [event["tags"]["job_type"] for event in events(sent)] == [
        OperatedFailure.job_type,
        parent.job_type,
    ]
