"""Names for the cases of a parametrized test."""

import re


def stable_id(value):
    """Return `str(value)` without memory addresses, so that every process names the case alike."""
    return re.sub(r" at 0x\w+", "", str(value))
