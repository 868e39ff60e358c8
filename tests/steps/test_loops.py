"""`iterate`, `batches` and `querysets` as a job uses them."""

from collections import deque
from contextlib import suppress
from itertools import chain

import pytest
from django.db.models import F

from django_continuations import Csv, InvalidSourceError
from django_continuations.testing import crash_during_step, interrupt_during_step
from django_continuations.testing.faults import Moment, crash, observing
from tests.steps.jobs import Flaky, failure, finish, make_rows, outcomes, run_once
from tests.testapp.models import Row


def stop_after(job, items):
    with interrupt_during_step(type(job), "work", after_items=items):
        assert run_once(job).status == "enqueued"


def hit(row, times=1):
    Row.objects.filter(pk=row.pk).update(hits=F("hits") + times)


def hits():
    return list(Row.objects.order_by("value").values_list("hits", flat=True))


def test_the_cursor_of_a_loop_is_its_last_finished_key(one_step):
    rows, seen = make_rows(3), []

    @one_step
    def job(self, step):
        for row in step.iterate(Row.objects.all()):
            seen.append((step.cursor, row.pk))

    stop_after(job, 2)
    assert job.cursor == rows[1].pk
    finish(job)
    assert seen == [(None, rows[0].pk), (rows[0].pk, rows[1].pk), (rows[1].pk, rows[2].pk)]


def test_index_zero_is_a_position(one_step):
    seen = []

    @one_step
    def job(self, step):
        for item in step.iterate(["a", "b"]):
            seen.append(item)

    stop_after(job, 1)
    assert job.cursor == 0
    finish(job)
    assert seen == ["a", "b"]


@pytest.mark.parametrize("items", [3, 6, 9, 10])
@pytest.mark.parametrize("method", ["batches", "querysets"])
def test_a_stop_at_any_batch_boundary_handles_each_row_once(one_step, method, items):
    make_rows(10)
    sizes = []

    @one_step
    def job(self, step):
        for batch in getattr(step, method)(Row.objects.all(), size=3):
            rows = batch if method == "querysets" else Row.objects.filter(pk__in=map(key, batch))
            sizes.append(rows.update(hits=F("hits") + 1))

    def key(row):
        return row.pk

    stop_after(job, items)
    assert (job.progress.done, sum(hits())) == (items, items)
    finish(job)
    assert (hits(), sizes) == ([1] * 10, [3, 3, 3, 1])


@pytest.mark.parametrize("change", ["filtered column", "delete", "insert"])
def test_a_loop_that_changes_its_own_queryset_sees_each_first_row_once(one_step, change):
    make_rows(15)
    seen = []

    @one_step
    def job(self, step):
        for row in step.iterate(Row.objects.filter(hits=0)):
            seen.append(row.value)
            if change == "insert":
                Row.objects.create(value=100)
            elif change == "delete":
                row.delete()
            else:
                Row.objects.filter(pk=row.pk).update(hits=1)

    stop_after(job, 4)
    finish(job)
    assert seen == list(range(15))


def test_a_row_that_moves_in_the_ordering_fails_the_job_even_across_a_crash(one_step):
    make_rows(5)

    @one_step
    def job(self, step):
        for row in step.iterate(Row.objects.order_by("value")):
            with step.atomic():
                row.value += 2
                row.save()

    with observing(lambda runner, point: point.moment == Moment.AFTER_COMMIT and crash(runner)):
        assert outcomes(run_once(job)) == ["lost"]
    assert failure(job).startswith("SourceChangedError")


@pytest.mark.parametrize("method", ["iterate", "batches", "querysets"])
def test_a_stop_does_not_hide_an_earlier_row_that_has_moved(one_step, method):
    first, *_ = make_rows(6)

    @one_step
    def job(self, step):
        size = [] if method == "iterate" else [2]
        for _ in getattr(step, method)(Row.objects.order_by("value"), *size):
            Row.objects.filter(pk=first.pk).update(value=4)
            if method == "iterate" and step.cursor is None:
                continue
            self.pause()

    assert failure(job).startswith(f"SourceChangedError: Row {first.pk} changed its place")


