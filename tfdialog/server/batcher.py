"""Joins the rows of concurrent requests into one model call, and hands each its own rows back."""

import asyncio
import collections
import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from grpc import StatusCode

from tfdialog.server.batch_queue import Batch, BatchQueue, Task
from tfdialog.server.config import Batching
from tfdialog.server.errors import RequestError
from tfdialog.server.metrics import Metrics
from tfdialog.server.servable import Signature, Tensors

_QueueKey = tuple[Signature, tuple[tuple[int, ...], ...]]
_Results = list[tuple[Task, Tensors | Exception]]

_THREAD_START_SECONDS = 0.001


class Batcher:
    """Runs requests on a pool of threads. Its public methods belong to one event loop."""

    def __init__(self, settings: Batching | None, metrics: Metrics) -> None:
        self._enabled, self._settings, self._metrics = settings is not None, settings or Batching(), metrics
        self._threads = ThreadPoolExecutor(self._settings.num_batch_threads, "tfdialog-batch")
        self._queues: dict[_QueueKey, BatchQueue] = {}
        self._timers: dict[_QueueKey, asyncio.TimerHandle] = {}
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
                self._threads.submit(self._run_alone, signature, task)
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
        for timer in self._timers.values():
            timer.cancel()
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
        queue = self._queues[key]
        batches = queue.start(timed_out)
        if (batches or timed_out) and key in self._timers:
            self._timers.pop(key).cancel()
        for batch in batches:
            begun = threading.Event()
            self._threads.submit(self._run_batch, key, queue, batch, begun)
            if len(batch.tasks) > 1:
                # A busy event loop holds the GIL. Waiting releases it, so that the batch starts at once.
                begun.wait(_THREAD_START_SECONDS)
        if timed_out and queue.idle:
            del self._queues[key]
        elif key not in self._timers and (timeout := queue.timeout) is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(timeout, self._advance, key, True)

    def _end(self, key: _QueueKey, queue: BatchQueue, batch: Batch, results: _Results) -> None:
        _deliver(results)
        queue.end(batch)
        if self._queues.get(key) is queue:
            self._advance(key)

    def _run_batch(self, key: _QueueKey, queue: BatchQueue, batch: Batch, begun: threading.Event) -> None:
        begun.set()
        started = time.perf_counter()
        results = self._compute(key[0], batch.tasks, stack=True)
        batch.seconds = time.perf_counter() - started
        batch.tasks[0].result.get_loop().call_soon_threadsafe(self._end, key, queue, batch, results)

    def _run_alone(self, signature: Signature, task: Task) -> None:
        task.result.get_loop().call_soon_threadsafe(_deliver, self._compute(signature, [task], stack=False))

    def _compute(self, signature: Signature, tasks: list[Task], stack: bool) -> _Results:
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

    def _run_stacked(self, signature: Signature, tasks: list[Task]) -> list[Tensors]:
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
