"""``manage.py continuations``."""

from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandParser

from django_continuations import pruning
from django_continuations.exceptions import ContinuationError
from django_continuations.management import actions, run, show
from django_continuations.management.terminal import Terminal, stop
from django_continuations.models import Status

OUTCOMES = "Exit status: 0 succeeded, 1 failed, 2 bad input, 3 paused, 4 cancelled."


class Command(BaseCommand):
    help = "Start, inspect, control and prune continuable jobs."

    def add_arguments(self, parser: CommandParser) -> None:
        subparsers = parser.add_subparsers(
            title="subcommands", metavar="SUBCOMMAND", required=True, parser_class=SubcommandParser
        )

        def add(name: str, handler: Callable[[Terminal, Namespace], None], text: str) -> Any:
            subparser = subparsers.add_parser(
                name, help=text, description=text, formatter_class=parser.formatter_class
            )
            subparser.set_defaults(handler=handler)
            return subparser

        sub = add("run", run.run, f"Run a job in this process. Ctrl-C pauses it. {OUTCOMES}")
        sub.add_call(once_per="Finish the type's job for this text, if it has one.")

        sub = add("enqueue", run.enqueue, "Store a job for a worker to run.")
        sub.add_call(once_per="Do nothing if the type has a job for this text.")
        sub.add_flag("--json", "Write JSON.")
        sub.add_argument("--queue", help="A queue other than the job type's own.")
        sub.add_argument(
            "--run-after", metavar="WHEN", help="A time (2027-01-31T14:30) or a wait (90, 2:00:00)."
        )

        add("wait", run.wait, f"Wait until a job has ended or is paused. {OUTCOMES}").add_id()

        sub = add("list", show.list_jobs, "List jobs, newest first.")
        sub.add_flag("--json", "Write JSON.")
        sub.add_argument("--type", help="Only jobs of this type.")
        sub.add_argument(
            "--status", action="append", choices=Status.values, help="May be given more than once."
        )
        sub.add_argument("--queue", help="Only jobs on this queue.")
        sub.add_argument("--limit", type=_number(0), default=50, help="50 by default; 0 for all.")

        sub = add("show", show.show, "Show a job with its history.")
        sub.add_id()
        sub.add_flag("--json", "Write JSON.")

        sub = add("resume", actions.resume, "Go on from the saved step and cursor.")
        sub.add_ids()
        sub.add_flag("--now", f"In this process. {OUTCOMES}")

        sub = add("pause", actions.pause, "Stop at the next checkpoint, until resumed.")
        sub.add_ids(nargs="*")
        sub.add_flag("--all", "Every job that is enqueued or running, as on a copy of a database.")

        sub = add("cancel", actions.cancel, "Stop at the next checkpoint, for good.")
        sub.add_ids()
        sub.add_flag("--force", "At once, for a job that hangs.")

        sub = add("restart", actions.restart, "Run again, from the top or from a step.")
        sub.add_ids()
        sub.add_argument("--from-step", metavar="STEP", help="A step that the job has reached.")

        sub = add("throttle", actions.throttle, "Let a job work for only a share of the time.")
        sub.add_id()
        sub.add_argument(
            "fraction", metavar="PERCENT", type=_percent, help="Such as 25%%; 100%% is full speed."
        )

        add("wake", actions.wake, "End a job's timed wait now.").add_ids()

        sub = add("send", actions.send, "Send an event to a job that waits for it, or will.")
        sub.add_id()
        sub.add_argument("name", metavar="NAME", help="The name given to wait_for_event().")
        sub.add_argument("value", metavar="JSON", nargs="?", help="Its value: null by default.")

        add("recover", actions.recover, "Recover dead jobs, and send lost messages again.")

        sub = add("prune", actions.prune, "Delete old jobs that succeeded or were cancelled.")
        sub.add_argument(
            "--days",
            type=_number(0, 36_500),
            default=pruning.DEFAULT_AGE.days,
            help="How long ago a job must have finished: %(default)s by default.",
        )
        sub.add_argument("--type", help="Only jobs of this type.")
        sub.add_flag("--include-failed", "Also jobs that could still be resumed.")
        sub.add_flag("--include-once-per", "Also once_per jobs, whose text can then be reused.")
        sub.add_flag(
            "--include-stray-files", "Also files with no job. Not if another database shares them."
        )
        sub.add_argument(
            "--batch-size",
            type=_number(1, 10_000),
            default=pruning.BATCH_SIZE,
            help="Jobs in each transaction: %(default)s by default.",
        )
        sub.add_flag("--dry-run", "Only count.")

    def handle(self, *args: Any, **options: Any) -> None:
        out = Terminal(self.stdout, self.stderr, options["verbosity"])
        try:
            with out.showing_warnings():
                options["handler"](out, Namespace(**options))
        except (ContinuationError, ImproperlyConfigured) as error:
            raise stop(error) from error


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

    def add_flag(self, name: str, help: str) -> None:
        self.add_argument(name, action="store_true", help=help)

    def add_id(self) -> None:
        self.add_argument("id", metavar="ID", type=_number(0))

    def add_ids(self, nargs: str = "+") -> None:
        self.add_argument("ids", metavar="ID", type=_number(0), nargs=nargs, default=[])

    def add_call(self, once_per: str) -> None:
        """Add what it takes to start a job, with that help for ``--once-per``."""
        self.add_argument("type", metavar="TYPE", help="Such as shop.ProcessImport.")
        self.add_argument(
            "values",
            metavar="name=value",
            nargs="*",
            default=[],
            help="The arguments of perform(). Give a file as its path, and a list as JSON.",
        )
        self.add_flag("--dry-run", "Change nothing, and report what a real run would change.")
        self.add_argument("--once-per", metavar="TEXT", help=once_per)


def _number(least: int, most: int = 2**62) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most:,}")
        return int(text)

    return parse


def _percent(text: str) -> float:
    # A bare number could be a fraction or a percentage.
    with suppress(ValueError):
        if text.endswith("%") and 0 < float(text[:-1]) <= 100:
            return float(text[:-1]) / 100
    raise ArgumentTypeError(f"{text!r} is not a percentage above 0% and up to 100%, such as 25%")
