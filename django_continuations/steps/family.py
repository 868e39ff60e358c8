"""``step.wait_for_event()`` and ``step.enqueue()``.

Their code may run many times, so each call is known by a key that is the same in every execution:
the item or cursor, what was asked for, and how often that was asked for there before.
"""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from asgiref.sync import AsyncToSync

from django_continuations import db
from django_continuations.exceptions import EventTimeoutError, Interrupt, InvalidStepError
from django_continuations.steps import callers
from django_continuations.steps.checkpoint import Reason
from django_continuations.steps.keys import key_at
from django_continuations.steps.run import StepRun
from django_continuations.steps.waits import Child, EventWait, check_name

if TYPE_CHECKING:
    from django_continuations.steps.step import Step


_BATCHED = ("batches", "querysets")


@dataclass
class _Calls:
    """The calls that this execution has made at one place."""

    place: Any
    counts: Counter[Any] = field(default_factory=Counter)
    children: list[Child] = field(default_factory=list)
    has_child_in_transaction: bool = False
    # By an event's name, what puts the state back to where it was first waited for.
    state_at_first_wait: dict[str, Callable[[], None]] = field(default_factory=dict)


class FamilyCalls:
    def __init__(self, step: Step, run: StepRun) -> None:
        self._step = step
        self._run = run
        self._store = run.continuation.store.family
        # For the step, and for the item of each open loop.
        self._calls: list[_Calls] = []

    def wait_for_event(self, name: str, timeout: float | None) -> Any:
        name = check_name(name)
        calls = self._calls_here("step.wait_for_event()")
        wait = EventWait(name, self._key(calls, name), timeout)
        # A rollback would put a taken event back, for another item to take too.
        in_transaction = db.in_transaction()
        answer = _query(partial(self._store.answer, wait, may_take=not in_transaction))
        if answer is None:
            if in_transaction and calls.has_child_in_transaction:
                raise InvalidStepError(
                    "step.wait_for_event() would roll back the step.enqueue() before it, so that "
                    "child would never start. Wait outside the transaction, or in a later step."
                )
            # The earlier events of this name are handed out again, and must not count twice.
            if roll_back_state := calls.state_at_first_wait.get(name):
                roll_back_state()
            interrupt = Interrupt(Reason.AWAITING_EVENT, events=(wait,), children=self.children())
            self._step._interrupt(interrupt, None if in_transaction else "step.wait_for_event()")
        if len(self._calls) == 1 and name not in calls.state_at_first_wait:
            calls.state_at_first_wait[name] = self._run.state.savepoint()
        if answer.timed_out:
            raise EventTimeoutError(f"No event {name!r} came in time.")
        return answer.value

    def enqueue(self, job_type: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        calls = self._calls_here("step.enqueue()")
        is_type = isinstance(job_type, type) and hasattr(job_type, "job_type")
        starter = job_type.using() if is_type else job_type
        if not hasattr(starter, "as_child"):
            raise InvalidStepError(
                f"step.enqueue() takes a job type or Type.using(...), not {job_type!r}."
            )
        child = _query(
            partial(starter.as_child, self._store.job, args, kwargs, partial(self._key, calls))
        )
        # An item step's loop is no statement of the job's.
        statements = sum(loop.place.site is not None for loop in self._run.loops.open)
        child = child._replace(
            is_in_plain_loop=callers.is_in_loop(statements), is_for_item=len(self._calls) > 1
        )
        site = repr([child.job.type, callers.call_site("enqueue")])
        child.job.parent_call_key = self._key(calls, site)
        self._step._add(child)
        if db.in_transaction():
            calls.has_child_in_transaction = True
        else:
            calls.children.append(child)

    def children(self) -> tuple[Child, ...]:
        """Return the children of the items in hand. A wait starts them, as it may be for them."""
        self._forget_passed_places(self._places())
        return tuple(child for calls in self._calls for child in calls.children)

    def _calls_here(self, what: str) -> _Calls:
        run = self._run
        if run.continuation.halt:
            raise run.continuation.halt
        run.refuse_after_end()
        places = self._places()
        if run.loops.open and run.loops.innermost.is_committed:
            raise InvalidStepError(
                f"{what} can't follow step.atomic() for the same item: that commit finished the "
                "item, so a resume would not come back here. Put it in or before the block."
            )
        self._forget_passed_places(places)
        self._calls += [_Calls(place) for place in places[len(self._calls) :]]
        return self._calls[-1]

    def _forget_passed_places(self, places: list[Any]) -> None:
        for depth, calls in enumerate(self._calls):
            if depth == len(places) or calls.place != places[depth]:
                del self._calls[depth:]
                break

    def _places(self) -> list[Any]:
        """Return the step's place, followed by that of the item in each open loop."""
        run, items = self._run, self._step._place()
        batches = {loop.id: loop for loop in run.loops.open if loop.method in _BATCHED}
        # Where a batch ends depends on when it is read.
        ids = [[id, batches[id].started_after if id in batches else item] for id, item, _ in items]
        if passed := run.loops.top_level.reached - bool(items):
            own: Any = {"after loop": passed}
        elif items or run.loops.outermost or self._runs_on_each_entry():
            own = {"cursor": run.start}
        else:
            own = {"cursor": run.manual.value}
        return [own, *(ids[: depth + 1] for depth in range(len(ids)))]

    def _runs_on_each_entry(self) -> bool:
        """Tell whether the calling code runs once on each entry, wherever the cursor is."""
        return not (self._step._has_used_cursor or callers.is_in_loop())

    def _key(self, calls: _Calls, asked_for: Any) -> str:
        calls.counts[asked_for] += 1
        return key_at(self._run, [calls.place, asked_for, calls.counts[asked_for]])


def _query[Result](function: Callable[[], Result]) -> Result:
    """Call a function that may use the ORM, even from an ``async def`` item, with no ``await``."""
    executor = None
    with suppress(RuntimeError):
        asyncio.get_running_loop()
        # That of the thread which runs the item's other queries. asgiref has no public name for it.
        executor = getattr(AsyncToSync.executors, "current", None)
    return executor.submit(function).result() if executor else function()
