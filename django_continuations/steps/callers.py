"""What the job's code looks like where it calls in. All use of CPython's bytecode is here."""

import dis
import gc
import inspect
import itertools
import os
import sys
import threading
from bisect import bisect_left
from collections.abc import Iterator
from datetime import date
from functools import cache
from types import CodeType, FrameType, GeneratorType
from typing import Any, NamedTuple
from uuid import UUID
from zlib import crc32

from django.db.models import Model

_LOOP_METHODS = ("iterate", "batches", "querysets")
_COLLECTS = ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_LEAVES = ("RETURN", "RAISE", "RERAISE", "JUMP_BACKWARD")
# Each hands an item on, or drops it, before it asks for the next.
_ONE_AT_A_TIME = (
    *(GeneratorType, enumerate, zip, map, filter, type(iter(int, 0))),
    *(itertools.chain, itertools.islice, itertools.starmap, itertools.compress),
    *(itertools.takewhile, itertools.dropwhile, itertools.filterfalse),
)

Position = tuple[int, int]


class Expression(NamedTuple):
    """An expression in the job's code."""

    code: CodeType
    position: Any


def calling_expression() -> Expression:
    """Return the expression that called the function which asks."""
    frame = sys._getframe(2)
    return Expression(frame.f_code, _positions(frame.f_code)[frame.f_lasti // 2])


def call_step(function: Any, *arguments: Any) -> object:
    """Call a step's function. What is called from here down is the job's own code."""
    return function(*arguments)


def is_in_loop(beyond: int = 0) -> bool:
    """Tell whether the job's code calls in from a loop, other than that many ``for`` statements."""
    places = [(frame.f_code, frame.f_lasti) for frame in _calling_frames()]
    if beyond and sum(len(_targets_around(*place)) for place in places) > beyond:
        return True
    return any(_comes_back(*place, through_for=not beyond) for place in places)


def call_site(method: str) -> list[Any]:
    """Name the job's call of a method, and each helper's, in terms that outlast added lines."""
    site: list[Any] = []
    for frame in _calling_frames():
        found = _calls_beside(frame.f_code, frame.f_lasti, method)
        site.append([found[0][found[1]], found[1]] if found else frame.f_lasti)
        method = frame.f_code.co_name
    return site


def _calling_frames() -> Iterator[FrameType]:
    def is_job(frame: FrameType) -> bool:
        return not frame.f_globals.get("__name__", "").startswith("django_continuations.")

    above = itertools.dropwhile(lambda frame: not is_job(frame), _up(sys._getframe()))
    return itertools.takewhile(is_job, above)


@cache
def _comes_back(code: CodeType, offset: int, *, through_for: bool) -> bool:
    # A jump back proves nothing: the handlers of "try" and "with" are kept at the end of the code.
    instructions, call = _instructions(code), _instruction_at(code, offset)
    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    offsets, pending = [each.offset for each in instructions], [call]
    seen: set[Any] = set()
    while pending:
        each = pending.pop()
        targets = [entry.target for entry in handlers if entry.start <= each.offset < entry.end]
        targets += [each.argval] if dis.opmap[each.opname] in dis.hasjrel else []
        targets += [] if each.opname.startswith((*_LEAVES, "JUMP_FORWARD")) else [each.offset + 1]
        reached = {instructions[bisect_left(offsets, target)] for target in targets} - seen
        if each.opname == "JUMP_BACKWARD_NO_INTERRUPT":
            # An await goes round until it has its result.
            reached = {each for each in reached if each.opname != "SEND"}
        seen |= reached
        pending += [each for each in reached if through_for or each.opname != "FOR_ITER"]
    return call in seen


# Which loop is this?


class Level(NamedTuple):
    """One call on the way from a step to its loop, in terms that outlast a fix or added lines."""

    helper: str
    """The name that is called. It is empty for the call of ``iterate()`` or its like."""
    bodies: list[list[int]]
    """For this call and each like it nearby, hashes of the words in its arguments or loop body."""
    place: int

    def is_same(self, saved: "Level") -> bool:
        now, then = self.bodies, saved.bodies
        if self.helper != saved.helper:
            return False
        if len(now) != len(then):
            # A loop was added or removed, so only an untouched one can be told from the rest.
            own = now[self.place]
            if own != then[saved.place] or now.count(own) != 1 or then.count(own) != 1:
                return False
        elif self.place != saved.place:
            return False
        # Those in front will be passed over as finished, so they must not have moved either.
        return self.place != saved.place or all(
            _is_closest(now[n], then[n], then) and _is_closest(then[n], now[n], now)
            for n in range(self.place + 1)
        )


def site_of(frame: FrameType) -> list[Level]:
    """Describe the call of ``iterate()`` or its like that a frame is in, then each helper's."""
    own = _own_frames(frame)
    levels = [Level("", *_loops_beside(frame.f_code, frame.f_lasti))]
    for depth, helper in enumerate(own, 1):
        name = helper.f_code.co_name
        # Not always in the next frame, which may be a decorator's.
        calls = (_calls_beside(caller.f_code, caller.f_lasti, name) for caller in own[depth:])
        if found := next(filter(None, calls), None):
            levels.append(Level(name, *found))
    return levels


def values_around(frame: FrameType) -> list[list[str]]:
    """Return what each ``for`` statement around a call has in hand, outermost first."""
    return [
        [_lasting(each.f_locals.get(name), is_alone=len(names) == 1) for name in names]
        for each in reversed(_own_frames(frame))
        for names in _targets_around(each.f_code, each.f_lasti)
    ]


def _lasting(value: Any, *, is_alone: bool) -> str:
    """Name a value, unless it may differ in every execution, as a tally or a file's path may."""
    if isinstance(value, Model):
        return str(value.pk)
    is_name = isinstance(value, str) and "/" not in value and os.sep not in value
    is_key = isinstance(value, date | UUID) or (isinstance(value, int) and is_alone)
    return str(value) if is_name or is_key else ""


@cache
def _targets_around(code: CodeType, call: int) -> list[list[str]]:
    found, instructions, call = [], _instructions(code), _instruction_at(code, call).offset
    for index, turn in enumerate(instructions):
        if turn.opname == "FOR_ITER" and turn.offset < call < turn.argval:
            target = itertools.takewhile(
                lambda each: each.opname.startswith(("STORE_", "UNPACK_")),
                instructions[index + 1 :],
            )
            found.append([name for each in target for name in _operands(each) if type(name) is str])
    return found


@cache
def _calls_beside(code: CodeType, call: int, name: str) -> tuple[list[list[int]], int] | None:
    spans: dict[Position, range] = {}
    calls = [each for each in _instructions(code) if each.opname.startswith("CALL")]
    for mark in _loading(code, name):
        own = (each for each in calls if each.offset > mark.offset and _start(each) <= _start(mark))
        spans.setdefault(_start(mark), range(mark.offset, next(own, mark).offset))
    place = sum(start < _end(code, call) for start in spans) - 1
    return None if place < 0 else ([_words(code, spans[start]) for start in sorted(spans)], place)


@cache
def _loops_beside(code: CodeType, call: int) -> tuple[list[list[int]], int]:
    fors = [each for each in _instructions(code) if each.opname == "FOR_ITER"]
    methods = [each for each in _loading(code, *_LOOP_METHODS) if "FAST" not in each.opname]
    bodies: dict[Position, range] = {}
    for mark in methods or fors:
        later = (each for each in fors if each.offset >= mark.offset)
        turn = next((each for each in later if _is_for(code, each)), None)
        # The first of the copies that the compiler may make of a statement.
        bodies.setdefault(_start(mark), range(turn.offset, turn.argval) if turn else range(0))
    starts = sorted(bodies)
    own = max((start for start in starts if start < _end(code, call)), default=None)
    if own is None:
        return [[]], 0

    def outer(start: Position) -> list[range]:
        return [body for body in bodies.values() if bodies[start].start in body[1:]]

    beside = [start for start in starts if outer(start) == outer(own)]
    return [_words(code, bodies[start]) for start in beside], beside.index(own)


def _words(code: CodeType, body: range) -> list[int]:
    words = {
        word
        for each in _instructions(code)
        if each.offset in body and each.opname.startswith(("LOAD_", "STORE_", "BINARY_OP"))
        for word in _operands(each)
        if type(word) in (str, int, float)
    }
    return sorted({crc32(ascii(word).encode()) % 2**16 for word in words})


def _is_closest(body: list[int], match: list[int], others: list[list[int]]) -> bool:
    def likeness(other: list[int]) -> float:
        return len(set(body) & set(other)) / (len(set(body) | set(other)) or 1)

    return likeness(match) == max(map(likeness, others))


# Who takes its items?


class Reader(NamedTuple):
    """The ``for`` statement that takes a loop's items through wrappers."""

    thread: int
    frame_id: int
    code: CodeType
    lines: range

    def is_running(self) -> bool:
        is_here = threading.get_ident() == self.thread
        return any(
            id(frame) == self.frame_id
            and frame.f_code is self.code
            and frame.f_lineno in self.lines
            for frame in _up(sys._getframe(1) if is_here else sys._current_frames()[self.thread])
        )


_takes_one_at_a_time: dict[object, bool] = {}


def is_same_asker(one: tuple[CodeType, int], other: tuple[CodeType, int]) -> bool:
    # Once Python 3.12 has optimised an instruction, a frame may point just behind its start.
    return one == other or _instruction_at(*one) is _instruction_at(*other)


def is_direct(opener: FrameType) -> bool:
    """Tell whether a frame has called ``iter()`` for a ``for`` statement of a plain function."""
    return _opens_for(opener.f_code, opener.f_lasti)


def reader_of(items: object, opened_by: object, asker: FrameType) -> Reader | None:
    """Return the statement that takes these items one at a time, or None if none does."""
    frames = []
    for frame in _up(asker):
        frames.append(frame)
        turn = _instruction_at(frame.f_code, frame.f_lasti)
        if not (turn.opname == "SEND" or _is_for(frame.f_code, turn)):
            return None
        if not frame.f_code.co_flags & inspect.CO_GENERATOR:
            break
    # Wrappers that are written in C have no frame. The search for them is slow, so it is made once.
    path = (opened_by, *((frame.f_code, frame.f_lasti) for frame in frames))
    if path not in _takes_one_at_a_time:
        _takes_one_at_a_time[path] = _has_only_plain_wrappers([items, *frames[:-1]])
    if not _takes_one_at_a_time[path]:
        return None
    return Reader(threading.get_ident(), id(frame), frame.f_code, _lines_of(frame.f_code, turn))


def _has_only_plain_wrappers(wrapped: list[Any]) -> bool:
    seen = {id(each) for each in wrapped}
    while wrapped:
        # One call for each layer of wrappers, since each call reads the whole heap.
        layer = tuple(wrapped)
        holders = [each for each in gc.get_referrers(*layer) if id(each) not in seen]
        seen.update(map(id, holders))
        wrapped = []
        for holder in holders:
            # zip() and map() hold what they wrap in a tuple, and zip(it, it) reads it twice.
            if type(holder) is tuple and holder is not layer and _are_iterators(holder):
                if len(set(map(id, holder))) < len(holder):
                    return False
                wrapped.append(holder)
            elif type(holder).__module__ in ("builtins", "itertools") and (
                isinstance(holder, Iterator) or type(holder).__name__.startswith("_tee")
            ):
                if not isinstance(holder, _ONE_AT_A_TIME):
                    return False
                wrapped.append(holder)
    return True


def _are_iterators(values: tuple[Any, ...]) -> bool:
    return all(hasattr(type(each), "__next__") for each in values)


@cache
def _opens_for(code: CodeType, offset: int) -> bool:
    opening, turn, *_ = (each for each in _instructions(code) if each.offset >= offset)
    is_plain = not code.co_flags & inspect.CO_GENERATOR
    return is_plain and opening.opname == "GET_ITER" and _is_for(code, turn)


@cache
def _is_for(code: CodeType, turn: Any) -> bool:
    """Tell a ``for`` statement from a comprehension, which names its result before its target."""
    if turn.opname != "FOR_ITER":
        return False
    target, *body = (
        each for each in _instructions(code) if turn.offset < each.offset < turn.argval
    )
    return not any(each.opname in _COLLECTS and _start(each) < _start(target) for each in body)


@cache
def _lines_of(code: CodeType, turn: Any) -> range:
    """Return the lines from a ``for`` to the next statement, if one plainly follows it."""
    first = _start(turn)[0]
    inside = (each for each in _instructions(code) if turn.offset <= each.offset < turn.argval)
    last = max(_start(each)[0] for each in inside)
    for each in _instructions(code):
        if each.offset >= turn.argval:
            if _start(each)[0] > last:
                return range(first, _start(each)[0])
            if each.opname.startswith(_LEAVES):
                break
    return range(first, sys.maxsize)


# Bytecode


def _up(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _own_frames(frame: FrameType) -> list[FrameType]:
    return list(itertools.takewhile(lambda each: each.f_code is not call_step.__code__, _up(frame)))


class _Instruction:
    """As ``dis`` gives it, but hashable on every Python."""

    def __init__(self, found: dis.Instruction) -> None:
        self.opname, self.offset, self.argval = found.opname, found.offset, found.argval
        self.positions = found.positions
        if found.opname == "BINARY_OP":
            self.argval = found.argrepr


@cache
def _instructions(code: CodeType) -> list[Any]:
    found = dis.get_instructions(code)
    return [_Instruction(each) for each in found if each.opname != "EXTENDED_ARG"]


@cache
def _instruction_at(code: CodeType, offset: int) -> Any:
    return [each for each in _instructions(code) if each.offset <= offset][-1]


@cache
def _positions(code: CodeType) -> list[Any]:
    return list(code.co_positions())


def _loading(code: CodeType, *names: str) -> list[Any]:
    loads = (each for each in _instructions(code) if each.opname.startswith("LOAD_"))
    return [each for each in loads if "CONST" not in each.opname and each.argval in names]


def _operands(instruction: Any) -> tuple[Any, ...]:
    return instruction.argval if type(instruction.argval) is tuple else (instruction.argval,)


def _start(instruction: Any) -> Position:
    return instruction.positions.lineno or 0, instruction.positions.col_offset or 0


def _end(code: CodeType, offset: int) -> Position:
    _, line, _, column = _positions(code)[offset // 2]
    return line or 0, column or sys.maxsize
