"""What the job's code looks like where it calls in. All use of CPython's bytecode is here."""

import dis
import gc
import inspect
import itertools
import sys
from collections.abc import Iterator
from functools import cache
from types import CodeType, FrameType, GeneratorType
from typing import Any, NamedTuple
from zlib import crc32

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


def is_in_loop() -> bool:
    """Tell whether the job's code has called in from inside any ``for`` or ``while``."""
    own = itertools.takewhile(
        lambda each: each.f_code is not call_step.__code__, _up(sys._getframe(1))
    )
    return any(_jumps_back_over(frame.f_code, frame.f_lasti) for frame in own)


@cache
def _jumps_back_over(code: CodeType, offset: int) -> bool:
    jumps = (each for each in _instructions(code) if "JUMP_BACKWARD" in each.opname)
    return any(each.argval <= offset <= each.offset for each in jumps)


# Which loop is this?


class Site(NamedTuple):
    """Where a loop is written, in terms that outlast a fix to its body or lines added around it."""

    calls: list[list[Any]]
    """Each helper on the way from the step: its name, and which of how many mentions called it."""
    bodies: list[list[int]]
    """For each loop beside this one, and for itself, hashes of the names and values in its body."""
    place: int

    def is_same_loop(self, saved: "Site") -> bool:
        now, then = self.bodies[self.place], saved.bodies[saved.place]
        if self.calls != saved.calls:
            return False
        if len(self.bodies) != len(saved.bodies):
            # A loop was added or removed, so only an untouched one can be told from the rest.
            return now == then and self.bodies.count(now) == saved.bodies.count(now) == 1
        likeness = _likeness(now, then)
        return self.place == saved.place and not any(
            max(_likeness(now, old), _likeness(new, then)) > likeness
            for old, new in zip(saved.bodies, self.bodies, strict=True)
        )


def site_of(frame: FrameType) -> Site:
    """Describe the call of ``iterate()``, ``batches()`` or ``querysets()`` that a frame is in."""
    own = list(itertools.takewhile(lambda each: each.f_code is not call_step.__code__, _up(frame)))
    calls = []
    for depth, helper in enumerate(own, 1):
        name = helper.f_code.co_name
        mentions = (_mention(caller.f_code, caller.f_lasti, name) for caller in own[depth:])
        if mention := next(filter(None, mentions), None):
            calls.append([name, *mention])
    return Site(calls, *_loops_beside(frame.f_code, frame.f_lasti))


@cache
def _mention(code: CodeType, call: int, name: str) -> tuple[int, int] | None:
    starts = {_start(each) for each in _loading(code, name)}
    return (sum(start < _end(code, call) for start in starts), len(starts)) if starts else None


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
        if each.offset in body and each.opname.startswith(("LOAD_", "STORE_"))
        for word in (each.argval if type(each.argval) is tuple else [each.argval])
        if type(word) in (str, int, float)
    }
    return sorted({crc32(ascii(word).encode()) % 2**16 for word in words})


def _likeness(one: list[int], other: list[int]) -> float:
    return len(set(one) & set(other)) / (len(set(one) | set(other)) or 1)


# Who takes its items?


class Reader(NamedTuple):
    """The ``for`` statement that takes a loop's items through wrappers."""

    frame_id: int
    code: CodeType
    lines: range

    def is_running(self) -> bool:
        return any(
            id(frame) == self.frame_id
            and frame.f_code is self.code
            and frame.f_lineno in self.lines
            for frame in _up(sys._getframe(1))
        )


_takes_one_at_a_time: dict[object, bool] = {}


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
    return Reader(id(frame), frame.f_code, _lines_of(frame.f_code, turn))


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


class _Instruction:
    """As ``dis`` gives it, but hashable on every Python."""

    def __init__(self, found: dis.Instruction) -> None:
        self.opname, self.offset, self.argval = found.opname, found.offset, found.argval
        self.positions = found.positions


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


def _start(instruction: Any) -> Position:
    return instruction.positions.lineno or 0, instruction.positions.col_offset or 0


def _end(code: CodeType, offset: int) -> Position:
    _, line, _, column = _positions(code)[offset // 2]
    return line or 0, column or sys.maxsize