def test_a_plain_loop_around_a_loop_cannot_hand_it_anothers_position(one_step):
    Row.objects.bulk_create(Row(value=value) for value in [0, 0, 1, 1, 2, 2])

    @one_step
    def job(self, step):
        pending = Row.objects.filter(hits=0)
        for value in sorted(set(pending.values_list("value", flat=True))):
            for row in step.iterate(pending.filter(value=value)):
                hit(row)

    stop_after(job, 3)
    assert "make that a step.iterate() too" in failure(job)


def test_a_fix_may_narrow_a_half_walked_queryset(one_step):
    Row.objects.bulk_create(Row(value=value) for value in [1, 0, 1])
    fix = {}

    @one_step
    def job(self, step):
        for row in step.iterate(Row.objects.filter(**fix)):
            hit(row, 1 // row.value)

    assert failure(job).startswith("ZeroDivisionError")
    fix["value"] = 1
    finish(job)
    assert hits() == [0, 1, 1]


@pytest.mark.parametrize("deleted", [[3], [4], [0, 1, 2, 3, 4]])
def test_a_batch_with_an_inner_loop_ends_where_it_did_before(one_step, deleted):
    make_rows(9)

    @one_step
    def job(self, step):
        for rows in step.querysets(Row.objects.all(), size=5):
            for row in step.iterate(rows):
                with step.atomic():
                    hit(row)

    stop_after(job, 3)
    Row.objects.filter(value__in=deleted).delete()
    finish(job)
    assert hits() == [1] * (9 - len(deleted))


@pytest.mark.parametrize(
    "source", [lambda: Row.objects.all(), lambda: list(Row.objects.order_by("pk"))]
)
def test_a_new_batch_size_keeps_the_position_inside_a_batch(one_step, source):
    make_rows(9)

    @one_step
    def job(self, step):
        for batch in step.batches(source(), size=2 if step.resumed else 5):
            for row in step.iterate(batch):
                with step.atomic():
                    hit(row)

    stop_after(job, 3)
    finish(job)
    assert hits() == [1] * 9


def test_an_outer_row_keeps_its_inner_position_when_its_sort_value_changes(one_step):
    Row.objects.bulk_create(Row(value=value) for value in [10, 20])

    @one_step
    def job(self, step):
        for row in step.iterate(Row.objects.order_by("value")):
            for _ in step.iterate(range(3)):
                with step.atomic():
                    hit(row)

    stop_after(job, 2)
    Row.objects.filter(value=10).update(value=11)
    finish(job)
    assert hits() == [3, 3]


def test_a_wait_around_a_loop_drops_what_the_unfinished_item_did_to_the_state(one_step):
    flaky = Flaky(2)

    @one_step
    def job(self, step):
        try:
            for number in step.iterate(range(5)):
                self.state["count"] = self.state.get("count", 0) + 1
                flaky(number)
        except ValueError:
            step.wait(1)

    assert finish(job).state == {"count": 5}


@pytest.mark.parametrize(
    "sources",
    [
        lambda: ([1, 2, 3], [1, 3, 2]),
        lambda: (Row.objects.order_by("value"), Row.objects.order_by("-value")),
        lambda: (Row.objects.all(), range(3)),
        lambda: (range(3), Row.objects.all()),
    ],
)
def test_a_source_that_differs_on_resume_fails_the_job_even_if_caught(one_step, sources):
    make_rows(3)
    first, changed = sources()
    source, seen = [first], []

    @one_step
    def job(self, step):
        with suppress(Exception):
            for item in step.iterate(source[0]):
                seen.append(item)

    stop_after(job, 1)
    source[0] = changed
    assert failure(job).startswith("SourceChangedError")
    source[0] = first
    finish(job)
    assert seen == list(first)


def test_a_job_may_deal_with_a_file_that_is_refused_before_its_first_row(one_step, tmp_path):
    (tmp_path / "a.csv").write_text("other\n1\n")

    @one_step
    def job(self, step):
        try:
            for _ in step.iterate(Csv(tmp_path / "a.csv", columns=["name"])):
                pass
        except InvalidSourceError:
            self.state["refused"] = True

    assert finish(job).state == {"refused": True}


def test_a_csv_file_survives_a_stop_after_each_record(one_step, tmp_path):
    path, seen = tmp_path / "a.csv", []
    path.write_bytes(
        '\ufeffname;note\r\nZoë;"two\r\nlines"\r\n;\r\nb;"a ""b"";c"\r\nc;end'.encode()
    )

    @one_step
    def job(self, step):
        for row in step.iterate(Csv(path)):
            seen.append(tuple(row.values()))

    for done, line in enumerate([2, 5, 6], 1):
        stop_after(job, 1)
        assert (job.cursor, job.progress.done, job.progress.total) == (line, done, 3)
    finish(job)
    assert seen == [("Zoë", "two\r\nlines"), ("b", 'a "b";c'), ("c", "end")]


@pytest.mark.parametrize("items", range(1, 7))
def test_two_loops_in_a_row_keep_their_own_positions(one_step, items):
    make_rows(3)
    seen = []

    @one_step
    def job(self, step):
        for name in "ab":
            for row in step.iterate(Row.objects.all()):
                seen.append(f"{name}{row.value}")

    stop_after(job, items)
    finish(job)
    assert seen == ["a0", "a1", "a2", "b0", "b1", "b2"]


@pytest.mark.parametrize("items", [3, 4], ids=["at the end of the first", "in the second"])
def test_a_loop_that_an_if_leaves_out_on_resume_hands_its_position_to_no_other(one_step, items):
    make_rows(3)
    seen, always = [], []

    @one_step
    def job(self, step):
        fresh = Row.objects.filter(hits=0)
        if always or fresh.exists():
            for row in step.iterate(fresh):
                Row.objects.filter(pk=row.pk).update(hits=1)
        for row in step.iterate(Row.objects.all()):
            seen.append(row.value)

    stop_after(job, items)
    assert "Reach the same loops in the same order" in failure(job)
    always.append(True)
    finish(job)
    assert seen == [0, 1, 2]


def test_a_loop_resumes_after_its_code_was_edited(one_step):
    seen = []

    def old(step):
        for item in step.iterate(range(3)):
            seen.append(item)

    def new(step):
        seen.append("new")
        for item in step.iterate(range(3)):
            seen.append(item)

    versions = iter([old, new])
    job = one_step(lambda self, step: next(versions)(step))
    stop_after(job, 1)
    finish(job)
    assert seen == [0, "new", 1, 2]


def test_break_and_continue_work_across_stops(one_step):
    seen = []

    @one_step
    def job(self, step):
        for item in step.iterate(range(10)):
            if item == 1:
                continue
            if item == 3:
                break
            seen.append(item)
        for item in step.iterate(range(10, 12)):
            seen.append(item)

    stop_after(job, 2)
    stop_after(job, 2)
    finish(job)
    assert seen == [0, 2, 10, 11]


def test_what_a_broken_off_inner_loop_did_last_is_kept_with_the_next_loop(one_step):
    flaky = Flaky()

    @one_step
    def job(self, step):
        for _ in step.iterate([0]):
            for item in step.iterate(range(5)):
                if item == 2:
                    self.state["found"] = item
                    with step.skipping(KeyError):
                        raise KeyError("odd")
                    break
            for _ in step.iterate([0]):
                flaky()

    assert finish(job).state == {"found": 2}
    assert [skip.key for skip in job.skipped()] == [[0, 2]]


def test_an_error_leaves_the_cursor_before_its_item_and_names_the_item(one_step):
    rows, flaky = make_rows(4), Flaky(2)

    @one_step
    def job(self, step):
        for row in step.iterate(Row.objects.all()):
            flaky(row.value)
            Row.objects.filter(pk=row.pk).update(hits=F("hits") + 1)

    error = run_once(job).errors.get()
    assert (error.step, error.cursor, error.item) == ("work", rows[1].pk, rows[2].pk)
    finish(job)
    assert hits() == [1] * 4


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda: None, ["10a", "10b", "20a", "20b", "30a", "30b"]),
        (
            lambda: Row.objects.create(pk=15, value=0),
            ["10a", "10b", "20a", "15a", "15b", "20b", "30a", "30b"],
        ),
        (lambda: Row.objects.filter(pk=20).delete(), ["10a", "10b", "20a", "30a", "30b"]),
    ],
    ids=["unchanged", "parent added", "parent deleted"],
)
def test_only_its_own_parent_uses_a_saved_inner_position(one_step, change, expected):
    Row.objects.bulk_create(Row(pk=pk, value=0) for pk in (10, 20, 30))
    seen = []

    @one_step
    def job(self, step):
        for parent in step.iterate(Row.objects.all()):
            for child in step.iterate(["a", "b"]):
                seen.append(f"{parent.pk}{child}")

    stop_after(job, 4)
    change()
    finish(job)
    assert seen == expected


