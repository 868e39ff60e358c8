"""Stores the parts of a job's outputs, and joins them into files."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import count
from operator import itemgetter
from tempfile import SpooledTemporaryFile
from typing import Any

from django.core.files import File
from django.db.models import Max, Min, QuerySet
from django.db.models.functions import Length

from django_continuations import conf, db, masking
from django_continuations.exceptions import Interrupt, InvalidStepError
from django_continuations.files import StoredFile
from django_continuations.models import BatchJob, OutputFile, OutputPart, Status
from django_continuations.models.job import ids_with_shares
from django_continuations.sources.base import stop_check
from django_continuations.steps.checkpoint import Reason
from django_continuations.steps.output import Rank, Target, Written, format_for
from django_continuations.transitions import rows

PART_BYTES = 512 * 1024
# How much of a file is in memory at once.
PAGE_BYTES = 4 * 1024 * 1024
PAGE_PARTS = 500

_ORDER = ("step_index", "loop_index", "share_index", "item_index", "id")


def store(job: BatchJob, step_index: int, records: Iterable[Written]) -> None:
    """Insert what items wrote. The caller's transaction also saves a position that is past them."""
    page, size = [], 0
    for target, (loop_index, item_index), pieces in _consecutive(records):
        data = target.format.encode(pieces if target.name else _rejected_rows(job, target, pieces))
        # A part with no data still makes its file exist.
        for start in range(0, len(data) or 1, PART_BYTES):
            part = OutputPart(
                job_id=job.pk,
                name=target.name,
                name_digest=target.digest,
                columns=target.columns,
                data=data[start : start + PART_BYTES],
                step_index=step_index,
                loop_index=loop_index,
                share_index=job.share_index,
                item_index=item_index,
            )
            page.append(part)
            size += len(part.data)
            if size >= PART_BYTES or len(page) >= PAGE_PARTS:
                OutputPart.objects.bulk_create(page)
                page, size = [], 0
    OutputPart.objects.bulk_create(page)


def _consecutive(records: Iterable[Written]) -> Iterator[tuple[Target, Rank, list[Any]]]:
    """Group each file's records by rank. A gap ends a group, as another save may fill it."""
    by_file = defaultdict(list)
    for record in records:
        by_file[record[0].digest].append(record)
    for written in by_file.values():
        written.sort(key=itemgetter(1))
        target, start, _ = written[0]
        pieces: list[Any] = []
        last = start
        for _, rank, more in written:
            if rank != last and rank != (last[0], last[1] + 1):
                yield target, start, pieces
                start, pieces = rank, []
            pieces += more
            last = rank
        yield target, start, pieces


def _rejected_rows(job: BatchJob, target: Target, found: list[Any]) -> Iterator[Any]:
    """Put each row's reason on one line, without the job's secrets."""
    for number, reason, *cells in found:
        yield target.freeze([number, " ".join(masking.scrubbed(job, reason).split()), *cells])


def finished(job: BatchJob) -> dict[str, StoredFile]:
    """Return a job's files once it has succeeded. Until then, a later step might add to them."""
    files = OutputFile.objects.filter(job=job.pk, job__status=Status.SUCCEEDED)
    return {each.name: each.file for each in files.order_by("id")}


def so_far(job: BatchJob) -> dict[str, StoredFile]:
    """Return to a job that is running the files as its finished steps have left them."""
    if not job.is_share:
        join(job, BatchJob.objects.values_list("steps_done", flat=True).get(pk=job.pk))
    files = OutputFile.objects.filter(job=job.parent_job_id if job.is_share else job.pk)
    return {each.name: each.file for each in files.order_by("id")}


