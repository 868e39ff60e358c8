"""``manage.py continuations``."""

from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandParser

from django_continuations.exceptions import ContinuationError
from django_continuations.management.base import Handler, SubcommandParser, stop
from django_continuations.management.subcommands import SUBCOMMANDS
from django_continuations.management.terminal import Terminal


class Command(BaseCommand):
    help = "Start, inspect, control and prune continuable jobs."

    def add_arguments(self, parser: CommandParser) -> None:
        subparsers = parser.add_subparsers(
            title="subcommands", metavar="SUBCOMMAND", required=True, parser_class=SubcommandParser
        )
        for each in SUBCOMMANDS:
            subparser = subparsers.add_parser(
                each.name,
                help=each.help,
                description=each.help,
                formatter_class=parser.formatter_class,
            )
            subparser.set_defaults(handler=each.handler)
            for name, options in each.arguments:
                subparser.add_argument(name, **options)

    def handle(self, *args: Any, handler: Handler, **options: Any) -> None:
        out = Terminal(self.stdout, self.stderr, options["verbosity"])
        try:
            with out.showing_warnings():
                handler(out, **options)
        except (ContinuationError, ImproperlyConfigured) as error:
            raise stop(error) from error
