"""Answering a long stream of rows in order: in this process, or over sharded files with Apache Beam."""

import collections
import functools
import itertools
import queue
import shlex
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol, TypeVar

import msgspec

from tfdialog.data.atomic import scratch_folder
from tfdialog.errors import InputError
from tfdialog.progress import say
from tfdialog.startup import import_tensorflow
from tfdialog.work import CALL_WORK, slices

T = TypeVar("T")

Work = Callable[[list[Any]], list[Any]]
"""Gives one result for each row of a batch. Rows and results are JSON values, and the function pickles."""

Weigh = Callable[[Any], float]
"""Estimates the units of work in a row. It pickles too."""

_BATCH_ROWS = 256
CALL_ROWS = 1024
"""The most rows in a call that is sized by its work. Short texts are a quarter slower in calls of 256."""
_CONCURRENT_BATCHES = 2
_SHARD_ROWS = 2048


class Engine(Protocol):
    def __call__(self, work: Work, rows: Iterable[Any], weigh: Weigh | None = None) -> Iterator[Any]:
        """Applies the work to all rows, and gives the results in their order."""


def batched(rows: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(rows)
    return iter(lambda: list(itertools.islice(iterator, size)), [])


def engine_for(beam_flags: str | None, out: Path | None) -> Engine:
    """Beam if it has flags, even blank ones. Its shards go beside `out`, which its workers must reach."""
    if beam_flags is None:
        return in_process
    return functools.partial(_with_beam, options=beam_flags, scratch=out.parent if out else Path.cwd())


def in_process(work: Work, rows: Iterable[Any], weigh: Weigh | None = None) -> Iterator[Any]:
    """Weighed batches are short, and run on other threads while this one reads, writes and hears Ctrl-C."""
    if not weigh:
        yield from itertools.chain.from_iterable(map(work, batched(rows, _BATCH_ROWS)))
        return
    batches = (part for batch in batched(rows, CALL_ROWS) for part in _divided(batch, weigh))
    pending: collections.deque[Future[list[Any]]] = collections.deque()
    threads = ThreadPoolExecutor(_CONCURRENT_BATCHES, "tfdialog-rows")
    try:
        for number, batch in enumerate(batches):
            pending.append(threads.submit(work, batch))
            if not number or len(pending) > _CONCURRENT_BATCHES:  # The first call may load the model.
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _divided(batch: list[Any], weigh: Weigh | None) -> list[list[Any]]:
    return [batch[part] for part in slices(map(weigh, batch), CALL_WORK, CALL_ROWS)] if weigh else [batch]


def streaming(work: Work, rows: Iterable[Any], weigh: Weigh | None = None) -> Iterator[Any]:
    """Like `in_process`, but it answers the rows that have arrived without waiting for a full batch."""
    waiting: queue.Queue[Any] = queue.Queue(2 * _BATCH_ROWS)

    def read() -> None:
        try:
            for row in rows:
                waiting.put(row)
            waiting.put(StopIteration())
        except Exception as error:
            waiting.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        batch = [waiting.get() for _ in range(min(max(waiting.qsize(), 1), _BATCH_ROWS))]
        end = batch.pop() if isinstance(batch[-1], Exception) else None
        for part in _divided(batch, weigh):
            yield from work(part)
        if isinstance(end, StopIteration):
            return
        if end:
            raise end


def _with_beam(
    work: Work, rows: Iterable[Any], weigh: Weigh | None = None, *, options: str, scratch: Path
) -> Iterator[Any]:
    """The results of `in_process`, from the same batches. Each file of rows is one element for Beam."""
    try:
        import apache_beam as beam
    except ModuleNotFoundError:
        raise InputError("--beam needs Apache Beam: pip install 'tfdialog[beam]'.") from None
    try:
        # Beam's own default downloads a program, and then ignores the number of workers.
        flags = beam.options.pipeline_options.PipelineOptions(["--runner=FnApiRunner", *shlex.split(options)])
        pipeline = beam.Pipeline(options=flags)
    except ValueError as error:
        raise InputError(f"--beam: {error}") from None
    with scratch_folder(scratch, "shards") as folder:
        shards = []
        for index, shard in enumerate(batched(rows, _SHARD_ROWS)):
            shards.append(f"{folder}/{index}")
            Path(shards[-1]).write_bytes(msgspec.json.encode(shard))
        say(f"Beam is working on {len(shards):,} shards")
        with pipeline:
            pipeline | beam.Create(shards) | beam.Map(_answer_shard, work, weigh)
        for shard_path in shards:
            yield from msgspec.json.decode(Path(f"{shard_path}.answers").read_bytes())


def _answer_shard(path: str, work: Work, weigh: Weigh | None) -> None:
    """A runner may try a shard twice at once, so each try has its own draft."""
    import_tensorflow()
    answers = list(in_process(work, msgspec.json.decode(Path(path).read_bytes()), weigh))
    with tempfile.NamedTemporaryFile(dir=Path(path).parent, delete=False) as draft:
        draft.write(msgspec.json.encode(answers))
    Path(draft.name).replace(f"{path}.answers")
