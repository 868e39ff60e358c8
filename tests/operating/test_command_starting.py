import json
import re
import signal
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from io import StringIO

import pytest
from django.core.management.base import OutputWrapper
from django.utils import timezone

from django_continuations.management.progress import Follower
from django_continuations.management.terminal import Terminal
from django_continuations.models import BatchJob
from tests.support.waiting import wait_until
from tests.testapp.jobs.operated import OperatedCount
from tests.testapp.models import Row, Trace


class Screen(StringIO):
    def isatty(self):
        return True


def handled():
    return list(Trace.objects.filter(label="item").values_list("number", flat=True))


def test_run_parses_the_values_and_needs_no_redis(command):
    result = command("run", "testapp.OperatedInvoice", "amount=1.10", "due=2027-01-02", "note= a=b")
    job = BatchJob.objects.get()
    assert (result.status, job.status) == (0, "succeeded")
    assert f"{job} succeeded." in result.out
    assert job.arguments == {
        "amount": Decimal("1.10"),
        "due": date(2027, 1, 2),
        "send": True,
        "note": " a=b",
    }
    assert "command line" in job.started_by


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["testapp.OperatedInvoce"], "Did you mean 'testapp.OperatedInvoice'?"),
        (["operatedinvoice"], "Did you mean 'testapp.OperatedInvoice'?"),
        (["OperatedInvoice", "amout=1"], "Did you mean 'amount'?"),
        (["OperatedInvoice", "zzz=1"], "Choose from: amount, due, send, note."),
        (["OperatedInvoice"], "amount: Give it a value."),
        (["OperatedInvoice", "amount=x"], "amount: Enter a number."),
        (["OperatedInvoice", "amount=1", "send=flase"], "send: Enter true or false."),
        (["OperatedInvoice", "amount=1", "amount=2"], "'amount' is given twice."),
        (["OperatedInvoice", "amount=1", "2"], "Value 2 has no name."),
        (["OperatedUpload", "upload=missing.csv"], "can't read 'missing.csv': No such file"),
        (["OperatedUpload", "upload=."], "Is a directory"),
        (["OperatedOpenEnded", "clock=1"], "only from code"),
    ],
)
@pytest.mark.parametrize("subcommand", ["run", "enqueue"])
def test_bad_input_is_explained_and_starts_nothing(command, subcommand, words, message):
    result = command(subcommand, *words)
    assert message in result.err
    assert result.status == 2
    assert not BatchJob.objects.exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["resum", "1"], "invalid choice: 'resum'.*resume"),
        (["list", "--status", "faild"], "invalid choice: 'faild'.*failed"),
        (["list", "--jsno"], "unrecognized arguments: --jsno"),
        (["show", "x"], "not a whole number"),
        ([], "required"),
    ],
)
def test_a_mistyped_subcommand_or_option_is_named(command, words, message):
    result = command(*words)
    assert result.status != 0
    assert re.search(message, result.err)


@pytest.mark.parametrize(
    "words",
    [
        "-v 0 run OperatedCount items=2",
        "run -v 0 OperatedCount items=2",
        "run OperatedCount -v 0 items=2",
    ],
)
def test_an_option_of_djangos_may_stand_anywhere(command, words):
    result = command(*words.split())
    assert (result.status, result.out, result.err) == (0, "", "")
    assert handled() == [0, 1]


def test_other_names_go_to_the_keyword_arguments(command):
    assert command("run", "OperatedOpenEnded", "rows=5").status == 0
    assert BatchJob.objects.get().arguments == {"limits": {"rows": 5}}


def test_a_file_parameter_takes_a_path(command, stored_files, tmp_path):
    path = tmp_path / "prices.csv"
    path.write_bytes(b"a,b\r\n")
    assert command("run", "OperatedUpload", f"upload={path}").status == 0
    assert BatchJob.objects.get().state == {"name": "prices.csv", "content": b"a,b\r\n"}
    assert path.exists()


def test_a_failed_run_says_where_and_how_to_go_on(command):
    result = command("run", "OperatedCount", "bad=3")
    job = BatchJob.objects.get()
    assert result.status == 1
    assert "failed in step 'count': ValueError: boom" in result.err
    assert f"continuations resume {job.pk} --now" in result.err

    Trace.objects.create(label="mended")
    assert command("resume", job.pk, "--now").status == 0
    assert handled() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("action", "status"), [("pause", 3), ("cancel", 4)])
def test_the_exit_status_tells_a_pause_from_a_cancel(command, action, status):
    assert command("run", "OperatedQuitter", f"action={action}").status == status


def test_a_run_that_skipped_items_says_so(command):
    assert "Skipped items: 1." in command("run", "OperatedSkipper").out


def test_a_terminal_gets_a_bar_for_each_step(command):
    shown = command("run", "OperatedCount", "items=7", stderr=Screen()).err
    assert "\rprepare: done" in shown
    assert "\rcount: 100%" in shown
    assert "7/7" in shown


def test_a_log_gets_one_plain_line_for_each_step(command):
    first, second = command("run", "OperatedCount", "items=7").err.splitlines()
    assert first == "prepare: done"
    assert second.startswith("count: 100%|##########| 7/7")


