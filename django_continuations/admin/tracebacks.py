"""Tells a project's own frames from those of libraries in a stored traceback."""

import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath

_FRAME = re.compile(r'[ |]+File "(?P<path>[^"]*)", line (?P<line>\d+), in .*')
_LIBRARY = re.compile(r"/(site-packages|dist-packages|django_continuations|lib/python[\d.]+)/|^<")


@dataclass
class Passage:
    # "own" or "library" for a frame, and "text" for the lines between frames.
    kind: str
    lines: list[str] = field(default_factory=list)
    place: str = ""

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


class Traceback:
    def __init__(self, text: str) -> None:
        passages = [Passage("text")]
        for line in text.splitlines():
            if frame := _FRAME.fullmatch(line):
                kind = "library" if _LIBRARY.search(frame["path"]) else "own"
                file = "/".join(PurePosixPath(frame["path"]).parts[-2:])
                passages.append(Passage(kind, [], f"{file}:{frame['line']}"))
            elif passages[-1].kind != "text" and not line.replace("|", " ").startswith("    "):
                passages.append(Passage("text"))
            passages[-1].lines.append(line)
        self.passages = [passage for passage in passages if passage.lines]
        # The innermost frame of the project's own code.
        self.own_frame = next((each for each in reversed(passages) if each.kind == "own"), None)
