"""How a subcommand is declared, parsed and ended."""

from argparse import ArgumentTypeError
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from django_continuations.management import terminal

# Called with the Terminal, and with every option by name.
Handler = Callable[..., None]
Argument = tuple[str, dict[str, Any]]


class Exit(IntEnum):
    FAILED = 1
    USAGE = 2
    PAUSED = 3
    CANCELLED = 4
    # As a shell reports Ctrl-C.
    INTERRUPTED = 130


def stop(message: object, status: Exit = Exit.FAILED) -> CommandError:
    return CommandError(terminal.lines(str(message)), returncode=status.value)


@dataclass(frozen=True)
class Subcommand:
    name: str
    handler: Handler
    arguments: Sequence[Argument]
    help: str


def subcommand(name: str, help: str, *arguments: Argument) -> Callable[[Handler], Subcommand]:
    return lambda handler: Subcommand(name, handler, arguments, help)


def argument(name: str, help: str | None = None, **options: Any) -> Argument:
    """Declare an argument, with the options of ``ArgumentParser.add_argument()``."""
    return name, {"help": help, **options}


def flag(name: str, help: str) -> Argument:
    return argument(name, help, action="store_true")


def whole_number(least: int, most: int = 2**62) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most:,}")
        return int(text)

    return parse


ID = argument("id", metavar="ID", type=whole_number(0))
IDS = argument("ids", metavar="ID", type=whole_number(0), nargs="+")
JSON = flag("--json", "Write JSON.")


class SubcommandParser(CommandParser):
    """Takes Django's own options as well, and any option among ``name=value`` words."""

    def __init__(self, **kwargs: Any) -> None:
        django_options = BaseCommand().create_parser("", "", add_help=False)
        self._django_defaults = vars(django_options.parse_args([]))
        super().__init__(parents=[django_options], allow_abbrev=False, **kwargs)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        namespace, rest = super().parse_known_args(args, namespace)
        # A default here would replace what was given before the subcommand.
        for name, default in self._django_defaults.items():
            if getattr(namespace, name) == default:
                delattr(namespace, name)
        # argparse stops collecting words at the first option among them.
        if hasattr(namespace, "values"):
            namespace.values = [*namespace.values, *(w for w in rest if not w.startswith("-"))]
            rest = [word for word in rest if word.startswith("-")]
        return namespace, rest
