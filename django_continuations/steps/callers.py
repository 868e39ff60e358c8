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
from datetime import date, datetime
from functools import cache
from operator import attrgetter
from types import CodeType, FrameType, GeneratorType
from typing import Any, NamedTuple
from uuid import UUID
from zlib import crc32

from django.db.models import Model

_LOOP_METHODS = ("iterate", "batches", "querysets")
_COLLECTS = ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_LEAVES = ("RETURN", "RAISE", "RERAISE", "JUMP_BACKWARD", "JUMP_FORWARD")
# Each hands an item on, or drops it, before it asks for the next. Unlike islice(), none chooses
# items by how many came before, which it would count afresh on resume.
_PLAIN_WRAPPERS = (
    *(GeneratorType, enumerate, filter, tuple, type(iter(())), type(iter(int, 0))),
    *(itertools.chain, itertools.starmap, itertools.takewhile, itertools.filterfalse),
)
_FILLERS = (itertools.count, itertools.repeat, itertools.cycle)

Position = tuple[int, int]


class Expression(NamedTuple):
    """An expression in the job's code."""

    code: CodeType
    position: Any


def calling_expression() -> Expression:
    """Return the expression that called, or resumed, the function which asks."""
    frame = sys._getframe(2)
    return Expression(frame.f_code, _instruction_at(frame.f_code, frame.f_lasti).positions)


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
    call = _instruction_at(code, offset)
    if call.opname == "SEND":
        # An await goes round until it has its result, so look at what comes behind it.
        call = _between(code, call.argval)[0]
    fors = [each for each in _instructions(code) if each.opname == "FOR_ITER"]
    return call in _reachable(code, call.leads_to, up_to=[] if through_for else fors)


# Which loop is this?


class Level(NamedTuple):
    """One call on the way from a step to its loop, in terms that outlast a fix or added lines."""

    helper: str
    """The name that is called. It is empty for the call of ``iterate()`` or its like."""
    bodies: list[list[int]]
    """For this call and each like it nearby, hashes of the words in its arguments or loop body."""
    place: int

    def is_same(self, saved: Level) -> bool:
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
        # A body that is as it was, and where it was, can't be the one that another has become.
        untouched = [body for body, was in zip(now, then, strict=False) if body == was]
        now_edited = [body for body in now if body not in untouched]
        then_edited = [body for body in then if body not in untouched]
        # Those in front will be passed over as finished, so they must not have moved either.
        return self.place != saved.place or all(
            _is_closest(now[n], then[n], then_edited) and _is_closest(then[n], now[n], now_edited)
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
    """Name a value, unless it may differ in every execution, as a tally, a path or the time may."""
    if isinstance(value, Model):
        return str(value.pk)
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, datetime) and value.microsecond:
        return ""
    is_name = isinstance(value, str) and "/" not in value and os.sep not in value
    is_key = isinstance(value, date | UUID) or (isinstance(value, int) and is_alone)
    return str(value) if is_name or is_key else ""


@cache
def _targets_around(code: CodeType, call: int) -> list[list[str]]:
    found, call = [], _instruction_at(code, call).offset
    for turn in _instructions(code):
        if turn.opname == "FOR_ITER" and turn.offset < call < turn.argval:
            target = itertools.takewhile(
                lambda each: each.opname.startswith(("STORE_", "UNPACK_")),
                _between(code, turn.offset + 1),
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
        for each in _between(code, body.start, body.stop)
        if each.opname.startswith(("LOAD_", "STORE_", "BINARY_OP"))
        for word in _operands(each)
        if type(word) in (str, int, float)
    }
    return sorted({crc32(ascii(word).encode()) % 2**16 for word in words})


def _is_closest(body: list[int], match: list[int], others: list[list[int]]) -> bool:
    def likeness(other: list[int]) -> float:
        return len(set(body) & set(other)) / (len(set(body) | set(other)) or 1)

    return all(likeness(match) >= likeness(other) for other in others)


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


def is_direct(opener: FrameType) -> bool:
    """Tell whether a frame has called ``iter()`` for a ``for`` statement of a plain function."""
    return _opens_for(opener.f_code, opener.f_lasti)


def reader_of(items: object, opened_by: object, asker: FrameType) -> Reader | None:
    """Return the statement that takes these items one at a time, or None if none does."""
    path, wrapped = [opened_by], [items]
    for frame in _up(asker):
        code, turn = frame.f_code, _instruction_at(frame.f_code, frame.f_lasti)
        path.append(turn)
        if _hands_on_next(code, turn):
            wrapped.append(frame.f_locals[code.co_varnames[0]])
        elif not (turn.opname == "SEND" or _is_for(code, turn)):
            return None
        elif _is_generator(code):
            wrapped.append(frame)
        else:
            break
    # Wrappers that are written in C have no frame. The search for them is slow, so it is made once.
    if (key := tuple(path)) not in _takes_one_at_a_time:
        _takes_one_at_a_time[key] = _has_only_plain_wrappers(wrapped)
    if not _takes_one_at_a_time[key]:
        return None
    return Reader(threading.get_ident(), id(frame), code, _lines_of(code, turn))


def _hands_on_next(code: CodeType, call: Any) -> bool:
    """Tell whether a call is the only ``next()`` that an iterator's ``__next__`` makes."""
    nexts = [_start(each) for each in _loading(code, "next")]
    return (
        code.co_name == "__next__"
        and nexts == [_start(call)]
        and not _comes_back(code, call.offset, through_for=True)
    )


