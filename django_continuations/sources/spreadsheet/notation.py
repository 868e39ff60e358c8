"""Numbers and dates as people write them, and which notation a column is in."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import date, time
from functools import cache, lru_cache
from typing import NamedTuple

from django.utils import translation
from django.utils.dates import MONTHS

# A text's value in each of two notations, in Python's spelling. None where it has none.
Readings = tuple[str | None, str | None]

CURRENCY = (
    r"(?:[A-Z]{0,2}\$|[¢£¥\u20a0-\u20c0]|kr\.?|Fr\.|zł|Kč|Ft"
    r"|AUD|BRL|CAD|CHF|CNY|CZK|DKK|EUR|GBP|HUF|INR|JPY|MXN|NOK|NZD|PLN|SEK|USD|ZAR)"
)
_AMOUNT = re.compile(
    rf"(?:{CURRENCY} *(?=\())?(?P<open>\()?(?P<sign>[-+])? ?(?:{CURRENCY} *)?(?P<inner_sign>[-+])?"
    rf"(?P<digits>[.,]?\d(?:[\d.,' ]{{0,80}}\d)?)(?P<exponent>[eE][-+]?\d{{1,3}})?"
    rf"(?:[.,]--?|(?P<last_sign>-))? ?{CURRENCY}?(?(open)\))"
)
# As Excel's accounting format shows it.
_ZERO_AMOUNT = re.compile(rf"{CURRENCY} *-|- *{CURRENCY}")
_LOOKALIKES = str.maketrans("\u2212\u2013\u2019\xa0\u202f\u2009", "--'   ") | {
    # Full-width forms of ASCII.
    code: code - 0xFEE0
    for code in range(0xFF01, 0xFF5F)
}

_TIME = r"(\d\d?):(\d\d)(?::(\d\d)([.,]\d{1,9})?)? ?([AaPp][Mm])?"
_MOMENT = re.compile(rf"(.{{6,40}}?)(?:(?:T|,? +){_TIME} ?(Z|UTC|[-+]\d\d:?\d\d)?)?")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)|(\d{4})(\d\d)(\d\d)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|(?<!-)\d\d)")
_NAMED_MONTH = re.compile(
    r"(?:[^\W\d]+,? )??(?:(?P<day>\d\d?)(?:st|nd|rd|th)?[-./ ]+)?(?P<month>[^\W\d]{3,})[-.,/ ]+"
    r"(?(day)|(?P<later_day>\d\d?)(?:st|nd|rd|th)?[-,/ ]+)(?P<year>\d{4}|\d\d)"
)


def read_number(text: str) -> Readings:
    """Read a number with a decimal point, and with a decimal comma."""
    if text.isdecimal():
        return text, text
    found = _AMOUNT.fullmatch(text if text.isascii() else text.translate(_LOOKALIKES))
    if not found:
        return ("0", "0") if _ZERO_AMOUNT.fullmatch(text) else (None, None)
    signs = [sign for sign in found.group("open", "sign", "inner_sign", "last_sign") if sign]
    if len(signs) > 1:
        return None, None

    def read(mark: str, grouping: str) -> str | None:
        if not (parts := _digits(mark, grouping).fullmatch(found["digits"])):
            return None
        whole = parts[1].replace(parts[2], "") if parts[2] else parts[1]
        sign = "-" if signs and signs != ["+"] else ""
        return f"{sign}{whole}{'.' if parts[3] else ''}{parts[3] or ''}{found['exponent'] or ''}"

    return read(".", ","), read(",", ".")


@cache
def _digits(mark: str, grouping: str) -> re.Pattern[str]:
    # India groups by twos before the last three.
    middle = r"(?:\d{3}\2)*|(?:\d\d\2)+" if mark == "." else r"(?:\d{3}\2)*"
    grouped = rf"[1-9]\d{{0,2}}([{grouping}' ])(?:{middle})\d{{3}}"
    return re.compile(rf"(\d*|{grouped})(?:[{mark}](\d+))?")


@lru_cache(maxsize=4096)
def read_date(text: str) -> Readings:
    """Read a date, and any time after it, with the day first and with the month first."""
    if not (moment := _MOMENT.fullmatch(text.translate(_LOOKALIKES))):
        return None, None
    day, *clock, zone = moment.groups()
    hour = _time(*clock) if clock[0] else ""
    if hour is None:
        return None, None
    suffix = f"T{hour}{(zone or '').replace('UTC', 'Z')}" if hour else ""
    if found := _YEAR_LAST.fullmatch(day):
        first, _, second, year = found.groups()
        return _date(year, second, first, suffix), _date(year, first, second, suffix)
    value = None
    if found := _YEAR_FIRST.fullmatch(day):
        year, month, number = filter(None, found.groups())
        value = _date(year, month, number, suffix)
    elif found := _NAMED_MONTH.fullmatch(day):
        number = found["day"] or found["later_day"]
        named = _month(found["month"], translation.get_language())
        value = _date(found["year"], named, number, suffix)
    return value, value


def read_time(text: str) -> str | None:
    found = re.fullmatch(_TIME, text.translate(_LOOKALIKES))
    return _time(*found.groups()) if found else None


def _time(*parts: str | None) -> str | None:
    hours, minutes, seconds = (int(part or 0) for part in parts[:3])
    fraction, half = parts[3:]
    with suppress(ValueError):
        if half and 1 <= hours <= 12:
            hours = hours % 12 + (12 if half.lower() == "pm" else 0)
        return time(hours, minutes, seconds).isoformat() + (fraction or "").replace(",", ".")
    return None


def _date(year: str, month: str | int, day: str, suffix: str) -> str | None:
    # Two digits stand for 1969 to 2068, as in Django's own formats.
    century = 0 if len(year) == 4 else 1900 if int(year) > 68 else 2000
    with suppress(ValueError):
        return date(century + int(year), int(month), int(day)).isoformat() + suffix
    return None


@lru_cache(maxsize=256)
def _month(word: str, site_language: str | None) -> int:
    """Find the month that starts with ``word``, in English or the site's language. Or return 0."""
    for language in (None, site_language):
        with translation.override(language):
            names = {number: str(name).lower() for number, name in MONTHS.items()}
        matches = [number for number, name in names.items() if name.startswith(word.lower())]
        if len(matches) == 1:
            return matches[0]
    return 0


