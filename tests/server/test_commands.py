"""`tfdialog serve` and `tfdialog deploy`."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from tests.server.toys import call, eventually, metric, predict, save_slow_reader
from tfdialog.cli.main import cli
from tfdialog.client import Client
from tfdialog.server import Batching, devices
from tfdialog.server.config import METRICS_PATH, read_batching, read_metrics_path


def tfdialog(*arguments):
    return CliRunner().invoke(cli, [str(argument) for argument in arguments])


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """The folders of two runs, in the working directory. Nothing here loads them."""
    monkeypatch.chdir(tmp_path)
    for version in ("chat/serving/1", "chat/serving/2", "intent/serving/1"):
        Path("runs", version).mkdir(parents=True)
    return ["runs/chat", "runs/intent"]


def test_serve_answers_and_sigterm_finishes_the_requests_in_flight(base, tmp_path):
    (tmp_path / "batching.config").write_text("max_batch_size { value: 2 } num_batch_threads { value: 4 }")
    flags = ["--rest-api-port=0", "--port=0", "--label=echo:stable=1", "--max-text-bytes=5"]
    command = [sys.executable, "-m", "tfdialog", "serve", base, *flags]
    command += ["--batching-parameters-file", tmp_path / "batching.config"]
    pipes, env = (
        {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE},
        os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    with subprocess.Popen(command, env=env, text=True, **pipes) as process:
        try:
            url, address = (process.stdout.readline().split()[-1] for _ in range(2))
            assert predict(url, "echo/labels/stable", inputs=["a"]).body["outputs"]["echo"] == ["a"]
            assert [predict(url, inputs=rows).status for rows in (["a"] * 3, ["sixsix"])] == [400, 400]
            assert "playground" in call(url, "/").body
            with Client(f"grpc://{address}") as client, ThreadPoolExecutor() as pool:
                rest = pool.submit(predict, url, signature="slow", inputs=[1.0])
                rpc = pool.submit(client.predict, "echo", {"seconds": [1.0]}, "slow")
                eventually(lambda: metric(url, "tfdialog_queued_rows") == 2)
                process.send_signal(signal.SIGTERM)
                assert rest.result().status == 200 and len(rpc.result()) == 1
            assert process.wait(60) == 0
            assert process.stderr.read().splitlines() == [
                "echo: serving version 1",
                f"Serving on the CPU. {devices.NO_GPU}",
                "finishing the requests in flight",
            ]
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "no model to serve"),
        (["absent"], "absent: no such folder"),
        (["runs"], "has no version to serve"),
        (["runs/chat", "runs/chat/"], "two models are named 'chat'"),
        (["runs/chat", "--label=stable"], "is not MODEL:LABEL=VERSION"),
        (["runs/chat", "--label=chat:stable=3"], "has no version 3, only 1, 2"),
        (["runs/chat", "--label=chta:stable=1"], "the models are: chat"),
        (
            ["runs/chat", "--batching-parameters-file=bad.config"],
            "bad.config: max_batch_size must be at least 1",
        ),
        (["runs/chat", "--monitoring-config-file=bad.config"], 'no field named "max_batch_size"'),
        (["--model-config-file=bad.config"], 'no field named "max_batch_size"'),
        (["--model-config-file=remote.config"], "only local folders, not gs://models/a"),
        (["runs/chat", "--rest-api-port=0"], "has no version that loads"),
    ],
)
def test_serve_names_the_cause(runs, arguments, cause):
    Path("bad.config").write_text("max_batch_size { value: 0 }")
    Path("remote.config").write_text("model_config_list { config { name: 'a' base_path: 'gs://models/a' } }")
    result = tfdialog("serve", *arguments)
    assert result.exit_code == 2 and cause in result.stderr


@pytest.mark.parametrize(("flag", "other"), [("--rest-api-port", "--port"), ("--port", "--rest-api-port")])
def test_a_port_in_use_is_named(base, flag, other):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = tfdialog("serve", base, flag, port, other, 0)
    assert result.exit_code == 2 and f"cannot listen on 127.0.0.1 port {port}" in result.stderr


@pytest.mark.parametrize(
    ("text", "settings", "no_effect"),
    [
        ("enable_large_batch_splitting { value: true }", {}, []),
        (
            "enable_large_batch_splitting { value: true } max_execution_batch_size { value: 32 }",
            {"max_execution_batch_size": 32},
            [],
        ),
        ("max_execution_batch_size { value: 32 }", {}, ["max_execution_batch_size"]),
        ("thread_pool_name { value: 'a' }", {}, ["thread_pool_name"]),
        ("pad_variable_length_inputs: true", {}, ["pad_variable_length_inputs"]),
        ("allowed_batch_sizes: [8, 1000]", {"allowed_batch_sizes": (8, 1000), "max_batch_size": 1000}, []),
    ],
)
def test_every_field_of_a_stock_batching_file_is_read(tmp_path, caplog, text, settings, no_effect):
    (tmp_path / "batching.config").write_text(text)
    assert read_batching(tmp_path / "batching.config") == Batching(**settings)
    assert [record.args[1] for record in caplog.records] == no_effect


def test_a_run_is_named_after_its_folder_however_it_is_spelled(runs, monkeypatch):
    monkeypatch.chdir("runs/chat")
    for number, spelling in enumerate([".", "serving/..", "../chat/"]):
        assert tfdialog("deploy", spelling, "--out", f"out{number}").exit_code == 0
        assert 'name: "chat"' in Path(f"out{number}/models.config").read_text()


def test_deploy_writes_configs_that_parse(runs):
    assert tfdialog("deploy", *runs, "--out", "out", "--label", "chat:stable=1").exit_code == 0
    chat, intent = text_format.Parse(
        Path("out/models.config").read_text(), ModelServerConfig()
    ).model_config_list.config
    assert (chat.name, chat.base_path, chat.model_platform) == ("chat", "/models/chat", "tensorflow")
    assert dict(chat.version_labels) == {"stable": 1} and chat.model_version_policy.HasField("all")
    assert not intent.HasField("model_version_policy")
    assert read_batching(Path("out/batching.config")) == Batching(batch_timeout_micros=2000)
    assert read_batching(Path("out/batching.gpu.config")).allowed_batch_sizes[-1] == Batching().max_batch_size
    assert read_metrics_path(Path("out/monitoring.config")) == METRICS_PATH
    assert (
        yaml.safe_load(Path("out/prometheus.yaml").read_text())["scrape_configs"][0]["metrics_path"]
        == METRICS_PATH
    )


def test_deploy_gives_a_model_with_an_encoder_smaller_calls_and_more_time(runs):
    save_slow_reader("runs/intent/serving/2")
    assert tfdialog("deploy", *runs, "--out", "out").exit_code == 0
    batching = read_batching(Path("out/batching.config"))
    assert (batching.max_batch_size, batching.max_execution_rows, batching.max_enqueued_rows) == (
        128,
        16,
        2048,
    )
    assert read_batching(Path("out/batching.gpu.config")).max_execution_rows == 128
    assert '"--rest_api_timeout_in_ms=64000"' in Path("out/Dockerfile").read_text()


@pytest.mark.parametrize(("file", "gpu"), [("compose.yaml", False), ("compose.gpu.yaml", True)])
def test_compose_mounts_what_the_configs_name(runs, file, gpu):
    Path("runs").rename("my $runs: #1")
    assert tfdialog("deploy", "my $runs: #1/chat", "--out", "out").exit_code == 0
    service = yaml.safe_load(Path("out", file).read_text())["services"]["serving"]
    mounts = {volume["target"]: volume["source"] for volume in service["volumes"]}
    assert mounts == {"/config": ".", "/models/chat": "../my $$runs: #1/chat/serving"}
    assert Path("out", service["command"][0].split("/config/")[1]).is_file()
    assert service["build"]["args"]["IMAGE"].endswith("-gpu") == ("deploy" in service) == gpu
    assert all(port.startswith("127.0.0.1:") for port in service["ports"])


def test_deploy_keeps_a_file_that_was_edited(runs):
    assert tfdialog("deploy", *runs, "--out", "out").exit_code == 0
    Path("out/batching.config").write_text("# mine")
    Path("out/Dockerfile").unlink()
    result = tfdialog("deploy", *runs, "--out", "out")
    assert result.exit_code == 2 and "different batching.config" in result.stderr
    assert Path("out/batching.config").read_text() == "# mine" and not Path("out/Dockerfile").exists()
    assert tfdialog("deploy", *runs, "--out", "out", "--force").exit_code == 0
    assert read_batching(Path("out/batching.config")) == Batching(batch_timeout_micros=2000)


def copied():
    return {path.as_posix(): path.read_text() for path in Path("out/models").rglob("*") if path.is_file()}


def test_a_self_contained_image_holds_the_served_versions_and_mounts_nothing(runs):
    command = ["deploy", *runs, "--out", "out", "--copy-models"]
    result = tfdialog(*command)
    assert result.exit_code == 2 and "no saved_model.pb" in result.stderr and not Path("out").exists()
    for version in Path("runs").glob("*/serving/*"):
        (version / "saved_model.pb").write_text(version.name)
    Path("runs/chat/serving/2/variables").mkdir()
    Path("runs/chat/serving/2/variables/data").write_text("weights")

    assert tfdialog(*command).exit_code == tfdialog(*command).exit_code == 0
    latest = {
        "out/models/chat/2/saved_model.pb": "2",
        "out/models/chat/2/variables/data": "weights",
        "out/models/intent/1/saved_model.pb": "1",
    }
    assert copied() == latest
    lines = Path("out/Dockerfile").read_text().splitlines()
    assert {"COPY models/chat /models/chat", "COPY models/intent /models/intent"} <= set(lines)
    for file in ("compose.yaml", "compose.gpu.yaml"):
        assert "volumes" not in yaml.safe_load(Path("out", file).read_text())["services"]["serving"]

    assert tfdialog(*command, "--label=chat:stable=1", "--force").exit_code == 0
    assert copied() == latest | {"out/models/chat/1/saved_model.pb": "1"}
    result = tfdialog(*command)
    assert result.exit_code == 2 and "models/chat" in result.stderr and len(copied()) == 4
    assert tfdialog(*command, "--force").exit_code == 0 and copied() == latest


def test_copies_never_replace_the_models_themselves(runs):
    Path("runs").rename("models")
    result = tfdialog("deploy", "models/chat", "--out", ".", "--copy-models", "--force")
    assert result.exit_code == 2 and "overlap" in result.stderr and Path("models/chat/serving/1").is_dir()


def test_deploy_refuses_a_name_that_a_container_would_misread(runs):
    Path("runs/chat").rename("runs/my chat")
    result = tfdialog("deploy", "runs/my chat", "--out", "out")
    assert result.exit_code == 2 and "rename the folder" in result.stderr and not Path("out").exists()


def test_the_serving_folder_is_what_deploy_writes(runs):
    assert tfdialog("deploy", *runs, "--out", "serving").exit_code == 0
    committed = Path(__file__).parents[2] / "serving"
    for file in Path("serving").iterdir():
        assert file.read_text() == (committed / file.name).read_text(), file.name
