"""Checks that each step of a job type would run, and would replace nothing."""

import inspect
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from django.core.checks import CheckMessage

from django_continuations.checks.source import Source
from django_continuations.checks.values import problem
from django_continuations.exceptions import InvalidStepError, closest
from django_continuations.job import ContinuableJob
from django_continuations.models import BatchJob
from django_continuations.steps.definition import Definition, refuse_lazy

# Django puts these on each model, and a project may replace them.
_OWN_TO_EACH_MODEL = {"objects", "Meta", "DoesNotExist", "MultipleObjectsReturned", "NotUpdated"}
# The app never calls its own features through these, so a job type may use them as it likes.
_FREE_TO_REUSE = {
    *("aenqueue", "apps", "as_dict", "asend_event", "back_off", "children", "counts"),
    *("is_dry_run", "log_lines", "output_files", "send_event", "supports_dry_run"),
    *("throttle", "wake"),
}


def check(job_type: Any, source: Source, is_base: bool) -> Iterator[CheckMessage]:
    listed = job_type.steps
    if inspect.isdatadescriptor(listed):
        listed = ()
    elif not _is_list_of_names(listed):
        hint = 'List the names of methods, in order: steps = ["load", "report"].'
        yield problem("E020", f"steps can't be {listed!r}.", hint)
        listed = ()

    clashing = _clashing(source, {*listed, *source.step_methods})
    for name in sorted(clashing):
        yield problem(
            "E021",
            f"{name!r} is the name of something that every job has, so it can't name a step or "
            "anything else of this class.",
            f"Rename it, to {name}_records for instance. A method that is given to self.step() "
            "can keep its old name in the records through name=.",
        )
    for name, count in Counter(listed).items():
        if count > 1:
            hint = "Each step runs once, so it needs a name of its own."
            yield problem("E022", f"The step {name!r} is listed {count} times.", hint)
    for name in dict.fromkeys([*listed, *sorted(source.step_methods)]):
        if name not in clashing:
            yield from _check_method(job_type, source, name, is_base)
    yield from _check_perform(job_type, source, listed)


def _is_list_of_names(value: object) -> bool:
    return (
        isinstance(value, Sequence)
        and not isinstance(value, str)
        and all(isinstance(name, str) for name in value)
    )


def _clashing(source: Source, steps: set[str]) -> set[str]:
    """Return the names of steps and other members that hide a part of the model."""
    taken = {*dir(BatchJob), *dir(ContinuableJob)} - _FREE_TO_REUSE
    found = steps & taken
    for name, member in source.members.items():
        if name in taken - _OWN_TO_EACH_MODEL and not name.startswith("_"):
            inherited = inspect.getattr_static(BatchJob, name, None)
            is_data = inherited is not None and not inspect.isfunction(
                getattr(inherited, "__func__", getattr(inherited, "func", inherited))
            )
            # To override a method is fine, unless the new one is plainly a step.
            if is_data or (name != "perform" and _takes_step(member)):
                found.add(name)
    return found


def _takes_step(member: Any) -> bool:
    code = getattr(member, "__code__", None)
    return bool(code and code.co_varnames[: code.co_argcount] == ("self", "step"))


def _check_method(
    job_type: Any, source: Source, name: str, is_base: bool
) -> Iterator[CheckMessage]:
    if name not in source.members:
        if not (is_base or name in source.assigned or "__getattr__" in source.members):
            methods = [each for each, it in source.members.items() if inspect.isfunction(it)]
            near = closest(name, set(methods) - {"perform"})
            hint = f"Did you mean {near!r}?" if near else f"Add def {name}(self) to the class."
            yield problem("E023", f"The step {name!r} has no method.", hint)
        return
    member = source.members[name]
    is_plain = inspect.isfunction(member) or not hasattr(member, "__get__")
    # An item step's options are known only when it runs, and it is checked then.
    if is_plain and name not in source.item_methods:
        try:
            Definition.for_call(object.__new__(job_type), name)
        except InvalidStepError as error:
            hint = "A step is a plain method that takes self, and may take the Step."
            yield problem("E024", str(error), hint)


def _check_perform(job_type: Any, source: Source, listed: Sequence[str]) -> Iterator[CheckMessage]:
    try:
        refuse_lazy(job_type.perform, "perform()")
    except InvalidStepError as error:
        yield problem("E024", str(error), "Make perform() a plain method.")

    # A subclass may well replace the list that it inherits by a perform() of its own.
    first = next((c for c in source.classes if vars(c).keys() & {"steps", "perform"}), object)
    may_use_them = source.hands_out_self or source.mentions("steps") or source.mentions("perform")
    has_both = "steps" in vars(first) and "perform" in source.members
    ignored = [name for name in listed if not source.mentions(name)]
    if has_both and ignored and source.is_complete and not may_use_them:
        yield problem(
            "E025",
            f"perform() ignores the listed steps, so {ignored[0]!r} would never run.",
            "Call super().perform() in it, or remove either perform() or steps.",
        )
