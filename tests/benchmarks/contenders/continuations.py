import django_rq
from django.core.management import call_command

from tests.benchmarks.app.jobs import Backfill, Steps, Ticks
from tests.benchmarks.app.models import touch


def serve(work):
    if work and work.get("jobs"):
        queue = django_rq.get_queue()
        Steps.enqueue()
        queue.enqueue(touch, 1)
        for _ in range(work["jobs"]):
            Steps.enqueue()
        queue.enqueue(touch, 2)
        return call_command("rqworker", worker_class=work["worker_class"])
    if work and work["count"]:
        Ticks.enqueue(work["count"], atomic=work["each"])
    elif work:
        Backfill.enqueue(atomic=work["each"], pause=work["pause"])
    call_command("rqworker")
