"""Several devices or workers reach the loss of one, at the same global batch."""

import contextlib
import json
import os
import random
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import tfdialog
from tests.pipeline import distributed
from tfdialog.errors import InputError
from tfdialog.pipeline.cluster import Cluster

KINDS = ["chat", "intent"]
WORDS = ["tea", "rice", "jazz", "chess", "rain", "snow", "cats", "dogs"]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    chance, path = random.Random(0), tmp_path_factory.mktemp("corpus") / "dialogs.jsonl"

    def turn():
        words = chance.sample(WORDS, chance.randint(2, 7))
        return {"text": " ".join(words), "label": "drink" if "tea" in words else "other"}

    dialogs = ({"turns": [turn() for _ in range(chance.randint(2, 5))]} for _ in range(50))
    path.write_text("".join(json.dumps(dialog) + "\n" for dialog in dialogs))
    return path


def figures(run):
    (findings,) = run.glob("artifacts/trained-*/findings.json")
    return json.loads(findings.read_text())["metrics"]


def two_workers():
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (one, two)]}
    return [{"cluster": cluster, "task": {"type": "worker", "index": index}} for index in range(2)]


@pytest.fixture(scope="module")
def alone(corpus, tmp_path_factory):
    """The runs of one device, and what its Keras script gave."""
    folder = tmp_path_factory.mktemp("alone")
    distributed.fit(KINDS, corpus, folder)
    return folder, distributed.keras_script()


@pytest.mark.parametrize(
    ("tasks", "devices"), [(lambda: [{}], 2), (two_workers, 1)], ids=["devices", "workers"]
)
def test_two_replicas_match_one(corpus, alone, tmp_path, tasks, devices):
    command = [sys.executable, "-m", distributed.__name__, corpus, tmp_path, str(devices), *KINDS]
    with contextlib.ExitStack() as stack:
        processes = []
        for task in tasks():
            environment = os.environ | {"TF_CONFIG": json.dumps(task)}
            processes.append(
                stack.enter_context(subprocess.Popen(command, env=environment, cwd=Path(__file__).parents[2]))
            )
            stack.callback(processes[-1].kill)
        assert [process.wait(400) for process in processes] == [0] * len(processes)
    for kind in KINDS:
        shared, one = figures(tmp_path / kind), figures(alone[0] / kind)
        assert (shared["replicas"], shared["steps"]) == (2, one["steps"])
        assert shared["validation_loss"] == pytest.approx(one["validation_loss"], rel=1e-4), kind
    assert alone[1][0] == 14
    assert json.loads((tmp_path / "keras-0.json").read_text()) == pytest.approx(alone[1], abs=1e-4)
    assert tfdialog.load(tmp_path / "toy").predict(["tea tea tea"]) == [{"label": "drink"}]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("{", "cannot be read"),
        ('{"cluster": {"ps": ["127.0.0.1:1"]}}', "not ps"),
        ('{"cluster": {"worker": ["127.0.0.1:1"]}, "task": {"index": 1}}', "no worker number 1"),
    ],
)
def test_a_cluster_that_cannot_work_is_refused(monkeypatch, config, message):
    monkeypatch.setenv("TF_CONFIG", config)
    with pytest.raises(InputError, match=message):
        Cluster.current()
