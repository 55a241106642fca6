"""When a batch queue starts a batch, with no clock and no model."""

import pytest

from tfdialog.server import Batching
from tfdialog.server.batcher import BatchQueue, Task
from tfdialog.work import CALL_WORK


def arrive(queue, count, rows=1, work=0.0):
    """Adds requests one by one, and returns the batches that they set off."""
    batches = []
    for _ in range(count):
        queue.waiting.append(Task({}, rows, None, work))
        batches += queue.start()
    return batches


def sizes(batches):
    return [len(batch) for batch in batches]


def end(queue, *batches, seconds=0.004):
    for batch in batches:
        queue.end(batch, seconds)


@pytest.fixture
def crowded():
    """A queue with 32 clients, all of whose requests are running."""
    queue = BatchQueue(Batching())
    assert not arrive(queue, 32) and queue.timeout == 0
    return queue, queue.start(timed_out=True)


def test_halves_that_end_together_come_back_as_halves(crowded):
    queue, halves = crowded
    for _ in range(3):
        assert sizes(halves) == [16, 16]
        end(queue, *halves)
        assert not queue.start() and not arrive(queue, 15)
        halves = arrive(queue, 17)


def test_a_third_batch_waits_for_one_to_end_and_takes_its_share(crowded):
    queue, (first, _) = crowded
    assert not arrive(queue, 40) and queue.timeout is None
    end(queue, first)
    assert sizes(queue.start()) == [36]


def test_a_crowd_that_has_left_is_waited_for_once(crowded):
    queue, halves = crowded
    end(queue, *halves)
    assert not arrive(queue, 1)
    end(queue, *queue.start(timed_out=True))
    assert sizes(arrive(queue, 1)) == [1]


@pytest.mark.parametrize(("seconds", "timeout"), [(0.004, 0.008), (3.0, 0.02)])
def test_the_wait_is_twice_the_last_batch_within_the_batch_timeout(crowded, seconds, timeout):
    queue, halves = crowded
    end(queue, *halves, seconds=seconds)
    arrive(queue, 1)
    assert queue.timeout == timeout


def test_a_batch_is_full_when_it_holds_the_work_of_one_call():
    queue = BatchQueue(Batching())
    assert sizes(arrive(queue, 7, work=CALL_WORK / 3.5) + queue.start(timed_out=True)) == [3, 3, 1]


def test_full_batches_do_not_wait_for_each_other():
    queue = BatchQueue(Batching(max_batch_size=8))
    assert sizes(arrive(queue, 5, rows=5) + queue.start(timed_out=True)) == [1] * 5
