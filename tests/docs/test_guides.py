"""The examples of every page but the recipes."""

import json
import logging
import re
from decimal import Decimal

import pytest
from django.core.files.base import ContentFile
from django.core.management import call_command
from django.db import IntegrityError, connection

from django_continuations import conf
from django_continuations.testing import assert_resumable, run_enqueued_jobs
from tests.docs.pages import blocks, examples
from tests.testapp.models.shop import Product

WRITING = "docs/writing-jobs.md"
TUTORIAL = "docs/tutorial.md"


@pytest.fixture
def products(db):
    for sku, price in {"MUG-1": 10, "MUG-2": 0, "PEN-1": 0}.items():
        Product.objects.create(sku=sku, price=price)


def prices(model=Product):
    return dict(model.objects.values_list("sku", "price"))


@examples("README.md", "A first job")
def test_the_first_job_lowercases_every_address(db, shop, django_user_model):
    for name in ("Ann", "BOB"):
        django_user_model.objects.create(username=name, email=f"{name}@Example.com")

    def observe():
        return django_user_model.objects.values_list("email", flat=True)

    observed = assert_resumable(shop.jobs.LowercaseEmails, observe=observe)
    assert observed == ["ann@example.com", "bob@example.com"]
    assert shop.settings.INSTALLED_APPS == ["shop", "django_rq", "django_continuations"]
    assert shop.jobs.LowercaseEmails.queue in shop.settings.RQ_QUEUES


@pytest.fixture
def tutorial(transactional_db, shop):
    """The shop, with a table for the model that the tutorial defines."""
    with connection.schema_editor() as editor:
        editor.create_model(shop.models.Product)
    yield shop
    with connection.schema_editor() as editor:
        editor.delete_model(shop.models.Product)


@examples(TUTORIAL, "Tutorial", "Write the job")
def test_the_tutorial_s_file_is_imported_and_its_bad_line_shown(tutorial, tmp_path, capsys, caplog):
    caplog.set_level(logging.INFO, "django_continuations.jobs")
    path = tmp_path / "prices.csv"
    path.write_text(blocks(TUTORIAL, "Run it without", language="csv")[0].text)

    call_command("continuations", "run", "shop.ImportPrices", f"file={path}")
    job = tutorial.jobs.ImportPrices.objects.get()
    capsys.readouterr()
    call_command("continuations", "show", str(job.pk))

    assert prices(tutorial.models.Product) == {"MUG-1": Decimal("12.50"), "PEN-1": 3}
    assert "Imported 2 prices." in caplog.messages
    assert re.search(r"\b3\b.*price: Enter a number", capsys.readouterr().out)


@examples(TUTORIAL, "Tutorial", "Write the job")
def test_the_tutorial_s_job_is_resumable(tutorial):
    job_type = tutorial.jobs.ImportPrices
    file = ContentFile(blocks(TUTORIAL, "Run it without", language="csv")[0].text, "prices.csv")

    def observe():
        job = job_type.objects.get()
        return len(prices(tutorial.models.Product)), job.counts, [s.key for s in job.skipped()]

    observed = assert_resumable(job_type, observe=observe, arguments={"file": file})
    assert observed == (2, {"imported": 2}, [3])


@examples(TUTORIAL, "Tutorial", "Write the job")
def test_the_tutorial_s_job_fails_at_a_negative_price_and_resumes_once_that_is_skipped(tutorial):
    job_type = tutorial.jobs.ImportPrices
    job = job_type.enqueue(ContentFile("sku,price\nA,1\nB,-2\nC,3\n", "prices.csv"))
    *_, execution = run_enqueued_jobs(until_done=True)
    assert (execution.job.status, execution.error.item) == ("failed", 3)

    (shown,) = blocks(TUTORIAL, "Write the job")
    # The class is a model, which can be defined only once. So its `perform` is replaced.
    fixed = shown.text.replace("atomic=True", "atomic=True, skip=(IntegrityError,)")
    fixed = fixed.replace("(ContinuableJob, BatchJob)", "")
    namespace = {"IntegrityError": IntegrityError}
    shown._replace(text=fixed).run(namespace)
    job_type.perform = namespace["ImportPrices"].perform
    job.resume()

    assert run_enqueued_jobs(until_done=True)[-1].succeeded
    assert prices(tutorial.models.Product) == {"A": 1, "C": 3}
    assert b"B,-2" in job_type.objects.get().output_files["rejected.csv"].read()


