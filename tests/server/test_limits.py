"""What the embedded server refuses, and that it answers as before afterwards."""

import contextlib
import gc
import gzip
import http.client
import json
import socket
import zlib
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import grpc
import pytest
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tests.server.toys import call, eventually, metric, predict, publish
from tfdialog.client import Client
from tfdialog.server import Batching, Limits, rest

PREDICT = "/v1/models/echo:predict"
LIMITS = Limits(max_body_bytes=20_000, max_text_bytes=100, max_nesting=6)


@pytest.fixture(scope="module")
def server(tmp_path_factory, echoes, serve):
    models = tmp_path_factory.mktemp("models")
    publish(echoes(1), models / "echo", 1)
    publish(echoes(2), models / "private", 1)
    with serve([models / "echo"], limits=LIMITS) as server:
        yield server
        assert predict(server.url, inputs=["a"]).status == 200


def connect(url):
    return socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=30)


def answer_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())


def test_it_listens_on_loopback_only(server):
    assert server.url.startswith("http://127.0.0.1:") and server.grpc_address.startswith("127.0.0.1:")


def test_a_body_may_be_as_large_as_the_limit(server):
    body = b'{"inputs": ["a"]}'.ljust(LIMITS.max_body_bytes)
    assert call(server.url, PREDICT, body).status == 200
    refused = (400, {"error": "The request body is larger than the limit of 20000 bytes"})
    assert call(server.url, PREDICT, body + b" ") == refused
    assert call(server.url, PREDICT, iter([body, b" "])) == refused  # chunked, so of no declared length
    assert (
        call(server.url, PREDICT, gzip.compress(body * 50), headers={"Content-Encoding": "gzip"}) == refused
    )


def test_a_large_body_is_refused_before_it_is_sent(server):
    with connect(server.url) as connection:
        connection.sendall(f"POST {PREDICT} HTTP/1.1\r\nHost: x\r\nContent-Length: {2**40}\r\n\r\n".encode())
        status, answer = answer_on(connection)
    assert status == 400 and "larger than the limit" in answer["error"]


BODY = b'{"inputs": ["a"]}'


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        ("gzip", gzip.compress(BODY, mtime=0)),
        ("deflate", zlib.compress(BODY)),
        ("deflate", zlib.compress(BODY)[2:-4]),
    ],
    ids=["gzip", "deflate", "raw deflate"],
)
def test_compressed_bodies(server, encoding, body):
    answer = call(server.url, PREDICT, body, headers={"Content-Encoding": encoding})
    assert answer.body["outputs"]["echo"] == ["a"]


@pytest.mark.parametrize(
    "body",
    [BODY, gzip.compress(BODY, mtime=0)[:-10], gzip.compress(BODY, mtime=0)[:-8] + bytes(8)],
    ids=["plain", "cut short", "wrong checksum"],
)
def test_bad_gzip_is_a_400_that_logs_nothing_and_keeps_the_connection(server, body, caplog):
    head = f"POST {PREDICT} HTTP/1.1\r\nHost: x\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n"
    with connect(server.url) as connection:
        connection.sendall(head.encode() % len(body) + body)
        status, answer = answer_on(connection)
        assert status == 400 and "cannot be read" in answer["error"]
        connection.sendall(head.encode() % len(good := gzip.compress(BODY, mtime=0)) + good)
        assert answer_on(connection)[0] == 200
    assert not caplog.records


def test_malformed_http_is_a_400_that_logs_nothing(server, caplog):
    with connect(server.url) as connection:
        connection.sendall(f"POST {PREDICT} HTTP/1.1\r\nHost: x\r\nContent-Length: many\r\n\r\n".encode())
        assert b" 400 " in connection.makefile("rb").read().splitlines()[0]
    assert not caplog.records


@pytest.mark.parametrize("row", [[], {}, "", {"text": ""}])
@pytest.mark.parametrize("form", [{"instances": None}, {"inputs": None}, {"inputs": "text"}], ids=str)
def test_too_many_rows_are_refused_before_any_is_looked_at(server, form, row, monkeypatch):
    for reader in ("_check_nesting", "_read_inputs"):
        monkeypatch.delattr(rest, reader)
    ((key, name),) = form.items()
    answer = predict(server.url, **{key: {name: [row] * 1000} if name else [row] * 1000})
    assert answer == (400, {"error": "Task size 1000 is larger than maximum input batch size 128"})


def test_parsing_many_lists_sets_off_no_garbage_collections():
    body = json.dumps({"instances": [[]] * 100_000}).encode()
    before = gc.get_stats()[0]["collections"]
    assert len(rest._parse_request(body, 32)["instances"]) == 100_000
    assert gc.get_stats()[0]["collections"] - before < 10 and gc.isenabled()


@pytest.mark.parametrize("depth", [6, 9000])
def test_nesting(server, depth):
    body = b'{"inputs": ' + b"[" * depth + b"]" * depth + b"}"
    refused = {"error": "JSON Parse error: nested deeper than the limit of 6"}
    assert call(server.url, PREDICT, body) == (400, refused)


def test_brackets_in_a_text_are_not_nesting(server):
    assert predict(server.url, inputs=["[{" * 40]).body["outputs"]["echo"] == ["[{" * 40]


