"""What can be seen of a job type in its source, without running it."""

import ast
import inspect
from textwrap import dedent
from typing import Any

from django_continuations.job import ContinuableJob


class Source:
    def __init__(self, job_type: type) -> None:
        # The project's own classes, in the order in which they are searched.
        self.classes = [cls for cls in job_type.__mro__ if not _is_framework(cls)]
        self.members: dict[str, Any] = {}
        self.is_complete = True
        self.strings: set[str] = set()
        self.attributes: set[str] = set()
        self.assigned: set[str] = set()
        self.step_methods: set[str] = set()
        self.item_methods: set[str] = set()
        self.hands_out_self = False
        for cls in reversed(self.classes):
            self.members.update(vars(cls))
            for node in self._nodes(cls):
                self._note(node)

    def _nodes(self, cls: type) -> list[ast.AST]:
        # By function, since finding a class's source parses its whole module each time.
        nodes: list[ast.AST] = []
        for member in vars(cls).values():
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if inspect.isfunction(function):
                try:
                    nodes += ast.walk(ast.parse(dedent(inspect.getsource(function))))
                except OSError, SyntaxError:
                    self.is_complete = False
        return nodes

    def _note(self, node: ast.AST) -> None:
        match node:
            case ast.Constant(str(text)):
                self.strings.add(text)
            case ast.Attribute(attr=name, ctx=ast.Store()):
                self.assigned.add(name)
            case ast.Attribute(attr=name):
                self.attributes.add(name)
            case ast.Call(
                ast.Attribute(ast.Name("self"), "step"),
                [ast.Constant(str(name)) | ast.Attribute(ast.Name("self"), name), *_],
                options,
            ):
                self.step_methods.add(name)
                # None stands for **options, which may hold each.
                if any(option.arg in ("each", None) for option in options):
                    self.item_methods.add(name)
            case ast.Call(args=args, keywords=keywords):
                for given in (*args, *(keyword.value for keyword in keywords)):
                    self.hands_out_self |= isinstance(given, ast.Name) and given.id == "self"

    def mentions(self, name: str) -> bool:
        return name in self.attributes or name in self.strings


def _is_framework(cls: type) -> bool:
    return cls in ContinuableJob.__mro__ or cls.__module__.startswith(
        ("django.db.", "django_continuations.models")
    )
