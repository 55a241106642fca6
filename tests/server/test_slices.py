"""Large requests run in slices, which take turns, hold up no small request, and end with their client."""

import asyncio
import queue
import threading

import numpy as np
import pytest

from tests.server import toys
from tfdialog.client import Client, InvalidRequest, Timeout
from tfdialog.server import Batching, Limits, batcher
from tfdialog.server.batcher import Batcher
from tfdialog.server.metrics import Metrics
from tfdialog.server.servable import RequestError
from tfdialog.work import CALL_WORK

MAIL = "word " * 1200  # a slice of its own


class Gated:
    """A signature whose rows in capitals are heavy. A call with those ends only when the test lets it."""

    model, batchable, dtypes = "gated", True, ("text",)

    def __init__(self):
        self.begun, self.gate = queue.Queue(), threading.Semaphore(0)

    def row_works(self, inputs):
        return [CALL_WORK if text.isupper() else 1 for text in inputs["text"]]

    def run(self, inputs):
        if inputs["text"][0].isupper():
            self.begun.put(inputs["text"][0])
            assert self.gate.acquire(timeout=30)
        return inputs

    async def next_begun(self):
        return await asyncio.to_thread(self.begun.get, timeout=30)


def with_one_core(monkeypatch, scenario, settings):
    monkeypatch.setattr(batcher.joblib, "cpu_count", lambda: 1)

    async def run():
        model, runner = Gated(), Batcher(settings, Metrics(list))

        def ask(*texts):
            return asyncio.create_task(runner.run(model, {"text": np.array(texts, object)}))

        await asyncio.wait_for(scenario(model, ask), 60)
        runner.close()
        return model

    return asyncio.run(run())


@pytest.mark.parametrize("settings", [Batching(), None])
def test_large_requests_take_turns_and_a_small_one_waits_for_neither(monkeypatch, settings):
    async def scenario(model, ask):
        first, second, order = ask("A1", "A2", "A3"), ask("B1", "B2"), []
        for _ in range(5):
            order.append(await model.next_begun())
            assert (await ask("small"))["text"].tolist() == ["small"]
            model.gate.release()
        assert order == ["A1", "B1", "A2", "B2", "A3"]
        assert [(await each)["text"].tolist() for each in (first, second)] == [
            ["A1", "A2", "A3"],
            ["B1", "B2"],
        ]

    with_one_core(monkeypatch, scenario, settings)


def test_no_slice_of_an_abandoned_request_begins(monkeypatch):
    async def scenario(model, ask):
        abandoned = [ask("A1", "A2"), ask("B1", "B2")]
        assert await model.next_begun() == "A1"
        for request in abandoned:
            request.cancel()
        await asyncio.wait(abandoned)
        model.gate.release(10)
        await ask("C1", "C2")

    assert list(with_one_core(monkeypatch, scenario, Batching()).begun.queue) == ["C1", "C2"]


def test_a_full_queue_of_large_requests_leaves_room_for_a_small_one(monkeypatch):
    async def scenario(model, ask):
        admitted = ask("A1", "A2")
        with pytest.raises(RequestError, match="is full"):
            await ask("B1", "B2")
        assert (await ask("small"))["text"].tolist() == ["small"]
        model.gate.release(2)
        await admitted

    with_one_core(monkeypatch, scenario, Batching(max_batch_size=2, max_enqueued_batches=1))


@pytest.fixture(scope="module")
def server(tmp_path_factory, serve):
    base = tmp_path_factory.mktemp("models") / "reader"
    toys.save_slow_reader(base / "1")
    with serve([base], batching=Batching(num_batch_threads=2), limits=Limits(timeout_seconds=1.5)) as server:
        yield server


def rows_run(server):
    return toys.metric(server.url, "tfdialog_batch_rows_sum")


@pytest.mark.parametrize("protocol", ["rest", "grpc"])
def test_the_work_ends_when_the_client_hangs_up(server, protocol, monkeypatch):
    monkeypatch.setattr("tfdialog.client._WORK_PER_REQUEST", Limits.max_work)
    before, address = rows_run(server), server.url if protocol == "rest" else f"grpc://{server.grpc_address}"
    with Client(address, timeout=0.5) as client, pytest.raises(Timeout):
        client.predict("reader", {"text": [MAIL] * 79})
    toys.eventually(lambda: not toys.metric(server.url, "tfdialog_queued_rows"))
    assert rows_run(server) - before < 40


def test_a_request_outlasts_the_timeout_while_its_slices_are_answered(server):
    assert toys.predict(server.url, "reader", inputs=[MAIL] * 40) == (200, {"outputs": [len(MAIL)] * 40})


def test_too_much_work_is_refused_before_any_is_done(server, monkeypatch):
    before, texts = rows_run(server), [MAIL * 2] * 41
    status, answer = toys.predict(server.url, "reader", inputs=texts)
    assert status == 400 and "41000 units of work; the limit is 40000. Its first 40 rows" in answer["error"]
    monkeypatch.setattr("tfdialog.client._WORK_PER_REQUEST", 10**6)
    with Client(f"grpc://{server.grpc_address}") as client, pytest.raises(InvalidRequest, match="--max-work"):
        client.predict("reader", {"text": texts})
    assert rows_run(server) == before
