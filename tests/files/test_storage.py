"""By default a job's files are rows in its database."""

import io
import random
from datetime import timedelta

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.db import transaction
from django.utils import timezone

from django_continuations.files import StoredFile
from django_continuations.models import BatchJob, FileChunk
from django_continuations.pruning import prune
from django_continuations.storage import CHUNK_BYTES, DatabaseStorage
from django_continuations.transitions import enqueue
from tests.testapp.jobs.files import CopyAmounts
from tests.testapp.jobs.operated import OperatedUpload

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def media(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path
    return tmp_path


@pytest.mark.parametrize("size", [0, 1, CHUNK_BYTES, 2 * CHUNK_BYTES + 1])
def test_a_file_reads_back_whole_and_from_any_place(size):
    storage, data = DatabaseStorage(), random.Random(size).randbytes(size)
    name = storage.save("folder/data.bin", ContentFile(data))
    assert storage.size(name) == size
    assert (storage.listdir(""), storage.listdir("folder")) == (
        (["folder"], []),
        ([], ["data.bin"]),
    )
    with storage.open(name) as file:
        assert file.read() == data
        for start in (size // 2 - size // 8, 0, size + 5):
            file.seek(start)
            assert file.read(CHUNK_BYTES) == data[start : start + CHUNK_BYTES]
        assert file.seek(0, io.SEEK_END) == size


def test_a_file_that_is_deleted_while_it_is_read_does_not_just_end():
    storage = DatabaseStorage()
    with storage.open(storage.save("data.bin", ContentFile(bytes(2 * CHUNK_BYTES)))) as file:
        file.read(10)
        storage.delete("data.bin")
        with pytest.raises(FileNotFoundError):
            file.read()


def test_an_upload_stays_out_of_the_projects_storage_and_goes_with_its_job(media):
    execution = OperatedUpload.run_now(ContentFile("é", "prices.csv"), shares=2)
    assert execution.job.arguments["upload"].read() == "é".encode()
    assert list(media.iterdir()) == []
    execution.job.share_jobs.all().delete()
    assert FileChunk.objects.count() == 1
    assert prune(timedelta(0)).jobs == 1
    assert not FileChunk.objects.exists()


def test_an_upload_commits_with_its_job(monkeypatch):
    with transaction.atomic():
        OperatedUpload.enqueue(ContentFile(b"x", "rolled-back.csv"))
        transaction.set_rollback(True)
    # As in a process that is killed, nothing tidies up.
    monkeypatch.setattr(StoredFile, "discard", lambda self: None)
    monkeypatch.setattr(enqueue, "create", lambda *args: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        OperatedUpload.enqueue(ContentFile(b"x", "failed.csv"))
    assert not FileChunk.objects.exists()


def test_a_rolled_back_delete_keeps_the_upload():
    job = OperatedUpload.enqueue(ContentFile(b"x", "a.csv"))
    with transaction.atomic():
        BatchJob.objects.all().delete()
        transaction.set_rollback(True)
    assert job.arguments["upload"].read() == b"x"


def test_files_stay_within_reach_when_the_storage_changes(settings):
    old = default_storage.save(f"continuations/{'0' * 32}/old.csv", ContentFile(b"from 1.0"))
    with StoredFile(old) as file:
        assert file.read() == b"from 1.0"
    job = OperatedUpload.enqueue(ContentFile(b"x", "a.csv"))
    settings.CONTINUATIONS = {"STORAGE": "default"}
    assert job.resume_now().result["content"] == b"x"


@pytest.mark.parametrize("storage", [None, "default"])
def test_a_long_name_is_shortened_and_keeps_its_extension(settings, storage):
    settings.CONTINUATIONS = {"STORAGE": storage}
    name = OperatedUpload.run_now(ContentFile(b"x", "é" * 300 + ".csv")).result["name"]
    assert name == "é" * 98 + ".csv"


def test_pruning_sweeps_a_file_whose_job_was_never_stored():
    StoredFile.keep(ContentFile(b"x", "stray.csv"))
    job = CopyAmounts.run_now(ContentFile("name,amount\nA,1", "in-use.csv")).job
    FileChunk.objects.update(created_at=timezone.now() - timedelta(days=2))
    assert prune(timedelta(days=1)).uploads == 1
    kept = [job.arguments["upload"], job.output_files["amounts.txt"]]
    assert [file.size for file in kept] == [15, 9]
