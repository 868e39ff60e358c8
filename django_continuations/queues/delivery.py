"""Messages in Redis name this import path, so it is part of the stored format."""

from django_continuations.workers.task import deliver

__all__ = ["deliver"]