def test_a_swallowed_interrupt_does_not_finish_a_loop(one_step):
    seen = []

    @one_step
    def job(self, step):
        with suppress(BaseException):
            for item in step.iterate(range(3)):
                seen.append(item)

    stop_after(job, 1)
    finish(job)
    assert seen == [0, 1, 2]


def test_a_checkpoint_inside_an_item_does_that_item_again(one_step):
    seen = []

    @one_step
    def job(self, step):
        for item in step.iterate(range(3)):
            self.state["n"] = self.state.get("n", 0) + 1
            seen.append(item)
            if item == 1 and not step.resumed:
                self.pause()
                step.checkpoint()

    assert run_once(job).status == "paused"
    assert (finish(job).state, seen) == ({"n": 3}, [0, 1, 1, 2])


def test_the_end_of_a_loop_is_fixed_at_its_first_start_even_after_a_crash(one_step):
    make_rows(2)
    seen = []

    @one_step
    def job(self, step):
        for row in step.iterate(Row.objects.all()):
            seen.append(row.value)

    with crash_during_step(type(job), "work", after_items=1):
        run_once(job)
    Row.objects.create(value=99)
    assert outcomes(finish(job)) == ["lost", "succeeded"]
    assert seen == [0, 0, 1]


@pytest.mark.parametrize(
    "read",
    [list, tuple, sorted, set, deque, sum, lambda items: [*items], lambda items: [].extend(items)],
)
@pytest.mark.parametrize("method", ["iterate", "batches"])
def test_reading_ahead_is_refused_before_the_cursor_moves(one_step, read, method):
    job = one_step(lambda self, step: read(getattr(step, method)(range(3))))

    assert "use step.batches()" in failure(job)
    assert job.cursor is None


