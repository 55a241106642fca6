import keras
import pytest
import tensorflow as tf
from tensorflow.python.framework.config import is_op_determinism_enabled

from tfdialog.nn.fitting import describe_devices, op_determinism
from tfdialog.nn.recurrence import Recurrence, pack


@pytest.fixture
def gpus(monkeypatch):
    """The GPUs that TensorFlow is said to see."""
    found = []
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: found)
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: {"device_name": gpu})
    return found


@pytest.mark.parametrize(
    ("setting", "visible", "expected"),
    [("auto", [], True), ("auto", ["T4"], False), (True, ["T4"], True), (False, [], False)],
)
def test_determinism_follows_the_setting_and_ends_with_training(gpus, setting, visible, expected):
    gpus += visible
    with op_determinism(setting):
        assert is_op_determinism_enabled() == expected
    assert not is_op_determinism_enabled()


def test_the_devices_are_named(gpus):
    assert describe_devices(1) == "the CPU (TensorFlow sees no GPU)"
    gpus += ["T4", "T4"]
    assert describe_devices(4) == "2 GPUs (T4), with 4 replicas in all"


def test_keras_grus_never_get_an_empty_batch(monkeypatch):
    shapes, call = [], keras.layers.GRU.inner_loop

    def recording(self, sequences, *args, **kwargs):
        shapes.append(tuple(sequences.shape))
        return call(self, sequences, *args, **kwargs)

    monkeypatch.setattr(keras.layers.GRU, "inner_loop", recording)
    states = Recurrence(3, 4).run(tf.zeros([0, 3]), pack(tf.zeros([0], tf.int32)), padded=True)
    assert (shapes, states.shape) == ([(1, 1, 3)], (0, 4))
