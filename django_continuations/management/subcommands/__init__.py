"""The subcommands. To add one, decorate a function in one of these modules with ``subcommand``."""

from django_continuations.management.base import Subcommand
from django_continuations.management.subcommands import actions, maintenance, run, show

SUBCOMMANDS = [
    member
    for module in (run, show, actions, maintenance)
    for member in vars(module).values()
    if isinstance(member, Subcommand)
]