def join(job: BatchJob, steps_done: int | None = None) -> None:
    """Make a file of each output of a running job.

    With ``steps_done``, the files hold what those steps wrote. Without it, they are final.
    """
    parts = _parts(job)
    if steps_done is not None:
        parts = parts.filter(step_index__lt=steps_done)
    spans = parts.values_list("name_digest").annotate(
        title=Max("name"), first=Min("step_index"), last=Max("step_index"), oldest=Min("id")
    )
    outputs = list(spans.order_by("first", "oldest"))
    if not outputs:
        return
    files = {each.name_digest: each for each in OutputFile.objects.filter(job=job.pk)}
    taken = {name for _, name, *_ in outputs} | {each.name for each in files.values()}
    for digest, name, first, last, _ in outputs:
        file = files.get(digest) or OutputFile(
            job_id=job.pk,
            name=name or _name_for_rejected(taken),
            name_digest=digest,
            first_step_index=first,
        )
        if file.first_step_index < first:
            raise InvalidStepError(
                f"{file.name} was finished before the restart, so a later step can't add to it "
                "now. Restart the job from the top."
            )
        own = parts.filter(name_digest=digest)
        if file.pk is None or file.last_step_index < last:
            file.last_step_index = last
            _build(job, file, own)
        # A restart between two steps that wrote to one file needs the earlier step's parts.
        if steps_done is None and first == last:
            _delete(own)


def discard(job: BatchJob, from_step_index: int) -> None:
    """Delete what was written by the steps that a restart goes over again."""
    _delete(_parts(job).filter(step_index__gte=from_step_index))
    OutputFile.objects.filter(job=job.pk, last_step_index__gte=from_step_index).delete()


def _parts(job: BatchJob) -> QuerySet[Any]:
    return OutputPart.objects.filter(job__in=ids_with_shares(job))


def _name_for_rejected(taken: set[str]) -> str:
    names = ("rejected.csv" if number == 1 else f"rejected-{number}.csv" for number in count(1))
    taken.add(name := next(name for name in names if name not in taken))
    return name


def _build(job: BatchJob, file: OutputFile, parts: QuerySet[Any]) -> None:
    versions = parts.values_list("columns").annotate(newest=Max("id")).order_by("newest")
    *earlier, latest = (format_for(file.name, columns) for columns, _ in versions)
    for each in earlier:
        if not _are_same_columns(each.header, latest.header):
            raise InvalidStepError(
                f"{file.name} was written with the columns {each.header}, and then "
                f"{latest.header}. Give it the same columns throughout, and restart the job."
            )
    with SpooledTemporaryFile(PAGE_BYTES) as joined:
        latest.join(_data(parts), joined)
        # An upload to another storage may be slow, and can't be part of a transaction anyway.
        with nullcontext() if conf.default("storage") else db.transaction():
            _publish(job, file, StoredFile.keep(File(joined, file.name)))


def _are_same_columns(old: Sequence[str], new: Sequence[str]) -> bool:
    """A deploy may reword a file's columns, but not add, drop or move one."""
    has_moved = any(was != now and was in new for was, now in zip(old, new, strict=False))
    return len(old) == len(new) and not has_moved


def _publish(job: BatchJob, file: OutputFile, kept: StoredFile) -> None:
    with rows.transaction():
        stored = rows.lock(job.pk)
        if stored is None or stored.execution_token != job.execution_token:
            # After any other error the commit may have gone through, so the file is left to prune.
            kept.discard()
            raise Interrupt(Reason.REPLACED)
        if file.storage_name:
            file.file.discard_with_transaction()
        file.storage_name = kept.storage_name
        file.save(using=db.alias())


def _data(parts: QuerySet[Any]) -> Iterator[bytes]:
    for page in _pages(parts):
        found = dict(OutputPart.objects.filter(id__in=page).values_list("id", "data"))
        for pk in page:
            stop_check.get()()
            yield bytes(found[pk])


def _delete(parts: QuerySet[Any]) -> None:
    # By key, since MariaDB locks whatever a wider statement scans, other jobs' parts included.
    with db.transaction():
        for page in _pages(parts):
            OutputPart.objects.filter(id__in=page).delete()


def _pages(parts: QuerySet[Any]) -> Iterator[list[int]]:
    """Yield the parts' keys in the file's order, as many at a time as fit in memory."""
    page: list[int] = []
    size = 0
    for pk, length in parts.order_by(*_ORDER).values_list("id", Length("data")):
        page.append(pk)
        size += length
        if size >= PAGE_BYTES or len(page) >= PAGE_PARTS:
            yield page
            page, size = [], 0
    if page:
        yield page
