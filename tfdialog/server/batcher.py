"""Joins the rows of concurrent requests into one model call, and hands each its own rows back."""

import asyncio
import collections
import contextlib
import dataclasses
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from grpc import StatusCode

from tfdialog.server.config import Batching
from tfdialog.server.metrics import Metrics
from tfdialog.server.servable import RequestError, Signature, Tensors

_QueueKey = tuple[Signature, tuple[tuple[int, ...], ...]]

_CONCURRENT_BATCHES = 2
_MIN_REQUESTS_TO_DIVIDE = 8  # Up to this many requests, one model call is quicker than two.
_THREAD_START_SECONDS = 0.001


@dataclasses.dataclass(eq=False, slots=True)
class Task:
    """The rows of one request, and the future that gets their outputs."""

    inputs: Tensors
    rows: int
    result: asyncio.Future[Tensors]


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

    def __init__(self, settings: Batching) -> None:
        self.waiting: collections.deque[Task] = collections.deque()
        self.timer: asyncio.TimerHandle | None = None
        self._running: list[Batch] = []
        self._settings = settings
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
        """Up to `count` requests, and whether the batch had no room for the rows of the next."""
        batch: Batch = []
        room = self._settings.max_execution_rows
        while self.waiting and len(batch) < count:
            if (room := room - self.waiting[0].rows) < 0:
                return batch, True
            batch.append(self.waiting.popleft())
        return batch, False


class Batcher:
    """Runs requests on a pool of threads. Its public methods belong to one event loop."""

    def __init__(self, settings: Batching | None, metrics: Metrics) -> None:
        self._enabled, self._settings, self._metrics = settings is not None, settings or Batching(), metrics
        self._threads = ThreadPoolExecutor(self._settings.num_batch_threads, "tfdialog-batch")
        self._queues: dict[_QueueKey, BatchQueue] = {}
        self._queued_rows: collections.Counter[Signature] = collections.Counter()
        metrics.queued_rows.set_function(self._queued_rows.total)

    async def run(self, signature: Signature, inputs: Tensors) -> Tensors:
        rows = self._count_rows(signature, inputs)
        cost = rows or 1
        if self._queued_rows[signature] + cost > self._settings.max_enqueued_rows:
            raise RequestError(
                "The batch scheduling queue to which this task was submitted is full", StatusCode.UNAVAILABLE
            )
        self._queued_rows[signature] += cost
        try:
            if not (self._enabled and rows):
                task = Task(inputs, cost, asyncio.get_running_loop().create_future())
                self._threads.submit(self._run_alone, signature, task)  # `run_in_executor` is slower.
                return await task.result
            if rows > self._settings.max_execution_rows:
                return await self._split(signature, inputs, rows)
            return await self._enqueue(signature, inputs, rows)
        finally:
            self._queued_rows[signature] -= cost
            if not self._queued_rows[signature]:  # A key would keep an unloaded model in memory.
                del self._queued_rows[signature]

    def check_rows(self, signature: Signature, rows: int) -> None:
        if signature.batchable and rows > (limit := self._settings.max_batch_size):
            raise RequestError(f"Task size {rows} is larger than maximum input batch size {limit}")

    def close(self) -> None:
        """Waits for the running batches. Requests that still wait are dropped."""
        self._queues.clear()
        self._threads.shutdown()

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

    async def _split(self, signature: Signature, inputs: Tensors, rows: int) -> Tensors:
        """Runs a request in parts, when it has more rows than one model call may take."""
        step, pending = self._settings.max_execution_rows, []
        for start in range(0, rows, step):
            part = {name: values[start : start + step] for name, values in inputs.items()}
            pending.append(self._enqueue(signature, part, min(step, rows - start)))
        parts = await asyncio.gather(*pending)
        try:
            outputs = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            _check_output_rows(outputs, rows)
        except ValueError as error:
            raise RequestError(f"The request was split, and its outputs cannot be joined: {error}") from None
        return outputs

    def _enqueue(self, signature: Signature, inputs: Tensors, rows: int) -> asyncio.Future[Tensors]:
        task = Task(inputs, rows, asyncio.get_running_loop().create_future())
        key = (signature, tuple(inputs[name].shape[1:] for name in signature.dtypes))
        if key not in self._queues:
            self._queues[key] = BatchQueue(self._settings)
        self._queues[key].waiting.append(task)
        self._advance(key)
        return task.result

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

    def _run_alone(self, signature: Signature, task: Task) -> None:
        task.result.get_loop().call_soon_threadsafe(_deliver, self._compute(signature, [task], stack=False))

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
