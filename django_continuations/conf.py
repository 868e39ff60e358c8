"""Class options, and their project-wide defaults in the ``CONTINUATIONS`` setting."""

from datetime import timedelta
from typing import Any

from django.conf import settings

Duration = timedelta | float

DEFAULTS: dict[str, Any] = {
    "queue": "default",
    "resume_errors_after_advancing": True,
    "resume_wait": timedelta(seconds=5),
    "max_resumptions": None,
    "max_runtime": timedelta(minutes=5),
    "retry_on": (),
    "max_retries": 5,
    "fail_on": (),
    "stall_timeout": None,
    "restartable": True,
    "sensitive_arguments": (),
    "public_arguments": (),
    "concurrency": None,
    # No class option: a job's files must be found even when its class is gone.
    "storage": None,
    # No class options either: every process of the fleet must agree on them.
    "lease": timedelta(seconds=30),
    "sweep_interval": timedelta(milliseconds=250),
}


def default(name: str) -> Any:
    return getattr(settings, "CONTINUATIONS", {}).get(name.upper(), DEFAULTS[name])


def of(job: object, name: str) -> Any:
    """Return a job's option, even if its class is gone."""
    return getattr(job, name, default(name))


def seconds(duration: Duration) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else float(duration)


def lease() -> float:
    """Return how many seconds an execution may go unheard before it loses its job."""
    return seconds(default("lease"))


def sweep_interval() -> float:
    return seconds(default("sweep_interval"))


class _Option:
    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type) -> Any:
        return default(self.name)


def option() -> Any:
    """Declare a class attribute that reads the project's default until a subclass sets it."""
    return _Option()
