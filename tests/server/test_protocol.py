"""TF Serving's protocol, asked of every server at hand.

The embedded server always takes part, and `tensorflow_model_server` if it is on PATH. For a server
elsewhere, run `python -m tests.server.test_protocol DIR`, serve DIR/echo with `tfdialog deploy`'s
files and `--label echo:stable=1`, and set TFDIALOG_TEST_REST=http://host:8501 and
TFDIALOG_TEST_GRPC=host:8500.
"""

import base64
import contextlib
import math
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest
import tensorflow as tf
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest, SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest, ModelVersionStatus
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tests.server.toys import call, eventually, metric, predict, publish, save_echo
from tfdialog.server.config import configure_models
from tfdialog.server.deployment import write_deployment

LABELS = {"echo": {"stable": 1}}
PREDICT = "/v1/models/echo:predict"


@contextlib.contextmanager
def stock_server(base, folder):
    """Runs `tensorflow_model_server` on the configs that `tfdialog deploy` writes."""
    write_deployment(configure_models([base], LABELS), folder)
    config = folder / "models.config"
    config.write_text(config.read_text().replace("/models/echo", str(base)))
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        rest, rpc = first.getsockname()[1], second.getsockname()[1]
    flags = {
        "rest_api_port": rest,
        "port": rpc,
        "model_config_file": config,
        "allow_version_labels_for_unavailable_models": "true",
        "enable_batching": "true",
        "batching_parameters_file": folder / "batching.config",
        "monitoring_config_file": folder / "monitoring.config",
    }
    server = SimpleNamespace(url=f"http://127.0.0.1:{rest}", grpc_address=f"127.0.0.1:{rpc}")

    def is_up():
        with contextlib.suppress(OSError):
            return all(predict(server.url, f"echo/versions/{v}", inputs=["a"]).status == 200 for v in (1, 2))

    with subprocess.Popen(["tensorflow_model_server", *(f"--{k}={v}" for k, v in flags.items())]) as process:
        try:
            eventually(is_up, 60)
            yield server
        finally:
            process.terminate()


@pytest.fixture(
    scope="module",
    params=["embedded"]
    + ["stock"] * bool(shutil.which("tensorflow_model_server"))
    + ["at_address"] * ("TFDIALOG_TEST_REST" in os.environ),
)
def server(request, tmp_path_factory, echoes, serve):
    if request.param == "at_address":
        yield SimpleNamespace(
            url=os.environ["TFDIALOG_TEST_REST"], grpc_address=os.getenv("TFDIALOG_TEST_GRPC")
        )
        return
    base = tmp_path_factory.mktemp("models") / "echo"
    for version in (1, 2):
        publish(echoes(version), base, version)
    is_stock = request.param == "stock"
    with stock_server(base, base.parent / "config") if is_stock else serve([base], labels=LABELS) as started:
        yield started


@pytest.fixture(scope="module")
def channel(server):
    if not server.grpc_address:
        pytest.skip("TFDIALOG_TEST_GRPC is not set")
    with grpc.insecure_channel(server.grpc_address) as channel:
        yield channel


def grpc_predict(channel, inputs=None, output_filter=(), **spec):
    tensors = {name: tf.make_tensor_proto(values) for name, values in (inputs or {"text": ["hi"]}).items()}
    request = PredictRequest(model_spec={"name": "echo", **spec}, inputs=tensors, output_filter=output_filter)
    return PredictionServiceStub(channel).Predict(request, timeout=30)


@pytest.mark.parametrize("instances", [["a", "ça"], [{"text": "a"}, {"text": "ça"}], [{"b64": "YQ=="}, "ça"]])
def test_rows_are_answered_as_rows(server, instances):
    rows = [{"echo": "a", "length": 1, "number": 2}, {"echo": "ça", "length": 3, "number": 2}]
    assert predict(server.url, instances=instances) == (200, {"predictions": rows})


@pytest.mark.parametrize("inputs", [["a", "bc"], {"text": ["a", "bc"]}, {"text": ["a", "bc"], "spare": 1}])
def test_columns_are_answered_as_columns(server, inputs):
    columns = {"echo": ["a", "bc"], "length": [1, 2], "number": [2, 2]}
    assert predict(server.url, inputs=inputs) == (200, {"outputs": columns})


def test_a_lone_output_loses_its_name(server):
    assert predict(server.url, signature="is_even", instances=[1, 2]).body == {"predictions": [False, True]}
    assert predict(server.url, signature="is_even", inputs=[1, 2]).body == {"outputs": [False, True]}


