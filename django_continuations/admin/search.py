"""The list's search. It finds what the pages show, and so never a masked value."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, time, timedelta
from typing import Any

from django import forms
from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Length, Substr
from django.forms.utils import from_current_timezone

from django_continuations import display, queries, registry
from django_continuations.models import BatchJob, BatchJobError

MOST_WORDS = 8
# How many of the latest jobs have their text read, and how many with long arguments.
DEPTH = 10_000
LONG_DEPTH = 50
LONG_ARGUMENTS = 2000


class Word:
    def __init__(self, text: str) -> None:
        self.text = text
        self.number = queries.as_id(text.removeprefix("#"))
        self.is_job_number = bool(self.number) and text.startswith("#")
        # A share or a child job leads to its parent too.
        named = BatchJob.objects.filter(pk=self.number).values_list("id", "parent_job")
        self.ids = {pk for row in (named if self.number else ()) for pk in row if pk}
        self.day: tuple[datetime, datetime] | None = None
        with suppress(forms.ValidationError, OverflowError):
            start = datetime.combine(forms.DateField().clean(text), time())
            end = start + timedelta(days=1) - timedelta.resolution
            self.day = from_current_timezone(start), from_current_timezone(end)
        # The number 7 is not in 170.
        self._pattern = re.compile(rf"\b{text}\b" if text.isdecimal() else re.escape(text))

    def in_indexes(self) -> Q:
        """Match jobs of any age, by number, type or day."""
        names = registry.startable()
        types = [name for name in names if self._pattern.search(_type_text(name).casefold())]
        matches = Q(pk__in=self.ids) | Q(type__in=types)
        return matches | Q(created_at__range=self.day) if self.day else matches

    def matches(self, job: BatchJob, text: str) -> bool:
        is_that_day = self.day is not None and self.day[0] <= job.created_at <= self.day[1]
        return job.pk in self.ids or is_that_day or bool(self._pattern.search(text))


def search(jobs: QuerySet[Any], text: str) -> QuerySet[Any]:
    """Keep the jobs that match every word."""
    words = [Word(each) for each in _split(text)]
    if not words:
        return jobs
    in_indexes = Q(*(word.in_indexes() for word in words))
    numbered = [word for word in words if word.is_job_number]
    if numbered == words:
        return jobs.filter(in_indexes)
    candidates = jobs.filter(pk__in=numbered[0].ids) if numbered else jobs
    found = [job.pk for job, text in _texts(candidates) if all(w.matches(job, text) for w in words)]
    return jobs.filter(Q(pk__in=found) | in_indexes)


def numbers(text: str) -> list[int]:
    """Return the words that may be a job's number."""
    return [pk for word in _split(text) if (pk := queries.as_id(word.removeprefix("#")))]


def _split(text: str) -> list[str]:
    # Text that was copied from the list may have been cut short there.
    return text.casefold().replace("…", " ").split()[:MOST_WORDS]


def _texts(jobs: QuerySet[Any]) -> Iterator[tuple[BatchJob, str]]:
    size = Length(Substr("arguments", 1, LONG_ARGUMENTS + 1, output_field=TextField()))
    sizes = list(jobs.values_list("id", size)[:DEPTH])
    ids = [pk for pk, _size in sizes]
    unread = [pk for pk, size in sizes if size > LONG_ARGUMENTS][LONG_DEPTH:]
    errors = defaultdict(list)
    classes = BatchJobError.objects.filter(job__in=ids).values_list("job", "exception_class")
    for pk, name in classes.order_by().distinct():
        errors[pk].append(name)

    def text(job: BatchJob, pairs: list[tuple[str, str]]) -> str:
        shown = ", ".join(f"{name}={value}" for name, value in pairs)
        return " ".join([_type_text(job.type), job.started_by, *errors[job.pk], shown]).casefold()

    rows = BatchJob.objects.only("started_by", "created_at")
    for job in rows.filter(pk__in=unread):
        yield job, text(job, [])
    rows = BatchJob.objects.only("started_by", "created_at", "arguments", "masked_names")
    for job in rows.filter(pk__in=set(ids).difference(unread)):
        yield job, text(job, display.pairs(job, job.arguments))


def _type_text(name: str) -> str:
    return f"{name} {display.type_name(name)}"
