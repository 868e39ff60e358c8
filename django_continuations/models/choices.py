"""The fixed words in the records."""

from django.db.models import TextChoices
from django.utils.translation import gettext_lazy as _


class Status(TextChoices):
    ENQUEUED = "enqueued", _("Enqueued")
    RUNNING = "running", _("Running")
    PAUSED = "paused", _("Paused")
    FAILED = "failed", _("Failed")
    CANCELLED = "cancelled", _("Cancelled")
    SUCCEEDED = "succeeded", _("Succeeded")


class WaitingFor(TextChoices):
    """What keeps an enqueued job from starting."""

    WORKER = "worker", _("a worker")
    TIME = "time", _("its time")
    RETRY = "retry", _("its next try")
    SHARES = "shares", _("its shares")
    SLOT = "slot", _("another job of its type to end")
    CODE = "code", _("a worker that knows its type")


class Outcome(TextChoices):
    RUNNING = "running", _("Running")
    SUCCEEDED = "succeeded", _("Succeeded")
    INTERRUPTED = "interrupted", _("Interrupted")
    FAILED = "failed", _("Failed")
    LOST = "lost", _("Lost")


class EventKind(TextChoices):
    """What an event records."""

    STEP_STARTED = "step_started", _("Step started")
    STEP_RESUMED = "step_resumed", _("Step resumed")
    STEP_COMPLETED = "step_completed", _("Step completed")
    ITEM_SKIPPED = "item_skipped", _("Item skipped")

    # How an execution ended.
    SUCCEEDED = "succeeded", _("Succeeded")
    INTERRUPTED = "interrupted", _("Interrupted")
    FAILED = "failed", _("Failed")
    LOST = "lost", _("Lost")

    # What a person asked for.
    PAUSED = "paused", _("Paused")
    RESUMED = "resumed", _("Resumed")
    CANCELLED = "cancelled", _("Cancelled")
    RESTARTED = "restarted", _("Restarted")


ENDINGS = (EventKind.SUCCEEDED, EventKind.INTERRUPTED, EventKind.FAILED, EventKind.LOST)
