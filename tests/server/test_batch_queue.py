"""When a lane starts a batch, with no clock and no model."""

import pytest

from tfdialog.server import Batching
from tfdialog.server.batch_queue import Job, Lane


def arrive(lane, count, rows=1):
    """Adds requests one by one, and returns the batches that they set off."""
    batches = []
    for _ in range(count):
        lane.waiting.append(Job({}, rows, None))
        batches += lane.start()
    return batches


def sizes(batches):
    return [len(batch.jobs) for batch in batches]


def end(lane, *batches, seconds=0.004):
    for batch in batches:
        batch.seconds = seconds
        lane.end(batch)


@pytest.fixture
def crowded():
    """A lane with 32 clients, all of whose requests are running."""
    lane = Lane(Batching())
    assert not arrive(lane, 32) and lane.patience == 0
    return lane, lane.start(overdue=True)


def test_halves_that_end_together_come_back_as_halves(crowded):
    lane, halves = crowded
    for _ in range(3):
        assert sizes(halves) == [16, 16]
        end(lane, *halves)
        assert not lane.start() and not arrive(lane, 15)
        halves = arrive(lane, 17)


def test_a_third_batch_waits_for_one_to_end_and_takes_its_share(crowded):
    lane, (first, _) = crowded
    assert not arrive(lane, 40) and lane.patience is None
    end(lane, first)
    assert sizes(lane.start()) == [36]


def test_a_crowd_that_has_left_is_waited_for_once(crowded):
    lane, halves = crowded
    end(lane, *halves)
    assert not arrive(lane, 1)
    end(lane, *lane.start(overdue=True))
    assert sizes(arrive(lane, 1)) == [1]


@pytest.mark.parametrize(("seconds", "patience"), [(0.004, 0.008), (3.0, 0.02)])
def test_the_wait_is_twice_the_last_batch_within_the_batch_timeout(crowded, seconds, patience):
    lane, halves = crowded
    end(lane, *halves, seconds=seconds)
    arrive(lane, 1)
    assert lane.patience == patience


def test_full_batches_do_not_wait_for_each_other():
    lane = Lane(Batching(max_batch_size=8))
    assert sizes(arrive(lane, 5, rows=5) + lane.start(overdue=True)) == [1] * 5
