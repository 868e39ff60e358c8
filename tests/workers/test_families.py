"""Events and children under real workers."""

from tests.testapp.jobs.family import FamilyHead, FamilyMember
from tests.workers.watching import traces, wait_for, wait_until

COUNT = 4


def test_no_event_or_child_is_lost_with_redis(workers, redis):
    job = FamilyHead.enqueue(COUNT)
    workers.start()
    workers.start()
    wait_until(FamilyMember.objects.exists)
    redis.flush()
    wait_for(job, "enqueued", waiting_for="children")
    redis.stop()

    for child in job.children("start"):
        child.send_event("answer", child.arguments["number"])

    redis.start()
    workers.start()
    wait_for(job, "succeeded")
    assert sorted(traces("heard")) == list(range(COUNT))
