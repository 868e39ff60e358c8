"""Stands in for a supplier's API. It sends nothing, but takes as long as a real one might."""

import time
from zlib import crc32

ANSWER_SECONDS = 0.2


class UnknownArticleError(Exception):
    pass


def stock_of(sku: str) -> int:
    time.sleep(ANSWER_SECONDS)
    if sku.endswith("99"):
        raise UnknownArticleError(f"The supplier doesn't list {sku}.")
    return crc32(sku.encode()) % 200
