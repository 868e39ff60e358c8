"""One process of a fleet sweeps, and another steps in when it stops."""

import time

import pytest

from django_continuations.broker.election import Election
from tests.workers.watching import wait_until

pytestmark = pytest.mark.databases("sqlite")

INTERVAL = 0.02


@pytest.fixture
def leader(redis):
    election = Election(redis.client, "sweep", INTERVAL)
    assert election.wait()
    return election


def test_the_later_of_two_leaders_gives_way_and_steps_in_when_the_first_falls_silent(redis, leader):
    follower = Election(redis.client, "sweep", INTERVAL)

    wait_until(lambda: leader.wait() and not follower.wait(), interval=0)

    wait_until(follower.wait, interval=0)
    assert leader.wait()


def test_a_leader_that_stands_back_leaves_the_others_time_to_step_in(leader):
    back_at = time.monotonic() + 10 * INTERVAL

    leader.stand_back(10 * INTERVAL)

    wait_until(leader.wait, interval=0)
    assert time.monotonic() >= back_at
