from django.core.management import call_command

from tests.benchmarks.app.jobs import Backfill, Ticks


def serve(work):
    if work and work["count"]:
        Ticks.enqueue(work["count"], atomic=work["each"])
    elif work:
        Backfill.enqueue(atomic=work["each"], pause=work["pause"])
    call_command("rqworker")
