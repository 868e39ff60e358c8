import json
from importlib import import_module

from django.conf import settings
from django.core.management import BaseCommand


class Command(BaseCommand):
    help = "Run a contender's worker, after starting the work that is given as JSON, if any."

    def add_arguments(self, parser):
        parser.add_argument("work", nargs="?", type=json.loads)

    def handle(self, *args, work, **options):
        import_module(f"tests.benchmarks.contenders.{settings.STACK}").serve(work)
