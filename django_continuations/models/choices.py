"""The fixed words in the records."""

from django.db.models import TextChoices
from django.utils.translation import pgettext_lazy


class Status(TextChoices):
    ENQUEUED = "enqueued", pgettext_lazy("job status", "Enqueued")
    RUNNING = "running", pgettext_lazy("job status", "Running")
    PAUSED = "paused", pgettext_lazy("job status", "Paused")
    FAILED = "failed", pgettext_lazy("job status", "Failed")
    CANCELLED = "cancelled", pgettext_lazy("job status", "Cancelled")
    SUCCEEDED = "succeeded", pgettext_lazy("job status", "Succeeded")


class WaitingFor(TextChoices):
    """What keeps an enqueued job from starting."""

    WORKER = "worker", pgettext_lazy("job status", "a worker")
    TIME = "time", pgettext_lazy("job status", "its time")
    RETRY = "retry", pgettext_lazy("job status", "its next try")
    SHARES = "shares", pgettext_lazy("job status", "its shares")
    CHILDREN = "children", pgettext_lazy("job status", "its child jobs")
    EVENT = "event", pgettext_lazy("job status", "an event")
    SLOT = "slot", pgettext_lazy("job status", "another job of its type to end")
    CODE = "code", pgettext_lazy("job status", "a worker that knows its type")


class Outcome(TextChoices):
    RUNNING = "running", pgettext_lazy("job status", "Running")
    SUCCEEDED = "succeeded", pgettext_lazy("job status", "Succeeded")
    INTERRUPTED = "interrupted", pgettext_lazy("job status", "Interrupted")
    FAILED = "failed", pgettext_lazy("job status", "Failed")
    LOST = "lost", pgettext_lazy("job status", "Lost")


class EventKind(TextChoices):
    """What an event records."""

    STEP_STARTED = "step_started", pgettext_lazy("job status", "Step started")
    STEP_RESUMED = "step_resumed", pgettext_lazy("job status", "Step resumed")
    STEP_COMPLETED = "step_completed", pgettext_lazy("job status", "Step completed")
    ITEM_SKIPPED = "item_skipped", pgettext_lazy("job status", "Item skipped")

    # How an execution ended.
    SUCCEEDED = "succeeded", pgettext_lazy("job status", "Succeeded")
    INTERRUPTED = "interrupted", pgettext_lazy("job status", "Interrupted")
    FAILED = "failed", pgettext_lazy("job status", "Failed")
    LOST = "lost", pgettext_lazy("job status", "Lost")

    # What a person asked for.
    PAUSED = "paused", pgettext_lazy("job status", "Paused")
    RESUMED = "resumed", pgettext_lazy("job status", "Resumed")
    CANCELLED = "cancelled", pgettext_lazy("job status", "Cancelled")
    RESTARTED = "restarted", pgettext_lazy("job status", "Restarted")
    EVENT_SENT = "event_sent", pgettext_lazy("job status", "Event sent")
    WOKEN = "woken", pgettext_lazy("job status", "Woken")
    THROTTLED = "throttled", pgettext_lazy("job status", "Throttled")


ENDINGS = (EventKind.SUCCEEDED, EventKind.INTERRUPTED, EventKind.FAILED, EventKind.LOST)
