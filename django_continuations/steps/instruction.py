"""The bytecode instruction from which a job's code called in."""

import sys
from dis import opname
from types import CodeType
from typing import NamedTuple


class Instruction(NamedTuple):
    code: CodeType
    offset: int

    @property
    def takes_one_item(self) -> bool:
        """Tell whether this is the turn of a ``for`` or a ``yield from``."""
        return opname[self.code.co_code[self.offset]] in ("FOR_ITER", "SEND")


def callers_instruction() -> Instruction:
    """Return the instruction that called the function which asks."""
    frame = sys._getframe(2)
    return Instruction(frame.f_code, frame.f_lasti)
