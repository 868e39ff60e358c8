import logging
import re
from datetime import date
from traceback import format_exception
from uuid import uuid4

import pytest
from django.template import Context, Template
from django.views.debug import SafeExceptionReporterFilter

from django_continuations import masking, signals
from django_continuations.masking import MASK
from django_continuations.models import BatchJob
from tests.testapp.jobs.operated import OperatedLogin
from tests.testapp.models import Row

pytestmark = pytest.mark.usefixtures("transactional_db")

# However they are escaped, a leak would show one of these words.
PHRASE, TOKEN = "open 'sesame'/é\\", "tok+zebra"


def leaks(text):
    return [word for word in ("sesame", "zebra") if word in text]


def test_a_stored_error_has_no_secret_in_any_spelling():
    error = OperatedLogin.run_now("ann", PHRASE, TOKEN).error
    assert error.message == f"ann was refused at /?p={MASK}&t={MASK}"
    assert "KeyError" in error.traceback
    assert not leaks(error.traceback)


def test_no_log_handler_can_print_a_secret(caplog):
    caplog.set_level(logging.INFO, "django_continuations")
    OperatedLogin.run_now("ann", PHRASE, TOKEN)
    (exc_info,) = (record.exc_info for record in caplog.records if record.exc_info)
    formatted = "".join(format_exception(*exc_info))
    assert "ConnectionError: ann was refused" in formatted
    assert f"cursor='page-of-{MASK}'" in caplog.text
    assert not leaks(caplog.text + formatted)


def test_a_secret_in_the_error_of_a_receiver_is_masked(caplog, request):
    def receiver(job, **sent):
        raise ValueError(job.arguments["phrase"])

    signals.job_enqueued.connect(receiver)
    request.addfinalizer(lambda: signals.job_enqueued.disconnect(receiver))
    OperatedLogin.enqueue("ann", PHRASE)
    assert f"ValueError: {MASK}" in caplog.text
    assert not leaks(caplog.text)


@pytest.mark.parametrize("job_type", ["testapp.OperatedLogin", "gone.Job"])
def test_the_command_shows_no_secret_even_once_the_class_is_gone(command, job_type):
    results = [
        command("run", "OperatedLogin", "user=ann", f"phrase={PHRASE}", f"api_token={TOKEN}")
    ]
    BatchJob.objects.update(type=job_type)
    job = BatchJob.objects.get()
    for words in (["list"], ["show", job.pk]):
        results += [command(*words), command(*words, "--json")]
    for result in results:
        assert MASK in result.out + result.err
        assert not leaks(result.out + result.err)
    assert job.arguments["phrase"] == PHRASE


def test_the_names_of_steps_and_counts_show_no_secret(command, define):
    Row.objects.create(value=1)
    child = define(lambda self: self.step(lambda: None, name="nothing"), supports_dry_run=True)

    def perform(self, api_token: str):
        @self.step(each=Row.objects.all(), save=["hits"], name=f"save {api_token}")
        def save(row, step):
            row.hits += 1
            step.count(f"seen by {api_token}")

        self.step(lambda step: step.enqueue(child), name=f"start {api_token}")

        @self.step(partitions=2, name=f"share {api_token}")
        def share(step):
            for number in step.iterate(range(2)):
                raise ValueError(number)

    execution = define(perform, supports_dry_run=True).using(dry_run=True).run_now(TOKEN)
    job = BatchJob.objects.get(pk=execution.job_id)

    for shown in (
        command("show", job.pk).out,
        command("show", job.pk, "--json").out,
        command("restart", job.pk, "--from-step", "save tok+zebu").err,
        str(job.as_dict()),
        Template("{% load continuations %}{% job_progress job %}").render(Context({"job": job})),
    ):
        assert MASK in shown
        assert not leaks(shown)


def test_a_secret_without_its_name_is_not_echoed(command):
    assert not leaks(command("run", "OperatedLogin", "user=ann", PHRASE).err)


def test_nested_keys_are_masked_by_name_and_their_values_wherever_they_turn_up():
    key = uuid4()
    job = OperatedLogin.enqueue({"name": "ann", "password": key}, "x")
    assert masking.masked(job, job.arguments)["user"] == {"name": "ann", "password": MASK}
    assert masking.masked(job, [key, f"at {key}"]) == [MASK, f"at {MASK}"]


def test_a_secret_that_is_part_of_a_parameter_name_does_not_show_through_it():
    job = OperatedLogin.enqueue("ann", "user")
    assert masking.masked(job, job.arguments) == {"user": "ann", "phrase": MASK, "api_token": MASK}


def test_each_line_of_a_secret_is_masked_where_a_traceback_indents_it():
    job = OperatedLogin.enqueue("ann", "sesame\nzebra")
    group = ExceptionGroup("both", [ValueError(job.arguments["phrase"])])
    assert not leaks(masking.scrubbed(job, "".join(format_exception(group))))


def test_a_secret_date_and_a_secret_that_the_job_removes_are_masked(define):
    @define(sensitive_arguments=["born"])
    def enrol(self, born, options):
        password = options.pop("password")

        @self.step
        def check(step):
            for _ in step.iterate([1]):
                with step.skipping(ValueError):
                    raise ValueError(f"{password} {born} {born!r}")

    job = enrol.run_now(date(1980, 2, 3), {"password": "zebra"}).job
    assert [skip.message for skip in job.skipped()] == [f"{MASK} {MASK} {MASK}"]


@pytest.mark.parametrize(
    "name",
    [
        *("password", "new_password1", "dbpassword", "db_pass", "passphrase", "client_secret"),
        *("api_key", "apiKey", "APIKEY", "X-Api-Key", "stripe_key", "aws_secret_access_key"),
        *("private_key_pem", "token", "access_token", "api_tokens", "csrftoken", "basic_auth"),
        *("Authorization", "credentials", "cookie", "signature"),
    ],
)
def test_a_name_that_means_a_secret_is_sensitive(name):
    assert masking.is_sensitive(OperatedLogin, name)


@pytest.mark.parametrize(
    "name",
    [
        *("keyword", "author_id", "capital", "max_tokens", "sort_key", "monkey", "passenger"),
        *("api_url", "api_version", "tokenizer", "token_count", "next_page_token", "auth_url"),
        *("primary_key", "cacheKey", "s3_key", "key", "key_column", "api_key_id", "secretary"),
        *("password_length", "bypass", "first_pass", "passed"),
    ],
)
def test_a_name_that_only_looks_like_one_is_not(name):
    assert not masking.is_sensitive(OperatedLogin, name)


def test_a_job_type_marks_a_name_either_way(define):
    @define(sensitive_arguments=["keyword"], public_arguments=["piano_key"])
    def play(self, keyword, piano_key, capital):
        raise ValueError(f"{keyword} {piano_key} {capital}")

    assert play.run_now("zebra", "C sharp", "Paris").error.message == f"{MASK} C sharp Paris"


class HidesMore(SafeExceptionReporterFilter):
    hidden_settings = re.compile("KEY|IBAN", re.IGNORECASE)


def test_a_name_that_the_project_hides_from_error_reports_is_sensitive(monkeypatch):
    monkeypatch.setattr(masking, "get_default_exception_reporter_filter", HidesMore)
    assert masking.is_sensitive(OperatedLogin, "iban")
    assert not masking.is_sensitive(OperatedLogin, "keyword")
