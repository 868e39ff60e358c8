"""Uploads and outputs on S3, through django-storages and moto's server on loopback."""

import os

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import storages
from django.urls import reverse

from django_continuations.models import FileChunk, OutputPart
from django_continuations.testing import interrupt_during_step
from tests.files.reading import workbook
from tests.steps.jobs import finish
from tests.testapp.jobs.files import CopyAmounts

pytestmark = [
    pytest.mark.databases("sqlite"),
    # Newer releases of Python warn of calls that these libraries make.
    pytest.mark.filterwarnings("ignore::DeprecationWarning:(boto|moto|werkzeug|flask).*"),
]


@pytest.fixture
def bucket(settings, monkeypatch):
    from moto.server import ThreadedMotoServer

    # With the keys and the endpoint below, boto has nowhere else to look.
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    options = {
        "endpoint_url": "http://{}:{}".format(*server.get_host_and_port()),
        "access_key": "dummy",
        "secret_key": "dummy",
        "region_name": "us-east-1",
        "bucket_name": "jobs",
    }
    s3 = {"BACKEND": "storages.backends.s3.S3Storage", "OPTIONS": options}
    settings.STORAGES = {**settings.STORAGES, "s3": s3}
    settings.CONTINUATIONS = {"STORAGE": "s3"}
    try:
        storages["s3"].bucket.create()
        yield storages["s3"].bucket
    finally:
        storages["s3"].connection.meta.client.close()
        server.stop()


def test_files_are_read_resumed_written_downloaded_and_deleted(
    bucket, define, admin_client, django_capture_on_commit_callbacks
):
    def stored():
        return sorted(each.key.rpartition("/")[2] for each in bucket.objects.all())

    rows = [["name", "amount"], ["A", "1"], ["B", "x"], ["C", "3"]]
    uploads = {"a.csv": "\n".join(map(",".join, rows)).encode(), "a.xlsx": workbook(*rows)}
    for name, content in uploads.items():
        job = CopyAmounts.enqueue(ContentFile(content, name))
        with interrupt_during_step(CopyAmounts, "copy", cursor=2):
            finish(job)
        assert job.executions.count() == 2
        assert stored() == [name, "amounts.txt", "rejected.csv"]
        assert (FileChunk.objects.count(), OutputPart.objects.count()) == (0, 0)
        response = admin_client.get(reverse("continuations:download", args=[job.pk, "amounts.txt"]))
        assert response.getvalue() == b"A=1 None\nC=3 None\n"
        with django_capture_on_commit_callbacks(execute=True):
            job.delete()
        assert stored() == []
