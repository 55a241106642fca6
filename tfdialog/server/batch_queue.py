"""Decides when waiting requests are run as a batch, and how many go into it."""

import asyncio
import collections
import dataclasses
import math

from tfdialog.server.config import Batching
from tfdialog.server.servable import Tensors

_CONCURRENT_BATCHES = 2
_MIN_REQUESTS_TO_DIVIDE = 8  # Up to this many requests, one model call is quicker than two.


@dataclasses.dataclass(slots=True)
class Task:
    """The rows of one request, and the future that gets their outputs."""

    inputs: Tensors
    rows: int
    result: asyncio.Future[Tensors]


@dataclasses.dataclass(eq=False, slots=True)
class Batch:
    tasks: list[Task]
    seconds: float = 0.0


class BatchQueue:
    """The waiting requests for one signature, whose rows have one shape and can be stacked.

    Under load, each batch takes half of the clients. The model then computes one half while the event loop
    writes the other half's answers and reads their next requests.

    The number of clients is not known, since a client that is between two requests cannot be seen. The queue
    estimates it as the most requests that were in flight at once, and waits for half that many. If they do
    not arrive within `timeout`, it runs those that have, and estimates anew.
    """

    def __init__(self, settings: Batching) -> None:
        self.waiting: collections.deque[Task] = collections.deque()
        self._running: set[Batch] = set()
        self._settings = settings
        self._target_requests = settings.max_batch_size
        self._last_batch_seconds = 0.0  # So the first request to an idle queue does not wait.

    @property
    def idle(self) -> bool:
        return not self.waiting and not self._running

    @property
    def timeout(self) -> float | None:
        """Seconds to wait for more requests, or None if a running batch must end first."""
        if self.idle or (self.waiting and len(self._running) < _CONCURRENT_BATCHES):
            longest = self._settings.batch_timeout_micros / 1e6
            return min(longest, _CONCURRENT_BATCHES * self._last_batch_seconds)
        return None

    def start(self, timed_out: bool = False) -> list[Batch]:
        """The batches to run now. `timed_out` says that `timeout` seconds have passed."""
        in_flight = len(self.waiting) + sum(len(batch.tasks) for batch in self._running)
        half = max(math.ceil(in_flight / _CONCURRENT_BATCHES), 1)
        target = half if timed_out else max(half, self._target_requests)
        self._target_requests = min(target, self._settings.max_batch_size)
        enough = 1 if timed_out else self._target_requests
        batches = []
        while len(self._running) < _CONCURRENT_BATCHES and len(self.waiting) >= enough:
            batch, is_full = self._take(max(half, self._target_requests, _MIN_REQUESTS_TO_DIVIDE))
            batches.append(batch)
            if not is_full:  # A full batch cannot grow by waiting, so any number of those may run at once.
                self._running.add(batch)
        return batches

    def end(self, batch: Batch) -> None:
        self._running.discard(batch)
        self._last_batch_seconds = batch.seconds

    def _take(self, count: int) -> tuple[Batch, bool]:
        """Up to `count` requests, and whether the batch had no room for the rows of the next."""
        batch, room = Batch([]), self._settings.max_execution_rows
        while self.waiting and len(batch.tasks) < count:
            if (room := room - self.waiting[0].rows) < 0:
                return batch, True
            batch.tasks.append(self.waiting.popleft())
        return batch, False
