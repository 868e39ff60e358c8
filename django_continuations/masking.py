"""Keeps sensitive arguments out of pages, command output, stored errors and logs."""

import json
from collections.abc import Collection, Iterator
from datetime import date, datetime, time
from decimal import Decimal
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, quote_plus
from uuid import UUID

from django.views.debug import SafeExceptionReporterFilter, get_default_exception_reporter_filter

from django_continuations import arguments

if TYPE_CHECKING:
    from django_continuations.models import BatchJob

MASK = "********"

# A shorter value turns up by chance in any text, and masking it there would give it away.
SHORTEST_SECRET = 4

# Values that can't be masked in part.
_WHOLE_KINDS = (bytes, int, float, Decimal, UUID, date, datetime, time)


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
    # A parameter's name is no secret, and to mask a part of it would give one away.
    secrets, named = _secrets(job), job.arguments

    def hide(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                name if value is named else hide(name): MASK
                if is_sensitive(job, name)
                else hide(item)
                for name, item in value.items()
            }
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(hide, value))
        if type(value) in _WHOLE_KINDS and secrets and _text(value) in secrets:
            return MASK
        return _scrub(value, secrets) if type(value) is str else value

    return hide(value)


def scrubbed(job: "BatchJob", text: str) -> str:
    """Return free text, such as an error's message, less the job's sensitive values."""
    return _scrub(text, _secrets(job))


def note_secrets(job: "BatchJob") -> None:
    """Have the instance go on masking values that its code removes from the arguments."""
    _secrets(job)


def _scrub(text: str, secrets: Collection[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text


def _secrets(job: "BatchJob") -> Collection[str]:
    """Return each spelling of the sensitive values, longest first. The instance keeps them."""
    secrets: dict[str, None]
    source, secrets = vars(job).get("_known_secrets", (None, {}))
    if source is not job.arguments:
        values = arguments.find(list(_sensitive_values(job, job.arguments)), (str, *_WHOLE_KINDS))
        spellings = {spelling for value in values for spelling in _spellings(value)}
        secrets = dict.fromkeys(sorted(spellings, key=len, reverse=True))
        vars(job)["_known_secrets"] = job.arguments, secrets
    return secrets.keys()


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _spellings(value: object) -> set[str]:
    if isinstance(value, bool):
        return set()
    text = _text(value)
    # As it turns up in a repr, a request's body or address, and an indented traceback.
    found = {text, repr(text)[1:-1], json.dumps(text)[1:-1], *map(str.strip, text.splitlines())}
    data = value if isinstance(value, bytes) else text.encode(errors="replace")
    found |= {repr(data)[2:-1], quote(data), quote(data, safe=""), quote_plus(data)}
    if isinstance(value, date | time):
        found |= {value.isoformat(), repr(value)}
    return {spelling for spelling in found if len(spelling) >= SHORTEST_SECRET}


def _sensitive_values(job: "BatchJob", value: Any) -> Iterator[Any]:
    for mapping in arguments.find(value, dict):
        for name, item in mapping.items():
            if is_sensitive(job, name):
                yield item
            else:
                yield from _sensitive_values(job, item)
