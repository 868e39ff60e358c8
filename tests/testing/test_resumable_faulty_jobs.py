"""Each job here has one fault, which `assert_resumable` must find and name."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from django_continuations.testing import assert_resumable, runs
from tests.testapp.models import Row, Trace
from tests.testing.counting import at_least_once, hit, hit_exactly_once, hits


@pytest.fixture
def failure(define):
    def failure(perform, observe=hits, **options):
        with pytest.raises(AssertionError) as caught:
            assert_resumable(define(perform), observe=observe, **options)
        return str(caught.value)

    return failure


def only(body, **options):
    return lambda self: self.step(body, name="work", **options)


def test_a_cursor_that_is_one_behind(rows, failure):
    def work(step):
        for index in range(step.cursor, 4):
            with step.atomic(cursor=index):
                hit(rows[index])

    message = failure(only(work, start=0))
    assert "After a stop (interrupted, as by a deploy) in step 'work' at cursor 0," in message
    assert "-[1, 1, 1, 1]\n+[2, 1, 1, 1]" in message


def test_a_cursor_that_is_one_ahead(rows, failure):
    def work(step):
        for row in rows[step.cursor :]:
            step.advance()
            Row.objects.filter(pk=row.pk).update(hits=1)

    assert "+[0, 1, 1, 1]" in failure(only(work, start=0))


def test_a_side_effect_outside_a_step(rows, failure):
    sent = []

    def perform(self):
        sent.append("started")
        self.step(lambda: None, name="first")
        self.step(lambda: None, name="second")

    message = failure(perform, observe=lambda: sent, reset=sent.clear)
    assert "between step 'first' and the next" in message
    assert "Extra (1): 'started'" in message


def test_a_side_effect_behind_the_last_step(rows, failure):
    def perform(self):
        self.step(lambda: None, name="last")
        hit(rows[0])

    assert "After a crash behind step 'last'" in failure(perform)


def test_a_counter_with_no_atomic_block(rows, failure):
    message = failure(at_least_once)
    assert f"After a crash in step 'rows' at cursor {rows[0].pk}, just before it was" in message


def test_a_counter_before_the_atomic_block(rows, failure):
    def work(step):
        for row in step.iterate(Row.objects.all()):
            hit(row)
            with step.atomic():
                pass

    message = failure(only(work))
    assert "just before step.atomic() committed" in message
    assert "+[2, 1, 1, 1]" in message


def test_a_counter_behind_the_atomic_block(rows, failure):
    def work(step):
        for row in step.iterate(Row.objects.all()):
            with step.atomic():
                pass
            hit(row)

    message = failure(only(work))
    assert "just after step.atomic() committed" in message
    assert "+[0, 1, 1, 1]" in message


def mark(batch):
    Row.objects.filter(pk__in=[row.pk for row in batch]).update(hits=1)


def collects_first(step):
    rows = []
    for row in step.iterate(Row.objects.all()):
        rows.append(row)
    mark(rows)


def reads_in_pairs(step):
    pair = []
    for row in step.iterate(Row.objects.all()):
        pair.append(row)
        if len(pair) == 2:
            mark(pair)
            pair = []
    mark(pair)


def flushes_in_finally(step):
    buffer = []
    try:
        for row in step.iterate(Row.objects.all()):
            buffer.append(row)
    finally:
        mark(buffer)


@pytest.mark.parametrize(
    ("work", "fault"),
    [(collects_first, "a stop"), (reads_in_pairs, "a stop"), (flushes_in_finally, "a crash")],
)
def test_reading_ahead_of_an_iterator(rows, failure, work, fault):
    message = failure(only(work))
    assert f"After {fault}" in message
    assert "+[0, 1, 1, 1]" in message


def test_reading_ahead_into_a_thread_pool(db, failure):
    sent = set()

    def work(step):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(sent.add, step.iterate(range(4))))

    message = failure(only(work), observe=lambda: sent, reset=sent.clear)
    assert "Reading ahead of step.iterate()" in message


def test_a_value_kept_on_self(rows, failure):
    def perform(self):
        self.step(lambda: setattr(self, "total", 5), name="add")
        self.step(lambda: self.total, name="report")

    message = failure(perform)
    assert "the job ends as failed" in message
    assert "AttributeError" in message


def test_a_last_step_that_is_not_safe_to_repeat(rows, failure):
    assert "before the step's completion" in failure(only(lambda: hit(rows[0])))


def test_a_write_to_a_second_database_which_the_block_does_not_cover(rows, failure):
    traces = Trace.objects.using("other")

    def work(step):
        for number in step.iterate(range(2)):
            with step.atomic():
                traces.create(number=number)

    message = failure(only(work), observe=lambda: traces.values_list("number", flat=True))
    assert "Extra (1): 0" in message


def test_a_fault_in_one_share(rows, failure):
    def work(step):
        if step.partition == 1:
            hit(rows[0])
        hit_exactly_once(step)

    assert "step 'work' (share 1)" in failure(only(work, partitions=2))


def test_model_instances_are_compared_by_their_fields(rows, failure):
    assert "'hits': 2" in failure(at_least_once, observe=Row.objects.all)


def test_a_queryset_that_is_kept_between_runs_is_read_anew(rows, failure):
    kept = Row.objects.values_list("hits")
    assert "Extra (1): (2,)" in failure(at_least_once, observe=lambda: kept)


def test_a_job_that_waits_for_ever_once_resumed(db, failure):
    def work(step):
        if step.resumed:
            step.wait(1)
        step.set(1)

    assert "at cursor 1, the job doesn't end" in failure(only(work))


def test_a_job_that_loops_for_ever_once_resumed(db, failure):
    def work(step):
        step.advance()
        while step.cursor != 1:
            step.advance()

    assert "at cursor 1, the job doesn't end" in failure(only(work, start=0))


def test_a_job_that_never_ends_at_all(db, failure, monkeypatch):
    def work(step):
        while True:
            step.advance()

    monkeypatch.setattr(runs, "MAX_POINTS", 50)
    assert "straight through, Improvised doesn't end" in failure(only(work, start=0))


def test_a_job_that_fails_with_no_fault_shows_its_share_s_traceback(rows, failure):
    message = failure(only(lambda step: 1 / 0, partitions=2))
    assert message.startswith("Even run straight through, Improvised ends as failed")
    assert "1 / 0" in message


def test_a_job_that_reaches_no_step(db, failure):
    assert "ran no step" in failure(lambda self: None)
