"""Keeps sensitive arguments out of pages, command output, stored errors and logs."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, quote_plus
from uuid import UUID

from django.views.debug import SafeExceptionReporterFilter, get_default_exception_reporter_filter

from django_continuations import arguments, conf

if TYPE_CHECKING:
    from django_continuations.models import BatchJob

MASK = "********"

# A shorter value turns up by chance in any text, and masking it there would give it away.
SHORTEST_SECRET = 4

# Values that can't be masked in part.
_WHOLE_KINDS = (bytes, int, float, Decimal, UUID, date, datetime, time)

_WORD = re.compile(r"[A-Z]?[a-z]+\d*|[A-Z]+(?![a-z])\d*")
# These match a name's words in lower case, each followed by a space: "x api key ".
_SECRET = re.compile(
    r"""(pass(word|wd|phrase|code)|\bpwd|secret|credential|\bcookie)s?\d*\s
    | (api|access|auth|private|secret|signing|encryption|refresh|bearer)\s?(key|token)s?\d*\s
    | (token|\bo?auth|\bauthorization)\d*\s (?!(url|uri|endpoint)\s$)
    | (\skey|\bpass|\bsignature)\d*\s$""",
    re.VERBOSE,
)
# A name that only tells something about a secret, or that has another sense of key or token.
_NO_SECRET = re.compile(
    r"""^(is|has|use|max|min|num)\s
    | \s(ids?|count|length|size|limit|budget|type|name|field|column|path|days|ttl|expiry|at)\s$
    | \b(page|next|continuation|sync)\stoken\s$
    | \b(first|second|single|last)\spass\s$
    | \b(sort|sorting|order|ordering|group|grouping|by|primary|foreign|natural|unique|lookup|join
        |index|row|column|field|item|record|partition|shard|routing|cache|lock|redis|idempotency
        |dedup|dedupe|concurrency|object|s3|file|storage|bucket|start|end|last|next|public|issue
        |project|tenant|product|setting|config|translation|search|filter|date|month)\skey\s$""",
    re.VERBOSE,
)


def is_sensitive(job: BatchJob | type[BatchJob], name: object) -> bool:
    """Tell whether a parameter, or a key of a dict, holds a secret."""
    if not isinstance(name, str):
        return False
    stored = () if isinstance(job, type) else job.masked_names
    if name in (*getattr(job, "sensitive_arguments", ()), *stored):
        return True
    if name in conf.of(job, "public_arguments"):
        return False
    words = "".join(f"{word.lower()} " for word in _WORD.findall(name))
    return bool(_SECRET.search(words) and not _NO_SECRET.search(words)) or _is_hidden(name)


def _is_hidden(name: str) -> bool:
    """Tell whether the project has added the name to those that Django's error reports hide."""
    stock = SafeExceptionReporterFilter.hidden_settings
    own = getattr(get_default_exception_reporter_filter(), "hidden_settings", stock)
    return own is not stock and bool(own.search(name)) and not stock.search(name)


def has_secrets(job: BatchJob) -> bool:
    """Tell whether any of the job's values is masked, however short it is."""
    values = _sensitive_values(job, [job.arguments, job.state, job.cursor])
    return any(value not in (None, "") for value in values)


def masked(job: BatchJob, value: Any) -> Any:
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


def scrubbed(job: BatchJob, text: str) -> str:
    """Return free text, such as an error's message, less the job's sensitive values."""
    return _scrub(text, _secrets(job))


def counts(job: BatchJob, tallies: Mapping[str, int]) -> dict[str, int]:
    """Return a job's tallies under names that are safe to show. A number is no secret."""
    totals: Counter[str] = Counter()
    for name, count in tallies.items():
        totals[scrubbed(job, name)] += count
    return dict(totals)


def note_secrets(job: BatchJob) -> None:
    """Have the instance go on masking values that its code removes from the arguments."""
    _secrets(job)


def _scrub(text: str, secrets: Collection[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text


def _secrets(job: BatchJob) -> Collection[str]:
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


def _sensitive_values(job: BatchJob, value: Any) -> Iterator[Any]:
    for mapping in arguments.find(value, dict):
        for name, item in mapping.items():
            if is_sensitive(job, name):
                yield item
            else:
                yield from _sensitive_values(job, item)
