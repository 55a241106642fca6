"""Joins the rows of concurrent requests into one model call, and hands each its own rows back."""

import asyncio
import collections
import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from grpc import StatusCode

from tfdialog.server.batch_queue import Batch, Job, Lane
from tfdialog.server.config import Batching
from tfdialog.server.metrics import Metrics
from tfdialog.server.refusal import Refusal
from tfdialog.server.servable import Signature, Tensors

_LaneKey = tuple[Signature, tuple[tuple[int, ...], ...]]
_Results = list[tuple[Job, Tensors | Exception]]

_HANDOVER_SECONDS = 0.001


class Batcher:
    """Runs requests on a pool of threads. Its public methods belong to one event loop."""

    def __init__(self, settings: Batching | None, metrics: Metrics) -> None:
        self._joins, self._settings, self._metrics = settings is not None, settings or Batching(), metrics
        self._threads = ThreadPoolExecutor(self._settings.num_batch_threads, "tfdialog-batch")
        self._lanes: dict[_LaneKey, Lane] = {}
        self._timers: dict[_LaneKey, asyncio.TimerHandle] = {}
        self._admitted: collections.Counter[Signature] = collections.Counter()
        metrics.queued_rows.set_function(self._admitted.total)

    async def run(self, signature: Signature, inputs: Tensors) -> Tensors:
        rows = self._count_rows(signature, inputs)
        job = Job(inputs, rows or 1, asyncio.get_running_loop().create_future())
        if self._admitted[signature] + job.rows > self._settings.max_enqueued_rows:
            raise Refusal(
                "The batch scheduling queue to which this task was submitted is full", StatusCode.UNAVAILABLE
            )
        self._admitted[signature] += job.rows
        try:
            if self._joins and rows:
                self._enqueue(signature, job)
            else:
                self._threads.submit(self._run_alone, signature, job)
            return await job.answer
        finally:
            self._admitted[signature] -= job.rows
            if not self._admitted[signature]:
                del self._admitted[signature]

    def close(self) -> None:
        """Waits for the running batches. Requests that still wait are dropped."""
        for timer in self._timers.values():
            timer.cancel()
        self._lanes.clear()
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

    def _enqueue(self, signature: Signature, job: Job) -> None:
        key = (signature, tuple(job.inputs[name].shape[1:] for name in signature.dtypes))
        if key not in self._lanes:
            self._lanes[key] = Lane(self._settings)
        self._lanes[key].waiting.append(job)
        self._advance(key)

    def _advance(self, key: _LaneKey, overdue: bool = False) -> None:
        """Starts what the lane has ready, and sets the time at which to ask it again."""
        lane = self._lanes[key]
        batches = lane.start(overdue)
        if (batches or overdue) and key in self._timers:
            self._timers.pop(key).cancel()
        for batch in batches:
            begun = threading.Event()
            self._threads.submit(self._run_batch, key, lane, batch, begun)
            if len(batch.jobs) > 1:  # a busy loop would keep the interpreter from that thread
                begun.wait(_HANDOVER_SECONDS)
        if overdue and lane.idle:
            del self._lanes[key]
        elif key not in self._timers and (patience := lane.patience) is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(patience, self._advance, key, True)

    def _end(self, key: _LaneKey, lane: Lane, batch: Batch, results: _Results) -> None:
        _deliver(results)
        lane.end(batch)
        if self._lanes.get(key) is lane:
            self._advance(key)

    def _run_batch(self, key: _LaneKey, lane: Lane, batch: Batch, begun: threading.Event) -> None:
        begun.set()
        started = time.perf_counter()
        results = self._compute(key[0], batch.jobs, stack=True)
        batch.seconds = time.perf_counter() - started
        batch.jobs[0].answer.get_loop().call_soon_threadsafe(self._end, key, lane, batch, results)

    def _run_alone(self, signature: Signature, job: Job) -> None:
        job.answer.get_loop().call_soon_threadsafe(_deliver, self._compute(signature, [job], stack=False))

    def _compute(self, signature: Signature, jobs: list[Job], stack: bool) -> _Results:
        """Runs the jobs as one batch. If that fails, each runs alone, so that only the culprit fails."""
        jobs = [job for job in jobs if not job.answer.done()]  # the others timed out or hung up
        if stack and jobs and (len(jobs) > 1 or self._settings.allowed_batch_sizes):
            with contextlib.suppress(Exception):
                return list(zip(jobs, self._run_stacked(signature, jobs), strict=True))
        results: _Results = []
        for job in jobs:
            try:
                results.append((job, self._run(signature, job.inputs, job.rows)))
            except Exception as error:
                results.append((job, error))
        return results

    def _run_stacked(self, signature: Signature, jobs: list[Job]) -> list[Tensors]:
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


def _deliver(results: _Results) -> None:
    for job, result in results:
        if job.answer.done():
            continue
        if isinstance(result, Exception):
            job.answer.set_exception(result)
        else:
            job.answer.set_result(result)
