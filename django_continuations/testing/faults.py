"""What the helpers do to a running job: stop it as a deploy would, or crash it as SIGKILL would."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django_continuations.execution.runner import Runner, SimulatedCrash, observers
from django_continuations.steps.position import Point

_WRITE = re.compile(r"\s*(INSERT|UPDATE|DELETE|REPLACE|MERGE)\b", re.IGNORECASE)


@contextmanager
def observing(observer: Callable[[Runner, Point], None]) -> Iterator[None]:
    observers.append(observer)
    try:
        yield
    finally:
        observers.remove(observer)


def stop(runner: Runner) -> None:
    runner.host.stop()


def crash(runner: Runner) -> None:
    _refuse_writes_while_unwinding(runner)
    raise SimulatedCrash


def _refuse_writes_while_unwinding(runner: Runner) -> None:
    """Keep the job's ``finally`` blocks from the database, since a killed process runs none."""
    connections = runner.continuation.connections

    def refuse(execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any) -> Any:
        if runner.job._continuation is None:
            # The job's code has ended, so this query is the recovery's first.
            for connection in connections:
                connection.execute_wrappers.remove(refuse)
        elif _WRITE.match(str(sql)):
            raise SimulatedCrash
        return execute(sql, params, many, context)

    for connection in connections:
        # At the front, because a wrapper of the job's own leaves by popping the last.
        connection.execute_wrappers.insert(0, refuse)