@pytest.mark.parametrize(("key", "answer"), [("instances", "predictions"), ("inputs", "outputs")])
@pytest.mark.parametrize(
    ("given", "half"), [([2, 5], [1, 2.5]), ([[2], [5]], [[1], [2.5]]), ([[2, 5]], [[1, 2.5]])]
)
def test_the_graph_judges_a_shape_and_not_the_signature(server, key, answer, given, half):
    assert predict(server.url, signature="halve", **{key: given}) == (200, {answer: half})


def test_only_outputs_named_bytes_come_back_in_base64(server):
    blob = {"b64": base64.b64encode(b"\xff\x00\xfe\x00").decode()}
    answer = predict(server.url, signature="pair", instances=[{"text": blob, "values": [1, 0.1]}])
    assert answer.body == {"predictions": [{"text_bytes": blob, "doubled": [2.0, 0.2]}]}


def test_nan_and_infinity_pass(server):
    inputs = {"text": ["a"], "values": [[math.nan, math.inf, -math.inf, 0.1]]}
    ((nan, *rest),) = predict(server.url, signature="pair", inputs=inputs).body["outputs"]["doubled"]
    assert math.isnan(nan) and rest == [math.inf, -math.inf, 0.2]


def test_raw_bytes_reach_the_model_unchanged(server):
    body = b'{"inputs": ["caf\xe9", "a\\u0000", "", "\\ud83d\\udc4d"]}'
    assert call(server.url, PREDICT, body).body["outputs"]["length"] == [4, 2, 0, 4]


@pytest.mark.parametrize(
    ("path", "number"), [("", 2), ("/versions/1", 1), ("/versions/2", 2), ("/labels/stable", 1)]
)
def test_versions_and_labels(server, path, number):
    assert predict(server.url, f"echo{path}", inputs=["a"]).body["outputs"]["number"] == [number]
    assert call(server.url, f"/v1/models/echo{path}/metadata").body["model_spec"]["version"] == str(number)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "JSON Parse error"),
        (b'{"instances": ["a"', "JSON Parse error"),
        (["a"], "Is not object"),
        ({}, "Missing 'inputs' or 'instances' key"),
        ({"instances": ["a"], "inputs": ["a"]}, "only one of"),
        ({"instances": []}, "No values in 'instances'"),
        ({"instances": "a"}, "to be an list/array"),
        ({"instances": [1]}, "not of expected type: string"),
        ({"instances": [None]}, "not of expected type: string"),
        ({"instances": [{"b64": "?"}]}, "Unable to base64 decode"),
        ({"instances": [{"txet": "a"}]}, "Failed to process element: 0"),
        ({"instances": [{"text": "a"}, {"text": "b", "spare": "c"}]}, "Failed to process element: 1"),
        ({"instances": ["a", {"text": "b"}]}, ""),
        ({"instances": ["a"] * 129}, "larger than maximum input batch size 128"),
        ({"inputs": {"txet": ["a"]}}, "Missing named input: text"),
        ({"signature_name": 1, "instances": ["a"]}, "must be a string"),
        ({"signature_name": "absent", "instances": ["a"]}, '"absent" not found in signature def'),
        ({"signature_name": "__saved_model_init_op", "instances": ["a"]}, "Failed to get input map"),
        ({"signature_name": "pair", "instances": ["a"]}, "plain list"),
        ({"signature_name": "pair", "inputs": ["a"]}, "plain value/list"),
        ({"signature_name": "pair", "instances": [{"text": "a"}]}, "keys must be equal to: text,values"),
        ({"signature_name": "pair", "inputs": {"text": ["a", "b"], "values": [[1], [1, 2]]}}, "size"),
        ({"signature_name": "pair", "inputs": {"text": ["a"], "values": [[1], [2]]}}, "equal 0th-dimension"),
        ({"signature_name": "is_even", "instances": [1.5]}, "not of expected type: int32"),
        ({"signature_name": "is_even", "instances": [True]}, "not of expected type: int32"),
        ({"signature_name": "is_even", "instances": [2**31]}, "not of expected type: int32"),
        ({"signature_name": "parse", "instances": ["one"]}, "could not correctly convert"),
    ],
)
def test_a_bad_request_is_400_with_the_cause(server, body, cause):
    status, answer = call(server.url, PREDICT, body)
    assert (status, list(answer)) == (400, ["error"]) and cause in answer["error"]


