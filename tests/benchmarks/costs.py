"""What a job costs beyond its work, and whether that grows with steps or with the queue."""

import time
from statistics import median

import django_rq
from django.db.models import Max, Min

from django_continuations.broker import messages
from tests.benchmarks import tables
from tests.benchmarks.app.jobs import Steps
from tests.benchmarks.app.models import Row, query
from tests.benchmarks.lab import interleave, timed
from tests.benchmarks.report import SAME, figure, ratio
from tests.support.waiting import wait_until


def overhead(lab):
    """A job that does nothing, beside plain RQ on the same worker."""
    queue, redis = django_rq.get_queue(), lab.redis.client

    def plain_job():
        queue.enqueue(query)

    def insert_and_enqueue():
        Row.objects.create(text="")
        plain_job()

    def round_trip(enqueue):
        # Lets the horse of the job before exit.
        time.sleep(0.05)
        before, began = redis.hget(worker, "successful_job_count"), time.perf_counter()
        enqueue()
        wait_until(lambda: redis.hget(worker, "successful_job_count") != before, interval=0.001)
        return time.perf_counter() - began

    def calls(enqueue):
        return median(timed(enqueue) for _ in range(count))

    rounds = lab.size(30, 7)
    for name, target in (("Worker", 2), ("SimpleWorker", None)):
        tables.forget_jobs(lab)
        lab.workers.start(worker_class=f"django_continuations.workers.{name}")
        (worker,) = redis.smembers("rq:workers")
        plain, ours = interleave(rounds, [plain_job, Steps.enqueue], round_trip).values()
        assert Steps.objects.filter(status="succeeded", steps_done=3).count() == rounds
        yield figure(f"`{name}`: a plain RQ job of one query, from enqueue to finish", plain)
        yield ratio(f"`{name}`: a job of three steps", ours, plain, at_most=target)
        lab.stop_workers()
        lab.redis.flush()

    rounds, count = lab.size(11, 3), lab.size(100, 20)
    plain, ours = interleave(rounds, [insert_and_enqueue, Steps.enqueue], calls).values()
    assert queue.count == 2 * rounds * count
    yield figure("One INSERT and RQ's `enqueue`", plain)
    yield ratio("`enqueue`", ours, plain, at_most=2)


def growth(lab):
    """The time for each step in a long job, and for each job in a long queue."""

    def per_step(count):
        job = tables.finish(Steps.enqueue(count))
        assert job.steps_done == count
        return (job.finished_at - job.latest_execution.started_at).total_seconds() / count

    def per_job(length):
        tables.forget_jobs(lab)
        with messages.muted():
            Steps.enqueue()
        tables.multiply(length - 1, Steps.objects.all())
        sent = Steps.objects.order_by("id").values_list("queue_name", "id", "message_key", "type")
        sent = [messages.Message(*row) for row in sent]
        for first in range(0, length, 1000):
            messages.send(sent[first : first + 1000], at_front=False)
        assert django_rq.get_queue().count == length

        enqueue = median(timed(Steps.enqueue) for _ in range(taken))
        lab.workers.burst("--max-jobs", taken, timeout=300)
        done = Steps.objects.filter(status="succeeded")
        assert done.count() == taken
        span = done.aggregate(span=Max("finished_at") - Min("finished_at"))["span"]
        lab.redis.flush()
        return enqueue, span.total_seconds() / (taken - 1)

    lab.workers.start()
    few, many = lab.size((500, 10_000), (30, 300))
    seconds = interleave(1, [few, many], per_step)
    lab.stop_workers()
    yield figure(f"A step, in a job of {few:,}", seconds[few])
    yield ratio(f"A step, in a job of {many:,}", seconds[many], seconds[few], at_most=SAME)

    few, many, taken = lab.size((100, 100_000, 60), (20, 2000, 10))
    trials = interleave(1, [few, many], per_job)
    for index, what in enumerate(["`enqueue`", "Running a job"]):
        short, long = ([trial[index] for trial in trials[length]] for length in (few, many))
        yield figure(f"{what}, with {few:,} in the queue", short)
        yield ratio(f"{what}, with {many:,} in the queue", long, short, at_most=SAME)
