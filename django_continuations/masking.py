"""Keeps sensitive arguments out of pages, command output, stored errors and logs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from django.views.debug import SafeExceptionReporterFilter, get_default_exception_reporter_filter

from django_continuations import arguments

if TYPE_CHECKING:
    from django_continuations.models import BatchJob

MASK = "********"

# A shorter value turns up by chance in any text, and masking it there would give it away.
SHORTEST_SECRET = 4


def is_sensitive(job: "BatchJob | type[BatchJob]", name: object) -> bool:
    declared = list(getattr(job, "sensitive_arguments", ()))
    if not isinstance(job, type):
        declared += job.masked_names
    hidden = getattr(
        get_default_exception_reporter_filter(),
        "hidden_settings",
        SafeExceptionReporterFilter.hidden_settings,
    )
    return isinstance(name, str) and (name in declared or bool(hidden.search(name)))


def masked(job: "BatchJob", value: Any) -> Any:
    """Return a job's arguments, state or cursor in a form that is safe to show."""
    secrets = _secrets(job)

    def hide(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                hide(name): MASK if is_sensitive(job, name) else hide(item)
                for name, item in value.items()
            }
        if isinstance(value, list | tuple):
            return type(value)(map(hide, value))
        if type(value) in (int, bytes) and _spellings(value) & set(secrets):
            return MASK
        return _scrub(value, secrets) if type(value) is str else value

    return hide(value)


def scrubbed(job: "BatchJob", text: str) -> str:
    """Return free text, such as an error's message, less the job's sensitive values."""
    return _scrub(text, _secrets(job))


def _scrub(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text


def _secrets(job: "BatchJob") -> list[str]:
    values = arguments.find(list(_sensitive_values(job, job.arguments)), (str, bytes, int))
    spellings = {spelling for value in values for spelling in _spellings(value)}
    return sorted(spellings, key=len, reverse=True)


def _spellings(value: str | bytes | int) -> set[str]:
    if isinstance(value, bool):
        return set()
    if isinstance(value, int):
        found = {str(value)}
    elif isinstance(value, bytes):
        found = {repr(value)[2:-1]}
    else:
        found = {str(value), repr(str(value))[1:-1]}
    return {spelling for spelling in found if len(spelling) >= SHORTEST_SECRET}


def _sensitive_values(job: "BatchJob", value: Any) -> Iterator[Any]:
    for mapping in arguments.find(value, dict):
        for name, item in mapping.items():
            if is_sensitive(job, name):
                yield item
            else:
                yield from _sensitive_values(job, item)
