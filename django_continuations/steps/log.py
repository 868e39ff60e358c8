"""``step.log``: lines for the project's handlers, and for the job's own page."""

import logging
import sys
from collections.abc import Callable
from traceback import format_exception
from typing import Any

from django_continuations.steps.run import StepRun

logger = logging.getLogger("django_continuations.jobs")


class StepLog(logging.LoggerAdapter[logging.Logger]):
    def __init__(self, run: StepRun, item_label: Callable[[], Any]) -> None:
        super().__init__(logger)
        self._run, self._item_label = run, item_label

    def log(self, level: int, msg: object, *args: Any, **kwargs: Any) -> None:
        # INFO is stored even where the project's handlers want only warnings.
        if level < logging.INFO and not logger.isEnabledFor(level):
            return
        message = logging.LogRecord("", level, "", 0, msg, args, None).getMessage()
        if failure := kwargs.pop("exc_info", None):
            failure = failure[1] if isinstance(failure, tuple) else failure
            error = failure if isinstance(failure, BaseException) else sys.exception()
            message += f"\n{''.join(format_exception(error)).rstrip()}" if error else ""
        store, step, item = self._run.continuation.store, self._run.name, self._item_label()
        message, fields = store.log.add(step, item, level, message)
        kwargs["extra"] = {**fields, **(kwargs.get("extra") or {})}
        kwargs["stacklevel"] = kwargs.get("stacklevel", 1) + 1
        logger.log(level, "%s", message, **kwargs)
