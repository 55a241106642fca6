"""Whatever stops a run, the published version stays whole and the same command ends where it would have."""

import errno
import os
import resource
import signal
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.pipeline import toy
from tfdialog import train
from tfdialog.data import atomic
from tfdialog.errors import RunFailure
from tfdialog.runs.folder import RunFolder

SETTINGS = {"seed": 1, "fit.decay": 0.5}


def weights(run):
    return keras.saving.load_model(run / "model.keras", compile=False).table.numpy()


@pytest.fixture(scope="module")
def unbroken(posts, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        toy.install(patch.setitem)
        return weights(train("toy", posts, tmp_path_factory.mktemp("whole") / "run", set=SETTINGS).folder)


def test_sigkill_within_an_epoch_and_then_within_the_export(toy_run, posts, moments, contents, unbroken):
    before = contents(toy_run / "serving")
    command = [sys.executable, toy.__file__, "train", "toy", posts, "--out", toy_run]
    command += [f"--set={key}={value}" for key, value in SETTINGS.items()]
    for moment in ("step 9", "export"):
        killed = subprocess.run(
            command, env=os.environ | {"TOY_DIES_AT": moment}, capture_output=True, text=True
        )
        assert killed.returncode == -signal.SIGKILL, killed.stderr
        assert contents(toy_run / "serving") == before
    assert "resuming training at step 9" in killed.stderr

    (toy_run / "artifacts/.partial-trained-with-other-settings").mkdir()
    assert train("toy", posts, toy_run, set=SETTINGS).version == 2
    assert moments == ["export"]
    np.testing.assert_array_equal(weights(toy_run), unbroken)
    assert not [*toy_run.rglob(".partial-*"), *toy_run.rglob("*.checkpoints")]


def test_a_disk_that_fills_at_every_write_in_turn(toy_run, posts, contents, monkeypatch):
    """Each attempt gets past one more rename than the last, and must leave a run that is whole."""
    first, commit, failed = contents(toy_run / "serving/1"), atomic.commit, set()

    def commit_or_fail(draft, path):
        if ".partial-" not in str(path) and path not in failed:
            failed.add(path)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        commit(draft, path)

    monkeypatch.setattr(atomic, "commit", commit_or_fail)
    settings = {"rl.scale": 2}
    for _ in range(20):
        try:
            train("toy", posts, toy_run, set=settings)
            break
        except RunFailure as error:
            assert "No space left" in str(error)
        version = RunFolder.open(toy_run).published()
        assert version.report["version"] == version.number
        assert (version.saved_model / "saved_model.pb").is_file()
        assert contents(toy_run / "serving/1") == first
    assert {path.parent.name for path in failed} == {"artifacts", "versions", "serving", "run"}
    assert [version.number for version in RunFolder.open(toy_run).versions] == [1, 2]
    np.testing.assert_array_equal(weights(toy_run), 2 * weights(toy_run / "versions/1"))


@pytest.mark.parametrize("room", [200, 10_000])
def test_writes_that_the_system_refuses(toy_run, posts, contents, unbroken, room):
    """A limit on file size fails real writes midway: with the least room, TensorBoard's too."""
    before, limits = contents(toy_run / "serving"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(RunFailure, match="Make room, and the same command will resume"):
            train("toy", posts, toy_run, set=SETTINGS)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not tf.summary.scalar("unwritten", 0, step=0)  # No broken writer is left as the default.
    assert contents(toy_run / "serving") == before
    train("toy", posts, toy_run, set=SETTINGS)
    np.testing.assert_array_equal(weights(toy_run), unbroken)
