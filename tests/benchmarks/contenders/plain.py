from tests.benchmarks.app.models import Row, touch


def backfill(pause=0.0):
    for row in Row.objects.order_by("pk").iterator():
        touch(row.pk, pause)


def serve(work):
    backfill(work["pause"])
