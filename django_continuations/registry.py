"""The job types that this process knows, by their stored name."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from django_continuations.job import ContinuableJob

_types: dict[str, type[ContinuableJob]] = {}


def register(job_type: type[ContinuableJob]) -> None:
    _types[job_type.job_type] = job_type


def find(name: str) -> type[ContinuableJob] | None:
    return _types.get(name)


def family(ancestor: type) -> list[str]:
    """Return the stored names of a job type and its subtypes."""
    return [name for name, job_type in _types.items() if issubclass(job_type, ancestor)]


def startable() -> dict[str, type[ContinuableJob]]:
    """Return the types that have work to do, as opposed to bases for other types."""
    return {name: _types[name] for name in sorted(_types) if _types[name].has_work()}
