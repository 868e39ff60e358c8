"""What argparse lacks for subcommands: hints, and options in any place."""

from argparse import SUPPRESS, Action, ArgumentError, ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from copy import copy
from typing import Any

from django.core.management.base import CommandParser

from django_continuations.exceptions import suggestion


def check_choice(action: Action, value: Any) -> None:
    if action.choices is not None and value not in action.choices:
        hint = suggestion(str(value), map(str, action.choices))
        raise ArgumentError(action, f"there is no {value!r}. {hint}")


def whole_number(least: int, most: int = 2**62) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most:,}")
        return int(text)

    return parse


class SubcommandParser(CommandParser):
    _check_value = staticmethod(check_choice)

    def inherit_options(self, parent: ArgumentParser) -> None:
        """Take Django's own options, such as --settings, after the subcommand as well."""
        for action in parent._actions:
            if action.option_strings and action.dest not in ("help", "version"):
                inherited = copy(action)
                inherited.default = inherited.help = SUPPRESS
                self._add_action(inherited)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        namespace, rest = super().parse_known_args(args, namespace)
        # argparse stops collecting name=value words at the first option among them.
        if hasattr(namespace, "values"):
            namespace.values = [*namespace.values, *(w for w in rest if not w.startswith("-"))]
            rest = [word for word in rest if word.startswith("-")]
        for word in rest:
            if word.startswith("--"):
                option = word.partition("=")[0]
                own = [n for a in self._actions if a.help != SUPPRESS for n in a.option_strings]
                self.error(f"there is no option {option!r}. {suggestion(option, own)}")
        return namespace, rest
