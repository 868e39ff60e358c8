"""The examples of the page on files."""

from decimal import Decimal

from django.core.files.base import ContentFile
from django.test import override_settings

from django_continuations.testing import run_enqueued_jobs
from tests.docs.pages import blocks, examples
from tests.testapp.models.shop import Product

PAGE = "docs/files.md"


@examples(PAGE, "Reading a spreadsheet", "Progress on your own pages")
def test_an_upload_is_imported_and_its_page_offers_the_rejected_rows(shop, admin_client, settings):
    templates = {"import.html": blocks(PAGE, "Progress", language="html")[0].text}
    loaders = [
        ("django.template.loaders.locmem.Loader", templates),
        "django.template.loaders.app_directories.Loader",
    ]
    settings.TEMPLATES = [
        {"BACKEND": settings.TEMPLATES[0]["BACKEND"], "OPTIONS": {"loaders": loaders}}
    ]
    upload = ContentFile("Article no.;Price\nMUG-1;12,50\nPEN-1;on request\n", "prices.csv")
    with override_settings(ROOT_URLCONF=shop.urls):
        page = admin_client.post("/imports/", {"price_list": upload}).url
        run_enqueued_jobs()
        link = f"/jobs/{shop.jobs.ImportPrices.objects.get().pk}/files/rejected.csv"
        assert link in admin_client.get(page).text
        rejected = admin_client.get(link).getvalue().decode("utf-8-sig")
    assert rejected.splitlines() == blocks(PAGE, "Rejected", language="csv")[0].text.splitlines()
    assert Product.objects.get().price == Decimal("12.50")


@examples(PAGE, "Reading a spreadsheet", "Writing files")
def test_an_export_is_in_the_order_of_its_source(db, shop):
    Product.objects.bulk_create([Product(sku="B", price=2), Product(sku="A", price=1)])
    job = shop.jobs.ExportPrices.run_now("prices.csv").job
    assert job.output_files["prices.csv"].read().decode("utf-8-sig").split() == [
        *("SKU,Price", "A,1.00", "B,2.00")
    ]
