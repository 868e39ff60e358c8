"""Answers the events that jobs wait for, and passes their timeouts without sleeping."""

from collections.abc import Callable, Mapping
from typing import Any

from django.db.models import QuerySet

from django_continuations.broker import messages
from django_continuations.models import BatchJob, EventDeadline, Status, WaitingFor
from django_continuations.transitions import actions, children, enqueue, inbox, rows

__tracebackhide__ = True

# In place of an event's value: the wait times out.
TIMEOUT: Any = object()

# Each event's value by its name, or a function from the name to the value.
Events = Mapping[str, Any] | Callable[[str], Any]


def pass_timeout(job: BatchJob, name: str | None = None) -> None:
    """Time out the waits of a job, or of those below it, for any event or for one name."""
    family = [job.pk, *children.descendants_with(job, Status.ENQUEUED)]
    timed_out = [pk for pk in family if _time_out(pk, name)]
    if not timed_out:
        event = "an event" if name is None else f"the event {name!r}"
        raise AssertionError(f"{job} is not waiting for {event} with a timeout.")
    job.refresh_from_db()


def answer(jobs: QuerySet[Any], events: Events | None) -> bool:
    """Give these jobs the events that they wait for, and tell whether any got one."""
    if events is None:
        return False
    is_answered = False
    for job in jobs.filter(waiting_for=WaitingFor.EVENT):
        for name in job.awaited_event_names.values():
            if isinstance(events, Mapping) and name not in events:
                continue
            value = events(name) if callable(events) else events[name]
            if value is not TIMEOUT:
                with messages.muted():
                    actions.send_event(
                        job.parent_job_id if job.is_share else job.pk, name, value, ""
                    )
            elif not _time_out(job.pk, name):
                raise AssertionError(f"{job} waits for the event {name!r} with no timeout.")
            is_answered = True
            # It runs again before any other of its waits is answered.
            break
    return is_answered


def _time_out(job_id: int, name: str | None) -> bool:
    with messages.muted(), rows.locked(job_id) as job:
        awaited = job.awaited_event_names or {}
        places = [place for place in awaited if name in (None, awaited[place])]
        found = EventDeadline.objects.filter(place__in=places).update(expires_at=inbox.TIMED_OUT)
        if found and job.status == Status.ENQUEUED:
            enqueue.make_due([job], run_after=None)
    return bool(found)
