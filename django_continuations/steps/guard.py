"""The guard: no checkpoint inside a transaction, whose rollback would leave the cursor ahead."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from django.db import Error

from django_continuations.exceptions import CheckpointError


def check(connections: Iterable[Any], what: str = "A checkpoint") -> None:
    for connection in connections:
        # Django turns autocommit off for an atomic block, and until it has connected.
        if connection.autocommit or connection.connection is None:
            continue
        if not connection.in_atomic_block:
            raise CheckpointError(
                f"{what} was reached with autocommit off on the database {connection.alias!r}."
            )
        if not connection.atomic_blocks or not connection.atomic_blocks[-1]._from_testcase:
            raise CheckpointError(
                f"{what} was reached inside a transaction on the database {connection.alias!r}. "
                "Move it out of the atomic block. To commit work together with the cursor, "
                "use step.atomic()."
            )


def in_test_case(connection: Any) -> bool:
    """Tell whether a test has wrapped everything in a transaction that will never commit."""
    return bool(connection.atomic_blocks and connection.atomic_blocks[0]._from_testcase)


def mend_test_case(connections: Iterable[Any]) -> None:
    """Undo Django's marking of a test's transaction as broken. A worker would have had none."""
    for connection in connections:
        if connection.atomic_blocks and connection.atomic_blocks[-1]._from_testcase:
            connection.needs_rollback = False


def roll_back(connections: Collection[Any]) -> None:
    """End the transactions that a job's code left open, so that its outcome can be stored."""
    for connection in connections:
        with suppress(Error):
            while connection.atomic_blocks and not connection.atomic_blocks[-1]._from_testcase:
                connection.atomic_blocks[-1].__exit__(CheckpointError, None, None)
            is_manual = not connection.autocommit and connection.settings_dict["AUTOCOMMIT"]
            if connection.connection and is_manual and not connection.in_atomic_block:
                connection.rollback()
                connection.set_autocommit(True)
    mend_test_case(connections)
