from tests.benchmarks.app.models import Row, tick, touch


def backfill(pause=0.0):
    for row in Row.objects.order_by("pk").iterator():
        touch(row.pk, pause)


def serve(work):
    if count := work["count"]:
        for number in range(count):
            tick(number, count)
    else:
        backfill(work["pause"])
