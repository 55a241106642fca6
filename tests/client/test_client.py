"""The client over both protocols. Its typed answers meet real exports in tests/server/test_exports.py."""

import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from tests.server.toys import metric, publish
from tfdialog import InputError
from tfdialog.client import (
    Client,
    InvalidRequest,
    NotFound,
    ServingError,
    Timeout,
    Unavailable,
    VersionStatus,
)


@pytest.fixture(scope="module")
def server(tmp_path_factory, echoes, serve):
    base = tmp_path_factory.mktemp("models") / "echo"
    for version in (1, 2):
        publish(echoes(version), base, version)
    with serve([base], labels={"echo": {"stable": 1}}) as server:
        yield server


@pytest.fixture(params=["rest", "grpc"])
def address(request, server):
    return server.url if request.param == "rest" else f"grpc://{server.grpc_address}"


@pytest.fixture
def client(address):
    with Client(address) as client:
        yield client


def test_a_row_for_each_row(client):
    rows = client.predict("echo", {"text": ["ça 👍", "", "a\0", "half \ud83d", b"caf\xe9"]})
    assert [row["echo"] for row in rows] == ["ça 👍", "", "a\0", "half \ufffd", "caf\ufffd"]
    assert rows[0] == {"echo": "ça 👍", "length": 8, "number": 2}
    assert client.predict("echo", {"text": []}) == []


def test_numbers_bytes_and_a_lone_output(client):
    inputs = {"text": [b"\xff\0"], "values": np.array([[1, 2]])}
    assert client.predict("echo", inputs, "pair") == [{"doubled": [2, 4], "text_bytes": b"\xff\0"}]
    for _ in range(2):
        assert client.predict("echo", {"value": range(2)}, "is_even") == [{"even": True}, {"even": False}]


@pytest.mark.parametrize(("rows", "padding"), [(300, ""), (100, "\1" * 60_000)], ids=["many", "large"])
def test_a_long_list_is_sent_in_parts(client, rows, padding):
    texts = [f"{row}{padding}" for row in range(rows)]
    assert [row["echo"] for row in client.predict("echo", {"text": iter(texts)})] == texts


def test_mail_is_divided_by_its_size(server):
    series = 'request_count{model_name="echo",status="OK"}'
    before = metric(server.url, f":tensorflow:serving:{series}")
    with Client(server.url) as client:
        client.predict("echo", {"text": ["é" * 700] * 128})
    assert metric(server.url, f":tensorflow:serving:{series}") - before == 7


@pytest.mark.parametrize("which", [{"version": 1}, {"label": "stable"}])
def test_a_version_or_a_label(address, which):
    with Client(address, **which) as client:
        assert client.predict("echo", {"text": ["a"]})[0]["number"] == 1


def test_status(client):
    assert client.status("echo") == [VersionStatus(2, "AVAILABLE", ""), VersionStatus(1, "AVAILABLE", "")]


@pytest.mark.parametrize(
    ("ask", "error", "cause"),
    [
        (lambda client: client.classify("absent", ["a"]), NotFound, "absent"),
        (lambda client: client.status("a/b"), NotFound, "a/b"),
        (lambda client: client.describe("echo"), InvalidRequest, "describe"),
        (lambda client: client.classify("echo", ["a"]), InvalidRequest, "another kind of model"),
        (lambda client: client.classify("echo", "a text"), InvalidRequest, "put it in a list"),
        (lambda client: client.classify("echo", ["a", None]), InvalidRequest, "None"),
        (lambda client: client.classify("echo", ["a", float("nan")]), InvalidRequest, "nan"),
        (lambda client: client.classify("echo", ["a" * 70_000]), InvalidRequest, "the limit is 65536"),
        (lambda client: client.classify("echo", ["a" * 5_000_000]), InvalidRequest, "larger than"),
        (lambda client: client.predict("echo", {"txet": ["a"]}), InvalidRequest, "text"),
        (lambda client: client.predict("echo", {"a": [1], "b": []}), InvalidRequest, "same number of rows"),
    ],
)
def test_a_fault_raises_the_same_class_over_both(client, ask, error, cause):
    with pytest.raises(error, match=cause):
        ask(client)


def test_a_late_answer_is_a_timeout(address):
    with Client(address, timeout=0.05) as client, pytest.raises(Timeout):
        client.predict("echo", {"seconds": [0.4]}, "slow")


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_no_server_is_unavailable(scheme):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with Client(f"{scheme}://{address}") as client, pytest.raises(Unavailable, match=address):
            client.status("echo")


@pytest.mark.parametrize(
    ("status", "error"), [(200, ServingError), (502, Unavailable), (413, InvalidRequest)]
)
def test_a_page_from_a_proxy_is_not_taken_for_an_answer(status, error):
    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"<html>")

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.handle_request).start()
        with pytest.raises(error, match=f"HTTP {status}"):
            Client(f"http://127.0.0.1:{proxy.server_port}").status("echo")


def test_an_unclear_address_or_version_is_refused():
    with pytest.raises(InputError, match="http:// or grpc://"):
        Client("127.0.0.1:8501")
    with pytest.raises(InputError, match="not both"):
        Client(version=1, label="stable")


def test_rest_and_the_serving_commands_load_no_tensorflow(server):
    script = f"""
import sys, tfdialog, tfdialog.cli.serving, tfdialog.server.deployment
assert tfdialog.client.Client({server.url!r}).predict("echo", {{"text": ["a"]}})[0]["echo"] == "a"
assert "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
