"""Every kind of file is read, as often as asked, and left as it was found."""

import gc
import io
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
from django.core.files import File
from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage, InMemoryStorage, Storage
from django.core.files.uploadedfile import SimpleUploadedFile, TemporaryUploadedFile
from django.db.models import FileField
from django.db.models.fields.files import FieldFile

from django_continuations.exceptions import InvalidSourceError
from django_continuations.sources.spreadsheet.csv import Csv
from tests.sources.resuming import walk, walk_with_stops

DATA = 'id,name\r\n1,"Zoë\r\nLi"\r\n2,Bo\r\n'.encode()
ROWS = [{"id": "1", "name": "Zoë\r\nLi"}, {"id": "2", "name": "Bo"}]


class Stream(io.BytesIO):
    def seekable(self):
        return False

    def seek(self, *args):
        raise io.UnsupportedOperation


class StreamingStorage(Storage):
    def _open(self, name, mode):
        return File(Stream(DATA), name)


def closed(file):
    file.close()
    return file


def field_file(storage, name="people.csv"):
    return FieldFile(None, FileField(name="upload", storage=storage), name)


def in_memory():
    storage = InMemoryStorage()
    storage.save("people.csv", ContentFile(DATA))
    return storage


def unsaved_field_file(path):
    file = field_file(InMemoryStorage())
    file.file, file._committed = ContentFile(DATA), False
    return file


def large_upload(path):
    upload = TemporaryUploadedFile("people.csv", "text/csv", len(DATA), None)
    upload.write(DATA)
    return upload


KINDS = {
    "str": str,
    "Path": lambda path: path,
    "File": lambda path: File(path.open("rb")),
    "closed File": lambda path: closed(File(path.open("rb"))),
    "File in text mode": lambda path: File(path.open()),
    "plain handle": lambda path: path.open("rb"),
    "ContentFile": lambda path: ContentFile(DATA),
    "ContentFile of text": lambda path: ContentFile(DATA.decode()),
    "upload": lambda path: SimpleUploadedFile("people.csv", DATA),
    "large upload": large_upload,
    "storage file": lambda path: FileSystemStorage(path.parent).open(path.name),
    "closed storage file": lambda path: closed(FileSystemStorage(path.parent).open(path.name)),
    "in-memory storage file": lambda path: in_memory().open(path.name),
    "FieldFile": lambda path: field_file(FileSystemStorage(path.parent)),
    "open FieldFile": lambda path: field_file(FileSystemStorage(path.parent)).open(),
    "FieldFile without a path": lambda path: field_file(in_memory()),
    "FieldFile that streams": lambda path: field_file(StreamingStorage()),
    "unsaved FieldFile": unsaved_field_file,
}


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "people.csv"
    path.write_bytes(DATA)
    return path


@pytest.fixture(params=KINDS)
def file(request, path):
    file = KINDS[request.param](path)
    with ExitStack() as stack:
        if hasattr(file, "close"):
            stack.callback(file.close)
        yield file


def test_a_file_serves_many_loops_and_is_left_as_it_was(file):
    def state():
        return getattr(file, "closed", None), len(os.listdir("/dev/fd"))

    gc.collect()  # Or an earlier test's file may close in the meantime.
    before = state()
    pairs = walk_with_stops(lambda: Csv(file), Csv(file).plan(count=True))
    assert [row for _, row in pairs] == walk(Csv(file)) == ROWS
    assert state() == before


def test_loops_over_one_open_file_keep_their_own_places():
    numbers = [str(number) for number in range(30_000)]
    file = ContentFile("\n".join(["n", *numbers]).encode())
    source = Csv(file)
    plan = source.plan(count=True)
    pairs = zip(source.items(plan, None), source.items(plan, None), strict=True)
    assert [(a["n"], b["n"]) for (_, a), (_, b) in pairs] == [(n, n) for n in numbers]
    assert walk(source)[-1] == {"n": "29999"}


def test_a_borrowed_file_gets_its_position_back():
    file = io.BytesIO(DATA)
    file.seek(3)
    assert walk(Csv(file)) == ROWS
    assert file.tell() == 3


def test_a_refused_file_is_closed(path):
    path.write_bytes(b"id,name\n1\n")
    before = len(os.listdir("/dev/fd"))
    with pytest.raises(InvalidSourceError) as caught:
        walk(Csv(path))
    assert len(os.listdir("/dev/fd")) == before, caught


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.with_name("gone.csv"), "gone.csv can't be opened.*No such file"),
        (lambda path: path.parent, "not a regular file"),
        (lambda path: field_file(InMemoryStorage(), None), "no file associated"),
        (lambda path: closed(SimpleUploadedFile("people.csv", DATA)), "Save it to a storage"),
        (lambda path: Stream(DATA), "only once"),
        (lambda path: DATA, "ContentFile"),
        (lambda path: None, "not NoneType"),
    ],
)
def test_what_cannot_be_opened_says_why(path, make, cause):
    with pytest.raises(InvalidSourceError, match=cause):
        walk(Csv(make(path)))


def test_csv_works_before_settings_are_loaded(path):
    program = (
        "import sys; from django_continuations.sources.spreadsheet.csv import Csv; "
        "print(Csv(sys.argv[1]).plan(count=True).total)"
    )
    environment = {k: v for k, v in os.environ.items() if k != "DJANGO_SETTINGS_MODULE"}
    assert subprocess.check_output([sys.executable, "-c", program, path], env=environment) == b"2\n"
