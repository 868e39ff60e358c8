"""``assert_resumable``: finds a job that skips or repeats work on a deploy or a crash."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from django_continuations.arguments import discard_files, keep
from django_continuations.execution import inline
from django_continuations.job import ContinuableJob
from django_continuations.testing import trials
from django_continuations.testing.events import Events
from django_continuations.testing.executing import MAX_ROUNDS
from django_continuations.testing.interrupting import check_job_type
from django_continuations.testing.observations import difference
from django_continuations.testing.runs import Run, Subject
from django_continuations.testing.trials import Trial

__tracebackhide__ = True

logger = logging.getLogger("django_continuations.testing")


def assert_resumable(
    job_type: type[ContinuableJob],
    *,
    observe: Callable[[], object],
    arguments: Mapping[str, Any] | None = None,
    events: Events | None = None,
    reset: Callable[[], object] | None = None,
    sample: int | None = None,
    seed: int = 0,
    max_rounds: int = MAX_ROUNDS,
) -> Any:
    """Fail unless ``observe()`` is the same after a stop or a crash anywhere as after none.

    Every run starts from the present database contents and a call of ``reset()``, and is rolled
    back. A long job gets a ``sample`` of the stops and crashes, chosen by ``seed``. Returns what
    ``observe()`` gave after the run straight through. ``events`` answers the job's waits.
    """
    check_job_type(job_type)
    if not callable(observe):
        raise TypeError("observe takes a function, which is called after each run.")
    if not isinstance(arguments, Mapping | None):
        raise TypeError("arguments takes a dict, by the names of perform()'s parameters.")
    if sample is not None and sample < 1:
        raise ValueError(f"sample must be at least 1, not {sample!r}.")
    inline.refuse_transaction("assert_resumable()")
    # Files are copied first, since storing an upload may use it up.
    kept = keep(dict(arguments or {}))
    try:
        return _check(Subject(job_type, kept, observe, reset, max_rounds, events), sample, seed)
    finally:
        discard_files(kept)


def _check(subject: Subject, sample: int | None, seed: int) -> Any:
    name = subject.job_type.__name__
    straight = Run(subject).perform()
    if straight.problem:
        raise AssertionError(f"Even run straight through, {name} {straight.problem}")
    if not straight.places:
        raise AssertionError(f"{name} ran no step, so there is nothing to resume.")

    every = trials.every_trial(straight.places)
    chosen = trials.sampled(every, sample or trials.affordable(len(straight.places)), seed)
    sampling = ""
    if len(chosen) < len(every):
        sampling = (
            f"{name} is long, so assert_resumable sampled {len(chosen):,} of its {len(every):,} "
            f"faults, with seed={seed}. For all of them, pass sample={len(every)}."
        )
        logger.warning(sampling)
    for trial in chosen:
        if failure := _failure(straight, trial):
            raise AssertionError(f"{failure}\n\n{sampling}".rstrip())
    return straight.observed


def _failure(straight: Run, trial: Trial) -> str:
    """Run the job with one fault, and say what went wrong, if anything did."""
    subject = straight.subject
    # One fault can at most have everything done twice.
    run = Run(subject, trial, max_points=3 * len(straight.places) + 1000).perform()
    if run.fault and not run.problem and run.observed == straight.observed:
        return ""

    # Before the fault gets the blame, see that the job does the same twice without one.
    again = Run(subject).perform()
    if again.problem:
        return _unsteady(subject, f"The second time, it {again.problem}")
    if again.observed != straight.observed:
        return _unsteady(subject, difference(straight.observed, again.observed, "once more"))
    if not run.fault:
        return _unsteady(subject, f"It passed fewer checkpoints in step {trial.place.step!r}.")

    heading = f"{subject.job_type.__name__} is not resumable. After {run.fault},"
    if run.problem:
        return f"{heading} the job {run.problem}"
    shown = difference(straight.observed, run.observed, f"with the {trial.fault}")
    return f"{heading} observe() differs.\n\n{shown}\n\n{trial.advice}"


def _unsteady(subject: Subject, detail: str) -> str:
    return (
        f"{subject.job_type.__name__} can't be checked, because two runs with no fault differ."
        f"\n\n{detail}\n\nHave reset() undo all that the job changes outside the database, and "
        "leave times, random values and the keys of new rows out of observe()."
    )