def delegate(items):
    yield from items


@pytest.mark.parametrize(
    "wrap",
    [
        iter,
        chain,
        delegate,
        lambda items: delegate(chain(items)),
        lambda items: map(int, items),
        lambda items: (item for item in items),
        lambda items: iter(iter(items).__next__, None),
    ],
)
def test_a_wrapper_that_takes_one_item_at_a_time_is_not_reading_ahead(one_step, wrap):
    seen = []

    @one_step
    def job(self, step):
        for item in wrap(step.iterate(range(4))):
            seen.append(item)

    stop_after(job, 2)
    assert (finish(job).status, seen) == ("succeeded", [0, 1, 2, 3])


def hand_then_loop(step):
    step.set(1)
    next(iter(step.iterate([1])))


def loop_then_hand(step):
    for _ in step.iterate([1]):
        step.advance()


def zipped(step):
    for _ in zip(step.iterate([1, 2]), step.iterate([1, 2]), strict=True):
        pass


def side_by_side(step):
    inner = iter(step.iterate([1, 2]))
    for _ in step.iterate([1, 2]):
        for _ in inner:
            break


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (hand_then_loop, "Use one or the other"),
        (loop_then_hand, "Use one or the other"),
        (side_by_side, "side by side"),
        (zipped, "zip the source"),
        (lambda step: step.querysets([1]), "takes a QuerySet"),
        (lambda step: step.batches([1], size=0), "size must be a whole number from 1"),
        (lambda step: step.iterate([1], total=-1), "total must be a whole number from 0"),
        (lambda step: step.iterate({1}), "Pass sorted"),
        (lambda step: step.iterate(Row.objects.order_by("?")), "InvalidSourceError"),
    ],
)
def test_a_loop_that_could_not_resume_is_refused(one_step, misuse, message):
    assert message in failure(one_step(lambda self, step: misuse(step)))