@pytest.mark.parametrize(
    ("request_line", "status", "error"),
    [
        ("POST absent:predict", 404, "Servable not found for request: Latest(absent)"),
        ("POST echo/versions/9:predict", 404, "Servable not found for request: Specific(echo, 9)"),
        ("POST echo/labels/absent:predict", 400, "Unrecognized servable version label: absent"),
        ("POST echo:guess", 400, "Malformed request: POST /v1/models/echo:guess"),
        ("GET echo:predict", 400, "Malformed request: GET /v1/models/echo:predict"),
        ("GET absent", 404, "Could not find any versions of model absent"),
        ("GET echo/versions/9", 404, "Could not find version 9 of model echo"),
        ("GET absent/metadata", 404, "Servable not found for request: Latest(absent)"),
    ],
)
def test_a_bad_address(server, request_line, status, error):
    method, path = request_line.split()
    body = {"instances": ["a"]} if method == "POST" else None
    assert call(server.url, f"/v1/models/{path}", body) == (status, {"error": error})


def test_status(server):
    fine = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    listed = call(server.url, "/v1/models/echo").body["model_version_status"]
    assert listed == [{"version": "2", **fine}, {"version": "1", **fine}]
    assert call(server.url, "/v1/models/echo/versions/1").body["model_version_status"] == listed[1:]


def test_metadata(server):
    metadata = call(server.url, "/v1/models/echo/metadata").body
    assert metadata["model_spec"] == {"name": "echo", "signature_name": "", "version": "2"}
    signature = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]
    assert signature["inputs"]["text"]["dtype"] == "DT_STRING"
    shape = {"dim": [{"size": "-1", "name": ""}], "unknown_rank": False}
    assert signature["inputs"]["text"]["tensor_shape"] == shape
    assert set(signature["outputs"]) == {"echo", "length", "number"}


def test_metrics_count_requests(server):
    series = ':tensorflow:serving:request_count{model_name="echo",status="OK"}'
    before = metric(server.url, series)
    predict(server.url, instances=["a"])
    assert metric(server.url, series) == before + 1


def test_concurrent_clients_get_their_own_rows(server):
    def ask(client):
        texts = [f"{client}-{row}" for row in range(1 + client % 5)]
        return predict(server.url, inputs=texts).body["outputs"]["echo"] == texts

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(ask, range(200)))


def test_grpc_predict_fills_the_typed_fields(channel):
    response = grpc_predict(channel, {"text": [b"hi", b"\xff\x00a"]})
    spec = response.model_spec
    assert (spec.name, spec.version.value, spec.signature_name) == ("echo", 2, "serving_default")
    assert response.outputs["echo"].string_val == [b"hi", b"\xff\x00a"]
    assert response.outputs["length"].int_val == [2, 3]
    doubled = grpc_predict(channel, {"text": ["a"], "values": [[1.0, 2.0]]}, signature_name="pair").outputs[
        "doubled"
    ]
    assert doubled.float_val == [2, 4] and [dim.size for dim in doubled.tensor_shape.dim] == [1, 2]


@pytest.mark.parametrize("spec", [{"version": {"value": 1}}, {"version_label": "stable"}])
def test_grpc_version_and_output_filter(channel, spec):
    outputs = grpc_predict(channel, output_filter=["number"], **spec).outputs
    assert list(outputs) == ["number"] and outputs["number"].int64_val == [1]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"name": "absent"}, "NOT_FOUND"),
        ({"version": {"value": 9}}, "NOT_FOUND"),
        ({"version_label": "absent"}, "INVALID_ARGUMENT"),
        ({"signature_name": "absent"}, "FAILED_PRECONDITION"),
        ({"inputs": {"txet": ["a"]}}, "INVALID_ARGUMENT"),
        ({"inputs": {"text": [1]}}, "INVALID_ARGUMENT"),
        ({"output_filter": ["absent"]}, "INVALID_ARGUMENT"),
        ({"output_filter": ["echo", "echo"]}, "INVALID_ARGUMENT"),
    ],
)
def test_grpc_errors(channel, arguments, code):
    with pytest.raises(grpc.RpcError) as raised:
        grpc_predict(channel, **arguments)
    assert raised.value.code().name == code and raised.value.details()


def test_grpc_metadata(channel):
    ask = PredictionServiceStub(channel).GetModelMetadata
    response = ask(GetModelMetadataRequest(model_spec={"name": "echo"}, metadata_field=["signature_def"]))
    signatures = SignatureDefMap()
    assert response.metadata["signature_def"].Unpack(signatures)
    assert set(signatures.signature_def["pair"].inputs) == {"text", "values"}
    with pytest.raises(grpc.RpcError, match="metadata_field"):
        ask(GetModelMetadataRequest(model_spec={"name": "echo"}))


def test_grpc_status(channel):
    response = ModelServiceStub(channel).GetModelStatus(GetModelStatusRequest(model_spec={"name": "echo"}))
    states = {entry.version: entry.state for entry in response.model_version_status}
    assert states == dict.fromkeys([1, 2], ModelVersionStatus.AVAILABLE)


if __name__ == "__main__":
    for number in (1, 2):
        save_echo(Path(sys.argv[1], "echo", str(number)), number)
