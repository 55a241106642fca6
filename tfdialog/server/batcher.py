"""Sizes a model's calls by their work: small requests are joined, and a large one runs in slices."""

import asyncio
import collections
import contextlib
import dataclasses
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
from grpc import StatusCode

from tfdialog.server.config import Batching, Limits
from tfdialog.server.metrics import Metrics
from tfdialog.server.servable import RequestError, Signature, Tensors
from tfdialog.work import CALL_WORK, slices

_QueueKey = tuple[Signature, tuple[tuple[int, ...], ...]]

_CONCURRENT_BATCHES = 2
_MIN_REQUESTS_TO_DIVIDE = 8  # Up to this many requests, one model call is quicker than two.
_THREAD_START_SECONDS = 0.001


@dataclasses.dataclass(eq=False, slots=True)
class Task:
    """The rows of one request or slice, and the future that gets their outputs."""

    inputs: Tensors
    rows: int
    result: asyncio.Future[Tensors]
    work: float = 0.0


Batch = list[Task]
_Results = list[tuple[Task, Tensors | Exception]]


class BatchQueue:
    """The waiting requests for one signature, whose rows have one shape and can be stacked.

    Under load, each batch takes half of the clients. The model then computes one half while the event loop
    writes the other half's answers and reads their next requests.

    The number of clients is not known, since a client that is between two requests cannot be seen. The queue
    estimates it as the most requests that were in flight at once, and waits for half that many. If they do
    not arrive within `timeout`, it runs those that have, and estimates anew.
    """

    def __init__(self, settings: Batching, call_work: float = CALL_WORK) -> None:
        self.waiting: collections.deque[Task] = collections.deque()
        self.timer: asyncio.TimerHandle | None = None
        self._running: list[Batch] = []
        self._settings, self._call_work = settings, call_work
        self._target_requests = settings.max_batch_size
        self._last_batch_seconds = 0.0  # The first request to an idle queue does not wait.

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
        in_flight = len(self.waiting) + sum(map(len, self._running))
        half = max(math.ceil(in_flight / _CONCURRENT_BATCHES), 1)
        target = half if timed_out else max(half, self._target_requests)
        self._target_requests = min(target, self._settings.max_batch_size)
        enough = 1 if timed_out else self._target_requests
        batches = []
        while len(self._running) < _CONCURRENT_BATCHES and len(self.waiting) >= enough:
            batch, is_full = self._take(max(half, self._target_requests, _MIN_REQUESTS_TO_DIVIDE))
            batches.append(batch)
            if not is_full:  # A full batch cannot grow by waiting, so any number of those may run at once.
                self._running.append(batch)
        return batches

    def end(self, batch: Batch, seconds: float) -> None:
        self._running = [running for running in self._running if running is not batch]
        self._last_batch_seconds = seconds

    def _take(self, count: int) -> tuple[Batch, bool]:
        """Up to `count` requests, and whether the batch had no room for the next."""
        batch: Batch = []
        rows, work = 0, 0.0
        while self.waiting and len(batch) < count:
            rows, work = rows + self.waiting[0].rows, work + self.waiting[0].work
            if batch and (rows > self._settings.max_execution_rows or work > self._call_work):
                return batch, True
            batch.append(self.waiting.popleft())
        return batch, False


