import pytest

from tests.testapp.models import Row


@pytest.mark.django_db(databases=["default", "other"])
def test_the_two_aliases_are_separate_databases():
    Row.objects.using("other").create(value=1)

    assert (Row.objects.count(), Row.objects.using("other").count()) == (0, 1)


def test_redis_restarts_empty_on_the_same_port(redis):
    redis.client.set("key", "value")

    redis.restart()

    assert redis.client.keys() == []
