"""Text in a cell that stands for more than it says, as files are read and written here."""

import re

# Starts a workbook's cell that was a decimal, a date or an error, and now has Python's spelling.
# XML has no such character, so no text from a workbook starts with it.
TYPED = "\x01"
# Stands for a formula that was saved without its value.
NOT_CALCULATED = "#NOT-CALCULATED"

# Excel in East Asia also takes the full-width signs.
_FORMULA = r"['\s]*[-=+@\uff0d\uff1d\uff0b\uff20]|'*[\t\r]"
_NEEDS_GUARD = re.compile(rf"(?!-\d+([.,]\d+)?([eE][-+]?\d+)?\Z)(?:{_FORMULA})")
# Excel drops the leading zeros of a number in a CSV file, and saves a long one as 4.00638E+12.
_FRAGILE_DIGITS = re.compile(r"(?:0\d+|\d{12,})\Z")
_GUARDED = re.compile(rf"'(?:{_FORMULA}|{_FRAGILE_DIGITS.pattern})")


def guard(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet program would run as a formula."""
    return f"'{text}" if _NEEDS_GUARD.match(text) else text


def guard_digits(text: str) -> str:
    """Put an apostrophe before digits that wouldn't survive an edit in a spreadsheet program."""
    return f"'{text}" if _FRAGILE_DIGITS.match(text) else text


def plain(cell: str) -> str:
    """Return the text that a cell stands for, without its mark or guard."""
    if cell.startswith(TYPED) or (cell.startswith("'") and _GUARDED.match(cell)):
        return cell[1:]
    return cell


def trimmed(cell: str) -> str:
    """Like ``plain``, less the spaces around it, those of no width included."""
    return plain(cell).strip().strip("\u200b\ufeff").strip()
