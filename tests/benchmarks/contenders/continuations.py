from django.core.management import call_command

from tests.benchmarks.app.item_jobs import FetchBetweenMarks, Stamp
from tests.benchmarks.app.jobs import Backfill, Ticks


def serve(work):
    match work and work["kind"]:
        case "touch":
            Backfill.enqueue(atomic=work["each"], pause=work["pause"])
        case "tick":
            Ticks.enqueue(work["count"], atomic=work["each"])
        case "stamp":
            Stamp.enqueue()
        case "fetch":
            FetchBetweenMarks.enqueue(work["count"], work["pause"], work["width"], True)
    call_command("rqworker")
