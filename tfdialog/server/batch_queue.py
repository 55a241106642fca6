"""When the requests that wait for one model make a batch, and how many go into it."""

import asyncio
import collections
import dataclasses
import math

from tfdialog.server.config import Batching
from tfdialog.server.servable import Tensors

_SIDE_BY_SIDE = 2
_NEVER_SPLIT = 8  # so few requests are not worth a second call


@dataclasses.dataclass(slots=True)
class Job:
    inputs: Tensors
    rows: int
    answer: asyncio.Future[Tensors]


@dataclasses.dataclass(eq=False, slots=True)
class Batch:
    jobs: list[Job]
    seconds: float = 0.0


class Lane:
    """The requests whose rows can be stacked: one signature, one shape of row.

    Under load, a batch takes half of the clients, so that one half is computed while the other's answers are
    written and its next requests read. Clients that are between two requests cannot be counted. So a lane
    expects half of the most that it has seen at once, until it has waited for them in vain.
    """

    def __init__(self, settings: Batching) -> None:
        self.waiting: collections.deque[Job] = collections.deque()
        self._running: set[Batch] = set()
        self._settings = settings
        self._expected, self._last_seconds = settings.max_batch_size, 0.0

    @property
    def idle(self) -> bool:
        return not self.waiting and not self._running

    @property
    def patience(self) -> float | None:
        """Seconds to wait for more requests, or None if a running batch must end first."""
        if self.idle or (self.waiting and len(self._running) < _SIDE_BY_SIDE):
            return min(self._settings.batch_timeout_micros / 1e6, _SIDE_BY_SIDE * self._last_seconds)
        return None

    def start(self, overdue: bool = False) -> list[Batch]:
        """The batches to run now. `overdue` says that the lane's patience has run out."""
        under_way = len(self.waiting) + sum(len(batch.jobs) for batch in self._running)
        share = max(math.ceil(under_way / _SIDE_BY_SIDE), 1)
        expected = share if overdue else max(share, self._expected)
        self._expected = min(expected, self._settings.max_batch_size)
        batches = []
        while len(self._running) < _SIDE_BY_SIDE and len(self.waiting) >= (1 if overdue else self._expected):
            batch, full = self._take(max(share, self._expected, _NEVER_SPLIT))
            batches.append(batch)
            if not full:  # the next need not wait for a full one
                self._running.add(batch)
        return batches

    def end(self, batch: Batch) -> None:
        self._running.discard(batch)
        self._last_seconds = batch.seconds

    def _take(self, count: int) -> tuple[Batch, bool]:
        """Up to `count` requests, and whether there was no room for the rows of more."""
        batch, room = Batch([]), self._settings.max_batch_size
        while self.waiting and len(batch.jobs) < count:
            if (room := room - self.waiting[0].rows) < 0:
                return batch, True
            batch.jobs.append(self.waiting.popleft())
        return batch, False
