"""`assert_resumable` sees what a worker would: real commits, and crashes long after a save."""

from contextlib import nullcontext, suppress

import pytest
from django.contrib.auth.models import Group, User
from django.db import IntegrityError, connection, transaction

from django_continuations.testing import assert_resumable
from tests.testapp.models import Row

Member = User.groups.through
MISSING = 999


def members():
    return sorted(Member.objects.values_list("user_id", flat=True))


def raw_insert(pk):
    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM auth_user_groups WHERE user_id = %s", [pk])
        cursor.execute("INSERT INTO auth_user_groups (user_id, group_id) VALUES (%s, 1)", [pk])


def create(pk):
    Member.objects.filter(user_id=pk).delete()
    Member.objects.create(user_id=pk, group_id=1)


def add(pk):
    Group.objects.get().user_set.add(pk)


@pytest.fixture
def users(transactional_db):
    Group.objects.create(pk=1, name="staff")
    User.objects.bulk_create(User(pk=pk, username=str(pk)) for pk in (1, 2))


@pytest.mark.parametrize(
    ("enrol", "block"),
    [
        (create, lambda step: step.atomic()),
        (create, lambda step: transaction.atomic()),
        (create, lambda step: nullcontext()),
        (add, lambda step: nullcontext()),
        (raw_insert, lambda step: nullcontext()),
    ],
    ids=["step.atomic", "transaction.atomic", "create", "add", "raw"],
)
def test_a_bad_foreign_key_is_refused_where_a_real_run_refuses_it(users, define, enrol, block):
    def work(step):
        for pk in step.iterate([1, MISSING, 2]):
            with suppress(IntegrityError), block(step):
                enrol(pk)

    job_type = define(lambda self: self.step(work))
    assert assert_resumable(job_type, observe=members, sample=4) == [1, 2]
    assert (job_type.run_now().succeeded, members()) == (True, [1, 2])


def test_an_item_step_skips_a_bad_foreign_key_or_fails_on_it(users, define):
    def enrolling(**options):
        return define(lambda self: self.step(create, each=[1, MISSING, 2], atomic=True, **options))

    assert assert_resumable(enrolling(skip=IntegrityError), observe=members) == [1, 2]
    with pytest.raises(AssertionError, match=r"(?s)Even run straight through.*IntegrityError"):
        assert_resumable(enrolling(), observe=members)


@pytest.mark.databases("sqlite", "postgresql")
def test_a_key_may_be_bad_until_its_transaction_ends(users, define):
    def work(step):
        with step.atomic(cursor=1):
            if not step.cursor:
                create(MISSING)
                User.objects.create(pk=MISSING, username="late")

    assert assert_resumable(define(lambda self: self.step(work)), observe=members) == [MISSING]


def in_a_loop(job, send):
    @job.step
    def work(step):
        for row in step.iterate(Row.objects.all()):
            send(row)


def before_an_atomic_loop(job, send):
    @job.step
    def work(step):
        for row in step.iterate(Row.objects.all()):
            send(row)
        for _ in step.iterate(range(2)):
            with step.atomic():
                pass


def by_hand(job, send):
    @job.step(start=0)
    def work(step):
        for row in Row.objects.order_by("pk")[step.cursor :]:
            send(row)
            step.advance()


def item_step(**options):
    return lambda job, send: job.step(send, each=Row.objects.all(), **options)


@pytest.mark.django_db
@pytest.mark.parametrize(
    "walk",
    [
        in_a_loop,
        before_an_atomic_loop,
        by_hand,
        item_step(),
        item_step(parallel=2),
        item_step(atomic=True),
        item_step(save=["hits"]),
    ],
)
def test_a_job_that_survives_one_repeated_item_but_not_several_is_found(define, walk):
    Row.objects.bulk_create(Row(value=value) for value in range(3))
    sent = []

    def send_unless_it_was_the_last(row):
        if sent[-1:] != [row.value]:
            sent.append(row.value)

    job_type = define(lambda self: walk(self, send_unless_it_was_the_last))
    with pytest.raises(AssertionError, match="After a crash that repeats several items"):
        assert_resumable(job_type, observe=lambda: sent, reset=sent.clear)
