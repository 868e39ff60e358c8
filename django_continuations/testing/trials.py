"""The faults that ``assert_resumable`` tries: one at each point that a job passes."""

from collections import defaultdict
from enum import StrEnum
from itertools import pairwise
from random import Random
from typing import Any, NamedTuple

from django_continuations.testing.faults import Moment

# By default, all the runs together pass about this many points.
POINT_BUDGET = 50_000
FEWEST_TRIALS = 12
MOST_TRIALS = 300

STOPPABLE = (Moment.CHECKPOINT, Moment.BETWEEN_STEPS)


class Fault(StrEnum):
    STOP = "stop"
    CRASH = "crash"
    LATE_CRASH = "late crash"


class Place(NamedTuple):
    """A point, named by its turn: a cursor may be a key that is new in every run."""

    step: str
    moment: Moment
    turn: int


class Trial(NamedTuple):
    fault: Fault
    place: Place

    def describe(self, cursor: Any, share: int | None) -> str:
        fault = {
            Fault.STOP: "a stop (interrupted, as by a deploy)",
            Fault.CRASH: "a crash",
            Fault.LATE_CRASH: "a crash that repeats several items",
        }[self.fault]
        step = f"step {self.place.step!r}" + ("" if share is None else f" (share {share})")
        if self.place.moment == Moment.BETWEEN_STEPS:
            return f"{fault} between {step} and the next"
        if self.place.moment == Moment.BEFORE_SUCCESS:
            return f"{fault} behind {step}, the last, just before the job's success was saved"
        when = {
            Moment.CHECKPOINT: ", just before it was saved" if self.fault != Fault.STOP else "",
            Moment.BEFORE_COMMIT: ", just before step.atomic() committed",
            Moment.AFTER_COMMIT: ", just after step.atomic() committed",
            Moment.BEFORE_COMPLETION: ", just before the step's completion was saved",
        }[self.place.moment]
        return f"{fault} in {step} at cursor {cursor!r}{when}"

    @property
    def advice(self) -> str:
        if self.place.moment in (Moment.BETWEEN_STEPS, Moment.BEFORE_SUCCESS):
            return (
                "Code outside a step runs again in every execution, and attributes of self don't "
                "last. Put side effects in steps, and carry values in self.state."
            )
        if self.fault == Fault.STOP:
            return (
                "Look for a cursor that is off by one, a side effect outside a step or ahead of "
                "its loop, a value that is not in self.state, or work that is put off past its "
                "checkpoint, as by reading ahead of an iterator."
            )
        return {
            Moment.CHECKPOINT: (
                "Work since the last saved position is done again. Put it in step.atomic(), give "
                "an item step save= or atomic=True, or make it safe to repeat, as with "
                "step.idempotency_key."
            ),
            Moment.BEFORE_COMMIT: (
                "The item is done again, and only the block's writes to the job's database were "
                "undone. Move other work into the block, or make it safe to repeat."
            ),
            Moment.AFTER_COMMIT: (
                "The commit finishes the item, so the code behind the block is not run again. "
                "Move that work into the block."
            ),
            Moment.BEFORE_COMPLETION: (
                "The step is entered again from its last saved position. Make the work after it "
                "safe to repeat, or give it a step with atomic=True or repeatable=False."
            ),
        }[self.place.moment]


def every_trial(places: dict[Place, bool]) -> list[Trial]:
    """List the stops, then the crashes. ``places`` tells whether each one's step is repeatable."""
    stops = [Trial(Fault.STOP, place) for place in places if place.moment in STOPPABLE]
    # After a crash in a step that isn't repeatable, what happens next is a person's choice.
    crashes = [Trial(Fault.CRASH, place) for place, repeatable in places.items() if repeatable]
    return stops + crashes + _late_crashes([crash.place for crash in crashes])


def _late_crashes(places: list[Place]) -> list[Trial]:
    """Crash at every third unsaved checkpoint and the last, and in a step's first commit."""
    late, unsaved = [], 0
    for place, following in pairwise(places):
        unsaved = unsaved + 1 if place.moment == Moment.CHECKPOINT else 0
        if unsaved > 1 and (unsaved % 3 == 0 or following.moment != Moment.CHECKPOINT):
            late.append(place)
        elif place.moment == Moment.BEFORE_COMMIT and place.turn == 2:
            late.append(place._replace(turn=1))
    return [Trial(Fault.LATE_CRASH, place) for place in late]


def affordable(points: int) -> int:
    """Return how many trials to give a job. It depends on no clock, so every machine agrees."""
    return min(max(POINT_BUDGET // max(points, 1), FEWEST_TRIALS), MOST_TRIALS)


def sampled(trials: list[Trial], count: int, seed: int) -> list[Trial]:
    """Choose trials: each step's first and last of every kind, then others at random."""
    kinds = defaultdict(list)
    for trial in trials:
        kinds[trial.fault, trial.place.step, trial.place.moment].append(trial)
    edges = {trial for kind in kinds.values() for trial in (kind[0], kind[-1])}
    shuffled = Random(seed).sample(trials, len(trials))
    chosen = set(sorted(shuffled, key=lambda trial: trial not in edges)[:count])
    return [trial for trial in trials if trial in chosen]