def _has_only_plain_wrappers(wrapped: list[Any]) -> bool:
    seen = {id(each) for each in wrapped}
    while layer := tuple(wrapped):
        # One call for each layer of wrappers, since each call reads the whole heap.
        holders = [each for each in gc.get_referrers(*layer) if id(each) not in seen]
        seen.update(map(id, holders))
        wrapped = [each for each in holders if each is not layer and _is_wrapper(each)]
        if not all(map(_is_plain, wrapped)):
            return False
    return True


def _is_wrapper(holder: Any) -> bool:
    kind = type(holder)
    if kind is tuple:
        # Where zip(), map() and chain() keep what they wrap.
        return all(hasattr(type(each), "__next__") for each in holder)
    is_iterator = hasattr(kind, "__next__") or kind.__name__.startswith("_tee")
    return is_iterator and kind.__module__ in ("builtins", "itertools")


def _is_plain(wrapper: Any) -> bool:
    if not isinstance(wrapper, zip | map):
        return isinstance(wrapper, _PLAIN_WRAPPERS)
    # A second iterable would start over on resume, and be paired with the wrong items.
    arguments = wrapper.__reduce__()[1]
    return sum(isinstance(each, Iterator) and type(each) not in _FILLERS for each in arguments) == 1


def generator_lists(asker: FrameType, *, empty: bool) -> set[int]:
    """Return the ids of the empty, or the filled, lists of the generators that ask for an item."""
    frames = itertools.takewhile(lambda frame: _is_generator(frame.f_code), _up(asker))
    return {
        id(value)
        for frame in frames
        for name, value in frame.f_locals.items()
        if name in frame.f_code.co_varnames[frame.f_code.co_argcount :]
        if type(value) is list and empty == (not value)
    }


def _is_generator(code: CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_GENERATOR)


@cache
def _opens_for(code: CodeType, offset: int) -> bool:
    opening, turn, *_ = _between(code, offset)
    return not _is_generator(code) and opening.opname == "GET_ITER" and _is_for(code, turn)


@cache
def _is_for(code: CodeType, turn: Any) -> bool:
    """Tell a ``for`` statement from a comprehension, which names its result before its target."""
    if turn.opname != "FOR_ITER":
        return False
    target, *body = _between(code, turn.offset + 1, turn.argval)
    return not any(each.opname in _COLLECTS and _start(each) <= _start(target) for each in body)


@cache
def _lines_of(code: CodeType, turn: Any) -> range:
    """Return the lines from a ``for`` to the next statement that can run once it has ended."""
    reached = _reachable(code, [turn.argval, *turn.handlers], up_to=[turn])
    first, outside = _start(turn)[0], {_start(each)[0] for each in reached}
    body = {_start(each)[0] for each in _between(code, turn.offset, turn.argval)}
    last = max(body - outside, default=first)
    return range(first, min((line for line in outside if line > last), default=sys.maxsize))


# Bytecode


def _up(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _own_frames(frame: FrameType) -> list[FrameType]:
    return list(itertools.takewhile(lambda each: each.f_code is not call_step.__code__, _up(frame)))


class _Instruction:
    """As ``dis`` gives it, but hashable on every Python."""

    def __init__(self, found: dis.Instruction, handlers: list[Any]) -> None:
        self.opname, self.offset, self.argval = found.opname, found.offset, found.argval
        self.positions = found.positions
        self.handlers = [each.target for each in handlers if each.start <= self.offset < each.end]
        self.leads_to = list(self.handlers)
        if not found.opname.startswith(_LEAVES):
            self.leads_to.append(found.offset + 1)
        if found.opcode in dis.hasjrel:
            self.leads_to.append(found.argval)
        if found.opname == "BINARY_OP":
            self.argval = found.argrepr


@cache
def _instructions(code: CodeType) -> list[Any]:
    found: Any = dis.Bytecode(code)
    handlers = found.exception_entries
    return [_Instruction(each, handlers) for each in found if each.opname != "EXTENDED_ARG"]


def _between(code: CodeType, start: int, stop: int = sys.maxsize) -> list[Any]:
    return [each for each in _instructions(code) if start <= each.offset < stop]


@cache
def _instruction_at(code: CodeType, offset: int) -> Any:
    # Once Python has optimised an instruction, a frame may point just behind its start.
    return _between(code, 0, offset + 1)[-1]


def _reachable(code: CodeType, offsets: list[int], up_to: list[Any]) -> set[Any]:
    """Return the instructions that can run from these offsets on, without passing ``up_to``."""
    instructions, pending, reached = _instructions(code), list(offsets), set()
    while pending:
        each = instructions[bisect_left(instructions, pending.pop(), key=attrgetter("offset"))]
        if each not in reached and each not in up_to:
            pending += each.leads_to
        reached.add(each)
    return reached


def _loading(code: CodeType, *names: str) -> list[Any]:
    loads = (each for each in _instructions(code) if each.opname.startswith("LOAD_"))
    return [each for each in loads if "CONST" not in each.opname and each.argval in names]


def _operands(instruction: Any) -> tuple[Any, ...]:
    return instruction.argval if type(instruction.argval) is tuple else (instruction.argval,)


def _start(instruction: Any) -> Position:
    return instruction.positions.lineno or 0, instruction.positions.col_offset or 0


def _end(code: CodeType, offset: int) -> Position:
    _, line, _, column = _instruction_at(code, offset).positions
    return line or 0, column or sys.maxsize