class Notations(NamedTuple):
    """Two ways to write one kind of value, which some texts fit equally."""

    names: tuple[str, str]
    read: Callable[[str], Readings]
    advice: str


NUMBERS = Notations(
    ("decimal point", "decimal comma"),
    read_number,
    "Write its numbers in one way and without thousands separators, with a 0 added after three "
    "decimals, or save the file as .xlsx. In the form, localize=True settles it.",
)
DATES = Notations(
    ("day first", "month first"),
    read_date,
    "Write its dates as 2026-12-31, or save the file as .xlsx. In the form, input_formats "
    "settles it.",
)


class NotationVotes:
    """What the cells of one column say about its notation."""

    def __init__(self, title: str, notations: Notations) -> None:
        self._title, self._notations = title, notations
        self._votes: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._ambiguous: str | None = None
        self._has_dotted_date = False

    def add(self, line: int, text: str) -> None:
        first, second = self._notations.read(text)
        if first == second:
            return
        if first is None or second is None:
            name = self._notations.names[first is None]
            self._votes[name] += 1
            if name not in self._examples:
                self._examples[name] = f"{text!r} on line {line}"
        elif self._notations is DATES and "." in text[:3]:
            self._has_dotted_date = True
        elif not self._ambiguous:
            self._ambiguous = f"{text!r} on line {line} could be {first} or {second}"

    def decide(self, stated: str | None) -> str | None:
        """Name the notation, if it matters. ``stated`` is the one that a rejected.csv came from."""
        names = self._notations.names
        leader, other = sorted(names, key=lambda name: -self._votes[name])
        most, fewest = self._votes[leader], self._votes[other]
        at_stake = self._ambiguous or self._has_dotted_date
        if stated in names and (at_stake or most == fewest):
            return stated
        # Rows in the rarer notation are refused. Where cells fit both, it must be rare indeed.
        if most > fewest * (9 if at_stake else 1):
            return leader
        if most:
            cause = " with ".join(f"{self._examples[name]} ({name})" for name in names)
            raise csv.Error(f"the column {self._title!r} mixes {cause}. {self._notations.advice}")
        if self._ambiguous:
            raise csv.Error(
                f"the column {self._title!r} is ambiguous: {self._ambiguous}, and no other row "
                f"tells which. {self._notations.advice}"
            )
        # Those who write 04.03.2026 put the day first.
        return names[0] if self._has_dotted_date else None
