"""``manage.py continuations``: its subcommands and their options."""

from collections.abc import Callable
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandParser

from django_continuations import pruning
from django_continuations.exceptions import ContinuationError
from django_continuations.management import reading, showing, starting, steering, upkeep
from django_continuations.management.parsing import SubcommandParser, check_choice, whole_number
from django_continuations.management.terminal import Terminal
from django_continuations.models import Status

OUTCOMES = "Exit status: 0 succeeded, 1 failed, 2 bad input, 3 paused, 4 cancelled."


class Command(BaseCommand):
    help = "Start, watch, steer and tidy up continuable jobs."

    def add_arguments(self, parser: CommandParser) -> None:
        parser._check_value = check_choice  # type: ignore[method-assign]
        subcommands = parser.add_subparsers(
            title="subcommands", metavar="SUBCOMMAND", required=True, parser_class=SubcommandParser
        )

        def add(name: str, handler: Callable[..., None], help: str, epilog: str = "") -> Any:
            subparser = subcommands.add_parser(
                name, help=help, description=help, epilog=epilog, allow_abbrev=False
            )
            subparser.inherit_options(parser)
            subparser.set_defaults(handler=handler)
            return subparser

        run = add("run", starting.run, "Run a job in this process. Ctrl-C pauses it.", OUTCOMES)
        enqueue = add("enqueue", starting.enqueue, "Store a job for a worker to run.")
        list_jobs = add("list", showing.list_jobs, "List jobs, newest first.")
        show = add("show", showing.show, "Show a job with its history.")
        resume = add("resume", steering.resume, "Go on from the saved step and cursor.")
        pause = add("pause", steering.pause, "Stop at the next checkpoint, until resumed.")
        cancel = add("cancel", steering.cancel, "Stop at the next checkpoint, for good.")
        restart = add("restart", steering.restart, "Run again, from the top or from a step.")
        add("recover", upkeep.recover, "Recover dead jobs, and send lost messages again.")
        prune = add("prune", upkeep.prune, "Delete old jobs that succeeded or were cancelled.")

        for each in (run, enqueue):
            each.add_argument("type", metavar="TYPE", help="Such as shop.ProcessImport.")
            each.add_argument(
                "values",
                metavar="name=value",
                nargs="*",
                default=[],
                help="The arguments of perform(). Give a file as its path, and a list as JSON.",
            )
        show.add_argument("id", metavar="ID", type=whole_number(0))
        for each in (resume, pause, cancel, restart):
            each.add_argument("ids", metavar="ID", nargs="+", type=whole_number(0))
        for each in (enqueue, list_jobs, show):
            each.add_argument("--json", action="store_true", help="Write JSON.")
        for each in (list_jobs, prune):
            each.add_argument("--type", help="Only jobs of this type.")

        enqueue.add_argument("--queue", help="A queue other than the job type's own.")
        enqueue.add_argument(
            "--run-after", metavar="WHEN", help="A time (2027-01-31T14:30) or a wait (90, 2:00:00)."
        )
        enqueue.add_argument(
            "--once-per", metavar="TEXT", help="Do nothing if the type has a job for this text."
        )

        list_jobs.add_argument(
            "--status", action="append", choices=Status.values, help="May be given more than once."
        )
        list_jobs.add_argument("--queue", help="Only jobs on this queue.")
        list_jobs.add_argument(
            "--limit", type=whole_number(0), default=50, help="50 by default; 0 for all."
        )

        resume.add_argument("--now", action="store_true", help=f"In this process. {OUTCOMES}")
        cancel.add_argument("--force", action="store_true", help="At once, for a job that hangs.")
        restart.add_argument("--from-step", metavar="STEP", help="A step that the job has reached.")

        prune.add_argument(
            "--days",
            type=whole_number(0, 36_500),
            default=pruning.DEFAULT_AGE.days,
            help="How long ago a job must have finished: %(default)s by default.",
        )
        prune.add_argument(
            "--include-failed", action="store_true", help="Also jobs that could still be resumed."
        )
        prune.add_argument(
            "--include-once-per",
            action="store_true",
            help="Also jobs started with once_per, whose text can then start a new job.",
        )
        prune.add_argument(
            "--include-stray-files",
            action="store_true",
            help="Also file arguments with no job, unless another database shares the storage.",
        )
        prune.add_argument(
            "--batch-size",
            type=whole_number(1, 10_000),
            default=pruning.BATCH_SIZE,
            help="Jobs in each transaction: %(default)s by default.",
        )
        prune.add_argument("--dry-run", action="store_true", help="Only count.")

    def handle(self, *args: Any, handler: Callable[..., None], **options: Any) -> None:
        out = Terminal(self.stdout, self.stderr, options["verbosity"])
        try:
            with out.showing_warnings():
                handler(out, **options)
        except (ContinuationError, ImproperlyConfigured) as error:
            raise reading.stop(error) from error