def test_text_length_counts_bytes(server):
    assert predict(server.url, inputs=["é" * 50]).status == 200
    refused = {"error": "Input text has a text of 101 bytes; the limit is 100"}
    assert predict(server.url, inputs=["a", "é" * 50 + "!"]) == (400, refused)


@pytest.mark.parametrize("inputs", ["a", [["a"]], [], [[]], {"text": {"text": "a"}}])
def test_a_wrong_shape_is_refused(server, inputs):
    status, answer = predict(server.url, inputs=inputs)
    assert (status, list(answer)) == (400, ["error"])


def test_a_body_saved_by_windows_is_read(server):
    body = '{"inputs":\r\n["ça"]}\r\n'.encode("utf-8-sig")
    assert call(server.url, PREDICT, body).body["outputs"]["echo"] == ["ça"]


@pytest.mark.parametrize(
    "name", ["private", "..%2Fprivate", "%2E%2E", "echo%2F..%2Fprivate", "echo%00", "%FF"]
)
def test_a_name_reaches_only_the_models_given(server, name):
    assert predict(server.url, name, inputs=["a"]).status == 404
    assert call(server.url, f"/v1/models/{name}/metadata").status == 404
    assert name not in call(server.url, "/monitoring/prometheus/metrics").body


@pytest.mark.parametrize("path", ["/__init__.py", "/../rest.py", "/%2E%2E/rest.py", "/index.html/.."])
def test_only_the_playground_files_are_served(server, path):
    assert call(server.url, path) == (404, {"error": "Not found"})


@pytest.mark.parametrize(
    ("tensor", "code"),
    [
        (tf.make_tensor_proto(["a" * 101]), "INVALID_ARGUMENT"),
        (tf.make_tensor_proto(["a"] * 129), "INVALID_ARGUMENT"),
        (tf.make_tensor_proto(["a" * 30_000]), "RESOURCE_EXHAUSTED"),
        (
            TensorProto(dtype="DT_STRING", string_val=[b"a"], tensor_shape={"dim": [{"size": 2**40}]}),
            "INVALID_ARGUMENT",
        ),
        (
            TensorProto(dtype="DT_STRING", string_val=[b"a"], tensor_shape={"dim": [{"size": -1}]}),
            "INVALID_ARGUMENT",
        ),
        (
            TensorProto(dtype="DT_STRING", string_val=[b"a", b"b"], tensor_shape={"dim": [{"size": 1}]}),
            "INVALID_ARGUMENT",
        ),
        (
            TensorProto(dtype="DT_STRING", tensor_content=b"12345678", tensor_shape={"dim": [{"size": 1}]}),
            "INVALID_ARGUMENT",
        ),
    ],
)
def test_grpc_has_the_same_limits(server, tensor, code):
    with grpc.insecure_channel(server.grpc_address) as channel, pytest.raises(grpc.RpcError) as raised:
        PredictionServiceStub(channel).Predict(
            PredictRequest(model_spec={"name": "echo"}, inputs={"text": tensor})
        )
    assert raised.value.code().name == code


def test_a_full_queue_refuses_and_recovers(base, serve):
    batching = Batching(max_batch_size=2, max_enqueued_batches=1)
    with serve([base], batching=batching) as server, ThreadPoolExecutor() as pool:
        busy = pool.submit(predict, server.url, signature="slow", inputs=[1.0, 1.0])
        eventually(lambda: metric(server.url, "tfdialog_queued_rows") == 2)
        status, answer = predict(server.url, signature="slow", inputs=[0.0])
        assert status == 503 and "queue" in answer["error"]
        assert busy.result().status == predict(server.url, signature="slow", inputs=[0.0]).status == 200


def test_idle_connections_are_closed_and_clients_connect_again(base, serve):
    with serve([base], limits=Limits(timeout_seconds=2)) as server, contextlib.ExitStack() as stack:
        addresses = (server.url, f"grpc://{server.grpc_address}")
        clients = [stack.enter_context(Client(address)) for address in addresses]
        assert all(client.status("echo") for client in clients)
        silent, unfinished, used, silent_grpc = (
            stack.enter_context(connect(address)) for address in (*[server.url] * 3, addresses[1])
        )
        unfinished.sendall(b"GET /v1/models/echo HTTP/1.1\r\nHo")
        used.sendall(b"GET /v1/models/echo HTTP/1.1\r\nHost: x\r\n\r\n")
        assert answer_on(used)[0] == 200
        for connection in (silent, unfinished, used, silent_grpc):
            connection.makefile("rb").read()  # This raises TimeoutError if the server never closes it.
        assert all(client.status("echo") for client in clients)


def test_a_slow_model_or_sender_gets_504(base, serve):
    timed_out = (504, {"error": "Timed out waiting for an answer"})
    with serve([base], limits=Limits(timeout_seconds=0.2)) as server, connect(server.url) as connection:
        connection.sendall(f"POST {PREDICT} HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{{".encode())
        assert predict(server.url, signature="slow", inputs=[0.8]) == timed_out
        assert answer_on(connection) == timed_out
        assert metric(server.url, "tfdialog_queued_rows") == 0
