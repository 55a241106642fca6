"""The batcher alone. Requests started in one turn of the event loop are sure to meet."""

import asyncio
import weakref

import numpy as np
import pytest
from grpc import StatusCode

from tfdialog.server import Batching
from tfdialog.server.batcher import Batcher
from tfdialog.server.metrics import Metrics
from tfdialog.server.servable import RequestError, Servable


@pytest.fixture(scope="module")
def echo(echoes):
    return Servable("echo", 1, echoes(1))


def together(signature, requests, settings=Batching()):  # noqa: B008
    async def run():
        batcher = Batcher(settings, Metrics(list))
        calls = (batcher.run(signature, inputs) for inputs in requests)
        answers = await asyncio.gather(*calls, return_exceptions=True)
        batcher.close()
        return answers

    return asyncio.run(run())


def texts(*values):
    return {"text": np.array(values, dtype=object)}


@pytest.mark.parametrize(
    ("settings", "batch_sizes"),
    [
        (Batching(), [6, 6, 6]),
        (Batching(max_batch_size=4), [3, 3, 3]),
        (Batching(max_batch_size=16, allowed_batch_sizes=(4, 8, 16)), [8, 8, 8]),
        (None, [1, 2, 3]),
    ],
)
def test_rows_share_a_call_as_the_settings_say(echo, settings, batch_sizes):
    answers = together(echo.signature("slow"), [{"seconds": np.zeros(rows)} for rows in (1, 2, 3)], settings)
    expected = [[size] * rows for rows, size in enumerate(batch_sizes, start=1)]
    assert [answer["rows"].tolist() for answer in answers] == expected


def test_a_request_above_the_execution_size_is_split_and_joined_in_order(echo):
    settings = Batching(max_batch_size=8, max_execution_batch_size=3)
    (sizes,) = together(echo.signature("slow"), [{"seconds": np.zeros(8)}], settings)
    assert sizes["rows"].tolist() == [3] * 6 + [2] * 2
    numbers = [b"%d" % number for number in range(9)]
    requests = [texts(*numbers[:7]), texts(*numbers), texts(b"1", b"2", b"3", b"one")]
    good, too_large, bad = together(echo.signature("parse"), requests, settings)
    assert good["value"].tolist() == list(range(7))
    assert "maximum input batch size 8" in too_large.message and "convert" in bad.message
    (not_rows,) = together(echo.signature("distinct"), [texts(*[b"a"] * 4)], settings)
    assert "cannot be joined" in not_rows.message


def test_a_crowd_is_shared_between_two_calls(echo):
    answers = together(echo.signature("slow"), [{"seconds": np.zeros(1)}] * 32)
    assert [answer["rows"].tolist() for answer in answers] == [[16]] * 32


def test_a_lone_request_does_not_wait_for_the_batch_timeout(echo):
    (answer,) = together(echo.signature(""), [texts(b"a")], Batching(batch_timeout_micros=3600 * 10**6))
    assert answer["echo"].tolist() == [b"a"]


def test_the_last_of_a_crowd_does_not_wait_for_the_batch_timeout_either(echo):
    async def run():
        batcher = Batcher(Batching(batch_timeout_micros=3600 * 10**6), Metrics(list))
        await asyncio.gather(*(batcher.run(echo.signature(""), texts(b"a")) for _ in range(32)))
        answer = await asyncio.wait_for(batcher.run(echo.signature(""), texts(b"late")), 600)
        batcher.close()
        return answer

    assert asyncio.run(run())["echo"].tolist() == [b"late"]


def test_a_request_that_fails_the_graph_fails_alone(echo):
    first, bad, last = together(echo.signature("parse"), [texts(b"1"), texts(b"one"), texts(b"3", b"4")])
    assert (first["value"].tolist(), last["value"].tolist()) == ([1], [3, 4])
    assert isinstance(bad, RequestError) and bad.code is StatusCode.INVALID_ARGUMENT


def test_rows_of_other_shapes_are_not_padded(echo):
    values = [[[1]], [[2, 3]], [[4]]]
    answers = together(echo.signature("pair"), [texts(b"a") | {"values": np.float32(v)} for v in values])
    assert [answer["doubled"].tolist() for answer in answers] == [[[2]], [[4, 6]], [[8]]]


def test_outputs_that_are_not_rows_are_not_split(echo):
    answers = together(echo.signature("distinct"), [texts(b"a", b"a"), texts(b"b")])
    assert [answer["distinct"].tolist() for answer in answers] == [[b"a"], [b"b"]]


def test_a_signature_without_rows_runs_alone(echo):
    answers = together(echo.signature("negate"), [{"value": np.array(value, np.float32)} for value in (1, 2)])
    assert [answer["negated"].tolist() for answer in answers] == [-1, -2]


def test_an_idle_batcher_lets_go_of_the_model(echoes):
    async def run():
        batcher, signature = Batcher(Batching(), Metrics(list)), Servable("echo", 1, echoes(1)).signature("")
        await asyncio.gather(*(batcher.run(signature, texts(b"a")) for _ in range(32)))
        held = weakref.ref(signature)
        del signature
        async with asyncio.timeout(60):
            while held():
                await asyncio.sleep(0.01)
        batcher.close()
        return held()

    assert asyncio.run(run()) is None
