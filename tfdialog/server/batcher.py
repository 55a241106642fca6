"""Joins the rows of concurrent requests into one model call, and hands each its own rows back."""

import asyncio
import collections
import contextlib
import dataclasses
import math
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from grpc import StatusCode

from tfdialog.server.config import Batching
from tfdialog.server.metrics import Metrics
from tfdialog.server.refusal import Refusal
from tfdialog.server.servable import Signature, Tensors

_LaneKey = tuple[Signature, tuple[tuple[int, ...], ...]]

_WORKERS = 2
_NEVER_SPLIT = 8  # so few requests are not worth a second call


@dataclasses.dataclass(slots=True)
class _Job:
    inputs: Tensors
    rows: int
    answer: asyncio.Future[Tensors]


class _Lane:
    """The requests whose rows can be stacked: one signature, one shape of row."""

    def __init__(self) -> None:
        self.jobs: collections.deque[_Job] = collections.deque()
        self.workers = self.running = 0
        self.expected, self.last_seconds = 1, 0.0
        self.gathered = asyncio.Event()

    @property
    def share(self) -> int:
        """One worker's part of the requests under way."""
        return math.ceil((self.running + len(self.jobs)) / _WORKERS)

    def add(self, job: _Job) -> None:
        self.jobs.append(job)
        if len(self.jobs) >= self.expected:
            self.gathered.set()

    async def gather(self, seconds: float) -> None:
        """Waits until the expected number of requests is here, or the time is up."""
        if self.expected > max(len(self.jobs), 1):
            self.gathered.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(seconds, self.last_seconds)):
                    await self.gathered.wait()

    def take(self, room: int) -> tuple[list[_Job], bool]:
        """A worker's share, and whether it was cut short for lack of room."""
        batch: list[_Job] = []
        for _ in range(min(max(self.share, self.expected, _NEVER_SPLIT), len(self.jobs))):
            if (room := room - self.jobs[0].rows) < 0:
                return batch, True
            batch.append(self.jobs.popleft())
        return batch, False


class Batcher:
    """Runs requests on a pool of threads. Its public methods belong to one event loop.

    A request to an idle model runs at once. Under load two workers take turns, so that one batch is computed
    while the other's answers are written and its clients' next requests read. Each waits for half of the
    requests that were under way during the last batch: as long as that took, but within the batch timeout.
    """

    def __init__(self, settings: Batching | None, metrics: Metrics) -> None:
        self._joins, self._settings, self._metrics = settings is not None, settings or Batching(), metrics
        self._threads = ThreadPoolExecutor(self._settings.num_batch_threads, "tfdialog-batch")
        self._lanes: dict[_LaneKey, _Lane] = {}
        self._admitted: collections.Counter[Signature] = collections.Counter()
        self._tasks: set[asyncio.Task[None]] = set()
        metrics.queued_rows.set_function(self._admitted.total)

    async def run(self, signature: Signature, inputs: Tensors) -> Tensors:
        rows = self._count_rows(signature, inputs)
        job = _Job(inputs, rows or 1, asyncio.get_running_loop().create_future())
        if self._admitted[signature] + job.rows > self._settings.max_enqueued_rows:
            raise Refusal(
                "The batch scheduling queue to which this task was submitted is full", StatusCode.UNAVAILABLE
            )
        self._admitted[signature] += job.rows
        try:
            if self._joins and rows:
                self._enqueue(signature, job)
            else:
                self._hold(asyncio.create_task(self._answer(signature, [job], stack=False)))
            return await job.answer
        finally:
            self._admitted[signature] -= job.rows
            if not self._admitted[signature]:
                del self._admitted[signature]

    async def close(self) -> None:
        await asyncio.gather(*self._tasks)
        self._threads.shutdown()

    def _count_rows(self, signature: Signature, inputs: Tensors) -> int | None:
        if not signature.batchable:
            return None
        rows, *others = {len(values) for values in inputs.values()}
        if others:
            if self._joins:
                raise Refusal("Batching Run() input tensors must have equal 0th-dimension size")
            return None
        if not rows:
            raise Refusal("The request has no rows")
        if rows > (most := self._settings.max_batch_size):
            raise Refusal(f"Task size {rows} is larger than maximum input batch size {most}")
        return rows

    def _enqueue(self, signature: Signature, job: _Job) -> None:
        key = (signature, tuple(job.inputs[name].shape[1:] for name in signature.dtypes))
        if key not in self._lanes:
            self._lanes[key] = _Lane()
        lane = self._lanes[key]
        lane.add(job)
        if lane.workers < _WORKERS:
            lane.workers += 1
            self._hold(asyncio.create_task(self._work(key)))

    def _hold(self, task: asyncio.Task[None]) -> asyncio.Task[None]:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _work(self, key: _LaneKey) -> None:
        lane = self._lanes[key]
        await lane.gather(self._settings.batch_timeout_micros / 1e6)
        while lane.jobs:
            batch, full = lane.take(self._settings.max_batch_size)
            if full:  # the next need not wait for it
                self._hold(asyncio.create_task(self._answer(key[0], batch)))
                continue
            lane.running += len(batch)
            started = time.perf_counter()
            await self._answer(key[0], batch)
            lane.last_seconds = time.perf_counter() - started
            lane.expected = min(lane.share, self._settings.max_batch_size)
            lane.running -= len(batch)
            await lane.gather(self._settings.batch_timeout_micros / 1e6)
        lane.workers -= 1
        if not lane.workers:
            del self._lanes[key]

    async def _answer(self, signature: Signature, jobs: list[_Job], stack: bool = True) -> None:
        loop = asyncio.get_running_loop()
        for job, result in await loop.run_in_executor(self._threads, self._compute, signature, jobs, stack):
            if job.answer.done():
                continue
            if isinstance(result, Exception):
                job.answer.set_exception(result)
            else:
                job.answer.set_result(result)

    def _compute(
        self, signature: Signature, jobs: list[_Job], stack: bool
    ) -> list[tuple[_Job, Tensors | Exception]]:
        """Runs the jobs as one batch. If that fails, each runs alone, so that only the culprit fails."""
        jobs = [job for job in jobs if not job.answer.done()]  # the others timed out or hung up
        if stack and jobs and (len(jobs) > 1 or self._settings.allowed_batch_sizes):
            with contextlib.suppress(Exception):
                return list(zip(jobs, self._run_stacked(signature, jobs), strict=True))
        results: list[tuple[_Job, Tensors | Exception]] = []
        for job in jobs:
            try:
                results.append((job, self._run(signature, job.inputs, job.rows)))
            except Exception as error:
                results.append((job, error))
        return results

    def _run_stacked(self, signature: Signature, jobs: list[_Job]) -> list[Tensors]:
        rows = sum(job.rows for job in jobs)
        size = next((size for size in self._settings.allowed_batch_sizes if size >= rows), rows)
        stacked = {
            name: np.concatenate([job.inputs[name] for job in jobs] + [first[:1]] * (size - rows))
            for name, first in jobs[0].inputs.items()
        }
        outputs = self._run(signature, stacked, size)
        if any(values.shape[:1] != (size,) for values in outputs.values()):
            raise ValueError("the outputs do not have a row for each row of input")
        answers, start = [], 0
        for job in jobs:
            answers.append({name: values[start : start + job.rows] for name, values in outputs.items()})
            start += job.rows
        return answers

    def _run(self, signature: Signature, inputs: Tensors, rows: int) -> Tensors:
        started = time.perf_counter()
        outputs = signature.run(inputs)
        self._metrics.count_batch(signature.model, rows, started)
        return outputs
