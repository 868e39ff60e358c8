"""Plain RQ jobs, which know nothing of continuations."""

import signal

from tests.support.waiting import wait_until
from tests.testapp.models import Trace


def leave_trace(label):
    Trace.objects.create(label=label)


def report_signals():
    """Leave a trace on starting and for each SIGTERM or SIGINT, until killed."""
    received = []
    for signum in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, lambda signum, frame: received.append(signal.Signals(signum).name))
    leave_trace("started")
    while True:
        leave_trace(wait_until(lambda: received, timeout=120).pop(0))
