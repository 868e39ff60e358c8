import re

import pytest
from django.core.files.base import ContentFile
from django.core.files.uploadedfile import TemporaryUploadedFile
from django.db import transaction
from django.db.models.signals import pre_delete

from django_continuations import InvalidValueError
from django_continuations.models import BatchJob
from tests.testapp.jobs.operated import OperatedCount, OperatedUpload
from tests.testapp.models import Row

pytestmark = pytest.mark.usefixtures("transactional_db", "stored_files")


def upload(name="prices.csv", content=b"content"):
    return ContentFile(content, name)


def test_a_file_is_kept_under_a_name_that_cannot_be_guessed(stored_files):
    result = OperatedUpload.run_now(upload()).result
    assert result == {"name": "prices.csv", "content": b"content"}
    (path,) = stored_files()
    assert re.search(r"/continuations/[0-9a-f]{32}/prices\.csv$", str(path))


@pytest.mark.parametrize(
    ("given", "kept"),
    [(None, "file"), ("???", "file"), ("..", "file"), ("../../été.csv", "été.csv")],
)
def test_any_name_is_kept_inside_the_folder(given, kept):
    assert OperatedUpload.run_now(upload(given)).result["name"] == kept


def test_a_large_upload_can_be_given_to_two_jobs():
    with TemporaryUploadedFile("big.csv", "text/csv", 3, None) as file:
        file.write(b"big")
        assert [OperatedUpload.run_now(file).result["content"] for _ in range(2)] == [b"big"] * 2


def test_a_file_opens_as_text_in_the_encoding_that_is_asked_for_but_not_for_writing():
    file = OperatedUpload.enqueue(upload(content="é".encode("latin-1"))).arguments["upload"]
    with file.open("r", encoding="latin-1") as text:
        assert text.read() == "é"
    with pytest.raises(ValueError, match="only be read"):
        file.open("wb")


def test_a_refused_call_leaves_no_file(stored_files):
    with pytest.raises(InvalidValueError):
        OperatedUpload.enqueue(upload(), shares=object())
    assert stored_files() == []


@pytest.mark.parametrize(
    "delete",
    [
        pytest.param(lambda job: job.delete(), id="instance"),
        pytest.param(lambda job: OperatedUpload.objects.all().delete(), id="type"),
        pytest.param(lambda job: BatchJob.objects.all().delete(), id="mixed types"),
        pytest.param(lambda job: BatchJob.objects.only("id").delete(), id="deferred"),
        pytest.param(
            lambda job: (
                BatchJob.objects.update(type="gone.Job") and BatchJob.objects.all().delete()
            ),
            id="class gone",
        ),
    ],
)
def test_a_file_and_its_folder_go_with_their_job_after_the_commit(stored_files, delete):
    OperatedCount.enqueue()
    job = OperatedUpload.enqueue(upload())
    (path,) = stored_files()
    with transaction.atomic():
        delete(job)
        assert path.exists()
    assert not path.parent.exists()


def test_a_rolled_back_delete_keeps_the_file(stored_files):
    job = OperatedUpload.enqueue(upload())
    with transaction.atomic():
        job.delete()
        transaction.set_rollback(True)
    assert len(stored_files()) == 1


def test_deleting_a_share_keeps_the_file(stored_files):
    job = OperatedUpload.run_now(upload(), shares=2).job
    assert job.share_jobs.all().delete()[0]
    assert len(stored_files()) == 1


def test_a_file_that_one_job_hands_to_another_outlives_the_first():
    first = OperatedUpload.enqueue(upload())
    second = OperatedUpload.enqueue(first.arguments["upload"])
    first.delete()
    assert second.resume_now().result["content"] == b"content"


def test_other_models_keep_their_fast_deletes():
    assert not pre_delete.has_listeners(Row)
