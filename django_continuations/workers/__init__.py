"""RQ worker classes that also recover jobs and end waits. ``Worker`` is the default."""

from django_continuations.workers.classes import ContinuationsWorkerMixin, SimpleWorker, Worker

__all__ = ["ContinuationsWorkerMixin", "SimpleWorker", "Worker"]
