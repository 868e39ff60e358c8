"""Polling to a deadline."""

import inspect
import time


def wait_until(predicate, timeout=20, *, describe=None, interval=0.01):
    """Return the first true value of `predicate()`, or fail after `timeout` seconds.

    `describe()` may say how things stood at the deadline.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            condition = inspect.getsource(predicate).strip()
            details = describe() if describe else ""
            raise AssertionError(f"Still {value!r} after {timeout} s: {condition}\n{details}")
        time.sleep(interval)
    return value
