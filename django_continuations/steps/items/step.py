"""The ``Step`` that an item step's function is given. Each call has its own."""

from collections.abc import Callable
from typing import Any, NoReturn

from django.db import connections

from django_continuations import db
from django_continuations.exceptions import Interrupt, InvalidStepError
from django_continuations.steps.checkpoint import Record, Skip
from django_continuations.steps.items.window import Task, Window
from django_continuations.steps.keys import key_at
from django_continuations.steps.output import Rank, rejected
from django_continuations.steps.step import Step


def _refusing(method: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(self: Step, *args: Any, **kwargs: Any) -> NoReturn:
        raise InvalidStepError(
            f"Step {self.name!r} has each=, so the runner keeps its position, and it can't call "
            f"step.{method}(). {advice}"
        )

    return refuse


_OWN_LOOP = "Drop each= and write the loops yourself, or give the inner work a step of its own."


class ItemStep(Step):
    def __init__(self, shared: Step, window: Window, task: Task) -> None:
        vars(self).update(vars(shared))
        self._frame, self._window, self._task = window.loop, window, task

    set = _refusing("set", "Drop each= to keep a cursor of your own.")
    advance = _refusing("advance", "Drop each= to keep a cursor of your own.")
    atomic = _refusing("atomic", "Give the step atomic=True.")
    iterate = _refusing("iterate", _OWN_LOOP)
    batches = _refusing("batches", _OWN_LOOP)
    querysets = _refusing("querysets", _OWN_LOOP)

    @property
    def cursor(self) -> Any:
        return self._frame.label(self._task.before)

    @property
    def idempotency_key(self) -> str:
        return key_at(self._run, [[self._frame.id, self._item_label()]])

    def checkpoint(self) -> None:
        """Show that a slow item is alive. It is never stopped halfway."""
        self._run.continuation.note_checkpoint()

    def _check(self, what: str) -> None:
        db.refuse_transaction(connections.all(initialized_only=True), what)

    def _add(self, record: Record) -> None:
        self._task.records.append(record)

    def _item_label(self) -> Any:
        return self._frame.label(self._task.key)

    def _rank(self) -> Rank:
        return self._window.rank(self._task)

    def _add_rejection(self, reason: str, item: Any) -> None:
        source, key = self._frame.source, self._task.key
        if source and not any(type(each) is Skip for each in self._task.records[:-1]):
            self._task.records += rejected(self.name, self._rank(), source, key, reason)

    def _place(self) -> list[tuple[Any, Any, int]]:
        return [(self._frame.id, self._item_label(), self._task.ordinal)]

    def _interrupt(self, interrupt: Interrupt, what: str | None) -> NoReturn:
        # Kept on the task, so that catching it changes nothing.
        self._task.wait = interrupt
        raise interrupt
