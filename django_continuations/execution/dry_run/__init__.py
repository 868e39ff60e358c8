"""Dry runs: the job's own writes are rolled back, and the app's records of it are kept."""

from django_continuations.execution.dry_run.reports import Change, Report, TableWrites, report
from django_continuations.execution.dry_run.store import DryRunStore, own_writes

__all__ = ["Change", "DryRunStore", "Report", "TableWrites", "own_writes", "report"]