class Batcher:
    """Runs requests on threads. Its public methods belong to one event loop.

    The slices of large requests have threads of their own, one for each core, so no small request waits
    for them. Each large request keeps only that many slices in their queue, so the requests take turns.
    """

    def __init__(
        self,
        settings: Batching | None,
        metrics: Metrics,
        max_work: float = Limits.max_work,
        call_work: float = CALL_WORK,
    ) -> None:
        self._enabled, self._settings, self._metrics = settings is not None, settings or Batching(), metrics
        self._max_work, self._call_work = max_work, call_work
        self._threads = ThreadPoolExecutor(self._settings.num_batch_threads, "tfdialog-batch")
        self._slices_at_once = min(joblib.cpu_count(), self._settings.num_batch_threads)
        self._slice_threads = ThreadPoolExecutor(self._slices_at_once, "tfdialog-slice")
        self._queues: dict[_QueueKey, BatchQueue] = {}
        self._queued_rows: collections.Counter[tuple[Signature, bool]] = collections.Counter()
        metrics.queued_rows.set_function(self._queued_rows.total)

    async def run(
        self, signature: Signature, inputs: Tensors, on_slice: Callable[[], None] = lambda: None
    ) -> Tensors:
        """The request's outputs. If it runs in slices, `on_slice` is called as each is answered."""
        rows = self._count_rows(signature, inputs)
        works = signature.row_works(inputs) if rows else []
        if (work := sum(works)) > self._max_work:
            fitting = (
                next(slices(works, self._max_work, len(works))).stop if works[0] <= self._max_work else 0
            )
            raise RequestError(
                f"The request is {math.ceil(work)} units of work; the limit is {self._max_work}. Its first "
                f"{fitting} rows would fit. Send fewer rows, or raise the server's --max-work"
            )
        cost, is_heavy = rows or 1, work > self._call_work
        lane = (signature, is_heavy)  # Heavy requests fill a queue of their own.
        if self._queued_rows[lane] + cost > self._settings.max_enqueued_rows:
            raise RequestError(
                "The batch scheduling queue to which this task was submitted is full", StatusCode.UNAVAILABLE
            )
        self._queued_rows[lane] += cost
        try:
            if rows and (is_heavy or rows > self._settings.max_execution_rows):
                return await self._run_in_slices(signature, inputs, works, on_slice)
            task = Task(inputs, cost, asyncio.get_running_loop().create_future(), work)
            if self._enabled and rows:
                self._enqueue(signature, task)
            else:  # `run_in_executor` is slower.
                self._threads.submit(self._run_alone, signature, task, stack=False)
            return await task.result
        finally:
            self._queued_rows[lane] -= cost
            if not self._queued_rows[lane]:  # A key would keep an unloaded model in memory.
                del self._queued_rows[lane]

    def check_rows(self, signature: Signature, rows: int) -> None:
        if signature.batchable and rows > (limit := self._settings.max_batch_size):
            raise RequestError(f"Task size {rows} is larger than maximum input batch size {limit}")

    def close(self) -> None:
        """Waits for the running batches. Requests that still wait are dropped."""
        self._queues.clear()
        self._threads.shutdown()
        self._slice_threads.shutdown(cancel_futures=True)

    def _count_rows(self, signature: Signature, inputs: Tensors) -> int | None:
        """The request's number of rows, or None if it cannot join a batch."""
        if not signature.batchable or any(values.ndim == 0 for values in inputs.values()):
            return None
        rows, *others = {len(values) for values in inputs.values()}
        if others:
            if self._enabled:
                raise RequestError("Batching Run() input tensors must have equal 0th-dimension size")
            return None
        if not rows:
            raise RequestError("The request has no rows")
        self.check_rows(signature, rows)
        return rows

    async def _run_in_slices(
        self, signature: Signature, inputs: Tensors, works: list[float], on_slice: Callable[[], None]
    ) -> Tensors:
        submitted: collections.deque[Task] = collections.deque()
        parts: list[Tensors] = []

        async def take_oldest() -> None:
            parts.append(await submitted[0].result)
            submitted.popleft()
            on_slice()

        try:
            for rows in slices(works, self._call_work, self._settings.max_execution_rows):
                if len(submitted) == self._slices_at_once:
                    await take_oldest()
                part = {name: values[rows] for name, values in inputs.items()}
                submitted.append(Task(part, len(works[rows]), asyncio.get_running_loop().create_future()))
                self._slice_threads.submit(self._run_alone, signature, submitted[-1], stack=True)
            while submitted:
                await take_oldest()
        finally:  # If the client has gone or a slice has failed, those that have not begun are dropped.
            for task in submitted:
                task.result.cancel()
        try:
            outputs = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            _check_output_rows(outputs, len(works))
        except ValueError as error:
            raise RequestError(f"The request was split, and its outputs cannot be joined: {error}") from None
        return outputs

    def _enqueue(self, signature: Signature, task: Task) -> None:
        key = (signature, tuple(task.inputs[name].shape[1:] for name in signature.dtypes))
        if key not in self._queues:
            self._queues[key] = BatchQueue(self._settings, self._call_work)
        self._queues[key].waiting.append(task)
        self._advance(key)

    def _advance(self, key: _QueueKey, timed_out: bool = False) -> None:
        """Starts the batches that are ready, and sets a timer for the requests that must wait."""
        if (queue := self._queues.get(key)) is None:  # The queue fell idle, or the batcher was closed.
            return
        batches = queue.start(timed_out)
        if queue.timer and (batches or timed_out):
            queue.timer.cancel()
            queue.timer = None
        for batch in batches:
            begun = threading.Event()
            self._threads.submit(self._run_batch, key, queue, batch, begun)
            if len(batch) > 1:
                # A busy event loop holds the GIL. Waiting releases it, so that the batch starts at once.
                begun.wait(_THREAD_START_SECONDS)
        if timed_out and queue.idle:
            del self._queues[key]
        elif not queue.timer and (timeout := queue.timeout) is not None:
            queue.timer = asyncio.get_running_loop().call_later(timeout, self._advance, key, True)

    def _run_batch(self, key: _QueueKey, queue: BatchQueue, batch: Batch, begun: threading.Event) -> None:
        """Computes the batch on a thread of the pool, and hands the results to the event loop."""
        begun.set()
        started = time.perf_counter()
        results = self._compute(key[0], batch, stack=True)
        seconds = time.perf_counter() - started

        def end() -> None:
            _deliver(results)
            queue.end(batch, seconds)
            self._advance(key)

        batch[0].result.get_loop().call_soon_threadsafe(end)

    def _run_alone(self, signature: Signature, task: Task, stack: bool) -> None:
        task.result.get_loop().call_soon_threadsafe(_deliver, self._compute(signature, [task], stack))

    def _compute(self, signature: Signature, tasks: Batch, stack: bool) -> _Results:
        """Runs the tasks as one batch. If that fails, each runs alone, so that only the bad one fails."""
        tasks = [task for task in tasks if not task.result.done()]  # The others timed out or hung up.
        if stack and tasks and (len(tasks) > 1 or self._settings.allowed_batch_sizes):
            with contextlib.suppress(Exception):
                return list(zip(tasks, self._run_stacked(signature, tasks), strict=True))
        results: _Results = []
        for task in tasks:
            try:
                results.append((task, self._run(signature, task.inputs, task.rows)))
            except Exception as error:
                results.append((task, error))
        return results

    def _run_stacked(self, signature: Signature, tasks: Batch) -> list[Tensors]:
        rows = sum(task.rows for task in tasks)
        size = next((size for size in self._settings.allowed_batch_sizes if size >= rows), rows)
        stacked = {
            name: np.concatenate([task.inputs[name] for task in tasks] + [first[:1]] * (size - rows))
            for name, first in tasks[0].inputs.items()
        }
        outputs = self._run(signature, stacked, size)
        _check_output_rows(outputs, size)
        answers, start = [], 0
        for task in tasks:
            answers.append({name: values[start : start + task.rows] for name, values in outputs.items()})
            start += task.rows
        return answers

    def _run(self, signature: Signature, inputs: Tensors, rows: int) -> Tensors:
        started = time.perf_counter()
        outputs = signature.run(inputs)
        self._metrics.count_batch(signature.model, rows, started)
        return outputs


def _check_output_rows(outputs: Tensors, rows: int) -> None:
    if any(values.shape[:1] != (rows,) for values in outputs.values()):
        raise ValueError("there is not one row of output for each row of input")


def _deliver(results: _Results) -> None:
    for task, result in results:
        if task.result.done():
            continue
        if isinstance(result, Exception):
            task.result.set_exception(result)
        else:
            task.result.set_result(result)
