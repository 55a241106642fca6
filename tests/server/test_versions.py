"""Versions that come, go and break while the server runs."""

import os
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.server.toys import call, eventually, predict, publish, write_warmup
from tfdialog import InputError
from tfdialog.memory import release_memory
from tfdialog.server.config import configure_models, read_models
from tfdialog.server.servable import RequestError
from tfdialog.server.service import Repository

WEIGHTS = "variables/variables.data-00000-of-00001"

DAMAGE = {
    "empty": lambda folder: (shutil.rmtree(folder), folder.mkdir()),
    "half a graph": lambda folder: os.truncate(folder / "saved_model.pb", 5000),
    "empty graph": lambda folder: os.truncate(folder / "saved_model.pb", 0),
    "no variables": lambda folder: shutil.rmtree(folder / "variables"),
    "half the weights": lambda folder: os.truncate(folder / WEIGHTS, 4),
    "flipped weights": lambda folder: (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes()[::-1]),
    "half a warm-up": lambda folder: os.truncate(write_warmup(folder, "", ["a"]), 20),
    "failing warm-up": lambda folder: write_warmup(folder, "parse", ["one"]),
}


def watch(base):
    return Repository(lambda: configure_models([base], {}))


def settle(models):
    models.poll()
    models.poll()


def number(models, **which):
    return models.find("echo", **which).signature("").run({"text": np.array([b"a"], object)})["number"][0]


def test_a_push_and_a_rollback_under_load_lose_no_request(base, echoes, serve, quick_polls):
    stop = threading.Event()

    def ask():
        seen = []
        while not stop.wait(0.005):
            status, body = predict(server.url, inputs=["a"])
            assert status == 200, body
            if seen[-1:] != body["outputs"]["number"]:
                seen += body["outputs"]["number"]
                reached.add(len(seen))
        return seen

    def states():
        listed = call(server.url, "/v1/models/echo").body["model_version_status"]
        return {entry["version"]: entry["state"] for entry in listed}

    reached, export = set(), echoes(2)
    with serve([base]) as server, ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(ask) for _ in range(4)]
        try:
            eventually(lambda: 1 in reached)
            publish(export, base, 2)
            eventually(lambda: states() == {"2": "AVAILABLE", "1": "END"} and 2 in reached)
            shutil.rmtree(base / "2")
            eventually(lambda: states() == {"2": "END", "1": "AVAILABLE"} and 3 in reached)
        finally:
            stop.set()
        assert [1, 2, 1] in [client.result() for client in clients]


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_version_is_passed_over_until_it_is_mended(base, echoes, damage, caplog):
    models = watch(base)
    DAMAGE[damage](publish(echoes(2), base, 2))
    settle(models)
    settle(models)
    (failed,) = models.statuses("echo", 2)
    assert number(models) == 1 and failed.status.error_code and failed.status.error_message
    assert failed.status.error_message != "Graph execution error:"
    assert caplog.text.count("passed over version 2") == 1

    shutil.rmtree(base / "2")
    publish(echoes(2), base, 2)
    settle(models)
    assert number(models) == 2


def test_a_folder_that_is_still_changing_is_not_loaded(base, echoes):
    models = watch(base)
    folder = publish(echoes(2), base, 2)
    for size in range(1, 4):
        (folder / "growing").write_bytes(b"x" * size)
        models.poll()
        assert number(models) == 1
    models.poll()
    assert number(models) == 2


def test_a_start_falls_back_on_the_newest_version_that_loads(base, echoes):
    DAMAGE["half a graph"](publish(echoes(2), base, 10))
    assert number(watch(base)) == 1
    shutil.rmtree(base / "1")
    with pytest.raises(InputError, match="no version that loads\nversion 10: "):
        watch(base)


def test_versions_are_numbers_not_names(base, echoes):
    publish(echoes(1), base, 9)
    publish(echoes(2), base, "00010")
    publish(echoes(1), base, "11.tmp")
    assert watch(base).find("echo").version == 10


def test_a_number_that_is_used_again_is_loaded_again(base, echoes):
    models = watch(base)
    shutil.rmtree(base / "1")
    publish(echoes(2), base, 1)
    settle(models)
    assert number(models, version=1) == 2


def test_it_serves_on_when_the_folder_is_gone(base, caplog):
    configs = configure_models([base], {})
    models = Repository(lambda: configs)
    shutil.rmtree(base)
    settle(models)
    assert number(models) == 1 and caplog.text.count("serving on as before") == 1


def test_an_unloaded_version_is_freed_after_its_last_request(base, echoes):
    models = watch(base)
    signature = models.find("echo").signature("")
    session = weakref.ref(signature._session)
    publish(echoes(2), base, 2)
    settle(models)
    assert session() is not None
    del signature
    assert session() is None


def test_an_unloaded_version_leaves_no_graph_and_no_thread(base, echoes):
    before = set(threading.enumerate())
    models = watch(base)
    (thread,) = (each for each in set(threading.enumerate()) - before if "version" in each.name)
    graph = weakref.ref(models.find("echo").signature("")._session.graph)
    publish(echoes(2), base, 2)
    settle(models)
    release_memory()
    thread.join(30)
    assert graph() is None and not thread.is_alive()


def test_edits_of_the_model_config_take_effect(base, echoes):
    def write(extra):
        config.write_text(f"model_config_list {{ config {{ name: 'echo' base_path: 'echo' {extra} }} }}")

    config = base.parent / "models.config"
    publish(echoes(2), base, 2)
    write("model_version_policy { specific { versions: 1 } } version_labels { key: 'stable' value: 1 }")
    models = Repository(lambda: read_models(config))
    assert number(models) == number(models, label="stable") == 1

    write("model_version_policy { latest { num_versions: 2 } } version_labels { key: 'stable' value: 2 }")
    settle(models)
    assert (number(models, label="stable"), number(models, version=1)) == (2, 1)

    write("half an edit {")
    settle(models)
    assert number(models, label="stable") == 2

    write("")
    settle(models)
    with pytest.raises(RequestError, match=r"Specific\(echo, 1\)"):
        number(models, version=1)