def test_the_progress_of_shares_is_added_up(command, stored_files):
    Row.objects.bulk_create(Row(value=n) for n in range(9))
    assert "9/9" in command("run", "OperatedUpload", f"upload={__file__}", "shares=3").err


def test_verbosity_0_is_silent_on_success(command):
    result = command("run", "OperatedCount", verbosity=0)
    assert (result.status, result.out, result.err) == (0, "", "")


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM], ids=lambda s: s.name)
def test_a_signal_pauses_a_run_and_says_how_to_go_on(workers, command, signum):
    process = workers.spawn("continuations", "run", "OperatedCount", "slow=2")
    wait_until(lambda: handled() == [0, 1], 60, describe=lambda: process.log)
    process.signal(signum)
    assert process.wait() == 3, process.log
    job = OperatedCount.objects.get()
    assert job.status == "paused"
    assert f"continuations resume {job.pk} --now" in process.log
    assert "Traceback" not in process.log

    Trace.objects.create(label="go")
    assert command("resume", job.pk, now=True).status == 0
    assert handled() == [0, 1, 2, 3, 4]


def test_an_error_cannot_send_control_codes_to_the_terminal(manage):
    words = ["run", "OperatedCount", "bad=0", "--no-color", "message=\x1b[2J\x07gone"]
    result = manage("continuations", *words, check=False)
    assert result.returncode == 1
    assert "Traceback" in result.stderr
    assert r"\x1b[2J\x07gone" in result.stderr
    assert "\x1b" not in result.stdout + result.stderr


def test_an_enqueued_job_reaches_a_worker(command, workers):
    result = command("enqueue", "OperatedCount", "--queue", "other", "items=2")
    assert f"Enqueued {BatchJob.objects.get()} on 'other'." in result.out
    workers.burst("other")
    assert handled() == [0, 1]


def test_enqueue_works_without_redis_and_writes_json(command):
    shown = json.loads(command("enqueue", "OperatedCount", "--json").out)
    assert (shown["id"], shown["status"]) == (BatchJob.objects.get().pk, "enqueued")


def test_run_after_takes_a_time_or_a_wait(command):
    command("enqueue", "OperatedCount", "--run-after", "2099-01-02T03:04")
    command("enqueue", "OperatedCount", "--run-after", "2:00:00")
    at, after = (job.run_after for job in BatchJob.objects.order_by("id"))
    assert at == datetime(2099, 1, 2, 3, 4, tzinfo=UTC)
    assert timedelta(hours=1.9) < after - timezone.now() <= timedelta(hours=2)


@pytest.mark.parametrize(
    "option", ["--run-after=14:30", "--run-after=soon", "--run-after=", "--queue=otehr"]
)
def test_an_unclear_time_or_an_unknown_queue_is_refused(command, option):
    assert command("enqueue", "OperatedCount", option).status == 2
    assert not BatchJob.objects.exists()


def test_once_per_says_when_the_job_was_already_there(command):
    results = [command("enqueue", "OperatedCount", "--once-per", "2027-01") for _ in range(2)]
    assert ["already exists" in result.out for result in results] == [False, True]
    assert BatchJob.objects.count() == 1


def test_a_project_without_queues_can_run_and_recover_but_not_enqueue(command, settings):
    del settings.RQ_QUEUES
    assert [command("run", "OperatedCount").status, command("recover").status] == [0, 0]
    assert "RQ_QUEUES has no queue 'default'" in command("enqueue", "OperatedCount").err


@pytest.fixture
def tallying(define):
    """A job type with a `counts` of its own, which the command must not take for the app's."""

    @define(counts="its own")
    def tallying(self, shares: int | None = None):
        @self.step(partitions=shares)
        def sort(step):
            for number in step.iterate(range(5)):
                step.count("odd" if number % 2 else "even")

    return tallying


@pytest.mark.parametrize(("stream", "shares"), [(Screen, ""), (StringIO, ""), (StringIO, "2")])
def test_the_bar_and_show_give_the_counts(command, tallying, stream, shares):
    bar = command("run", tallying.job_type, f"shares={shares}", stderr=stream()).err
    job = BatchJob.objects.get(parent_job=None)
    for shown in (bar, command("show", job.pk).out):
        assert "odd: 2" in shown
        assert "even: 3" in shown
    shown = json.loads(command("show", job.pk, "--json").out)
    assert shown["counts"] == {"even": 3, "odd": 2}


def test_an_estimated_total_reads_as_an_estimate(command):
    job = OperatedCount.run_now(bad=3).job
    BatchJob.objects.update(progress_is_estimate=True)
    assert "3 of about 5" in command("show", job.pk).out
    assert json.loads(command("show", job.pk, "--json").out)["progress"]["is_estimate"]

    log = OutputWrapper(StringIO())
    follower = Follower(Terminal(log, log, verbosity=1), job.pk)
    with follower.following():
        follower.catch_up(BatchJob.objects.get())
    assert "3 of about 5" in log.getvalue()
