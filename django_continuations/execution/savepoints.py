"""Lets a job in a ``TestCase`` outlive a failed statement, as it would on a worker.

PostgreSQL would refuse everything else in the test's transaction, the job's error included.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from django_continuations import db

_STATEMENT = re.compile(r"[\s(]*(SELECT|INSERT|UPDATE|DELETE|WITH)\b", re.IGNORECASE)


@contextmanager
def around_statements(connections: Iterable[Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for connection in connections:
            if connection.vendor == "postgresql" and db.in_test_case(connection):
                wrapper = partial(_in_savepoint, len(connection.savepoint_ids))
                db.add_execute_wrapper(connection, wrapper)
                stack.callback(connection.execute_wrappers.remove, wrapper)
        yield


def _in_savepoint(
    depth: int, execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any
) -> Any:
    connection = context["connection"]
    if any(connection.savepoint_ids[depth:]) or not _STATEMENT.match(str(sql)):
        return execute(sql, params, many, context)
    # The driver's own cursor keeps these out of the test's count of queries.
    with connection.wrap_database_errors, connection.connection.cursor() as cursor:
        cursor.execute("SAVEPOINT job_statement")
        try:
            return execute(sql, params, many, context)
        except Exception:
            cursor.execute("ROLLBACK TO job_statement")
            raise
        finally:
            cursor.execute("RELEASE job_statement")