@examples(WRITING, "Writing jobs", "Steps")
def test_reprice_raises_the_matching_prices_once(products, shop):
    def observe():
        return prices(), shop.jobs.Reprice.objects.get().state

    observed = assert_resumable(shop.jobs.Reprice, observe=observe, arguments={"prefix": "MUG"})
    assert observed == ({"MUG-1": 11, "MUG-2": 1, "PEN-1": 0}, {"before": 2, "added": 0})


@examples(WRITING, "Writing jobs", "Loops")
def test_prices_are_halved_once(products, shop):
    Product.objects.create(sku="ODD-1", price=3)
    observed = assert_resumable(shop.jobs.HalvePrices, observe=prices)
    assert observed == {"MUG-1": 5, "MUG-2": 0, "PEN-1": 0, "ODD-1": Decimal("1.50")}


@examples(WRITING, "Writing jobs", "Your own cursor")
def test_samples_are_created_with_progress(db, shop):
    job_type = shop.jobs.CreateSamples

    def observe():
        return sorted(prices()), job_type.objects.get().progress.fraction

    observed = assert_resumable(job_type, observe=observe, arguments={"count": 3})
    assert observed == (["SAMPLE-0", "SAMPLE-1", "SAMPLE-2"], 1)


@examples(WRITING, "Writing jobs", "Partitions")
def test_the_shares_counts_are_added_up(products, shop):
    parent = shop.jobs.CountFreeProducts.objects.filter(parent_job=None)
    observed = assert_resumable(shop.jobs.CountFreeProducts, observe=lambda: parent.get().state)
    assert observed == {"total": 2}


@examples(WRITING, "Writing jobs", "Steps")
@examples("docs/operating.md", "Monitoring")
def test_the_health_view_turns_503_when_a_job_fails(db, shop, rf):
    assert shop.jobs.jobs_health(rf.get("/")).status_code == 200
    shop.jobs.Reprice.run_now(prefix=None)
    response = shop.jobs.jobs_health(rf.get("/"))
    assert (response.status_code, json.loads(response.content)["failed"]) == (503, 1)


@examples("docs/operating.md", "The lease")
def test_the_lease_and_the_sweep_can_be_set(shop, settings):
    settings.CONTINUATIONS = shop.settings.CONTINUATIONS
    assert (conf.lease(), conf.sweep_interval()) == (60, 1)


TESTING = ("docs/testing.md", "assert_resumable", "Stopping a job")
SHOWN_TESTS = [
    name for block in blocks(*TESTING) for name in re.findall(r"def (test_\w+)", block.text)
]


@examples(WRITING, "Writing jobs", "Steps")
@examples(*TESTING)
@pytest.mark.parametrize("name", SHOWN_TESTS)
def test_the_tests_that_the_docs_show_pass(db, shop, name):
    getattr(shop.tests, name)()


@examples(WRITING, "Writing jobs")
def test_the_failure_that_the_docs_show_is_the_real_one(db, shop):
    (job,) = blocks(WRITING, "Steps")
    job._replace(text=job.text.replace(", atomic=True", "")).run(vars(shop.jobs))
    tests = {}
    blocks("docs/testing.md", "assert_resumable")[0].run(tests)
    (shown,) = blocks("docs/testing.md", "assert_resumable", language="text")

    with pytest.raises(AssertionError) as caught:
        tests["test_repricing_survives_any_stop_or_crash"]()

    assert re.sub(r"cursor \d+", "cursor 1", str(caught.value)) == shown.text.strip()
