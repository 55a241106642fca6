import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tfdialog import KeepMaskCell
from tfdialog.nn.recurrence import pack

RANDOM = np.random.default_rng(0)
WORDS = RANDOM.normal(size=(4, 6, 5)).astype(np.float32)
LENGTHS = np.array([3, 6, 0, 5])
REAL = np.arange(6) < LENGTHS[:, None]


def random_cell(**options):
    cell = KeepMaskCell(7, **options)
    cell.build((None, 5 + cell.keep_given))
    random = np.random.default_rng(1)
    cell.set_weights([random.normal(0, 0.6, weight.shape) for weight in cell.weights])
    cell.choice_bias.assign([0, 0])
    cell.actor_bias.assign(np.zeros(cell.actor_units))
    return cell


def plain_lstm(cell):
    lstm = keras.layers.LSTM(cell.units, return_sequences=True)
    lstm.build((None, None, 5))
    lstm.set_weights(cell.get_weights()[:3])
    return lstm


def value_and_gradients(function, words, weights):
    words = tf.constant(words)
    with tf.GradientTape() as tape:
        tape.watch(words)
        value = function(words)
        loss = tf.reduce_sum(tf.sin(3 * value))
    return [value, *map(tf.convert_to_tensor, tape.gradient(loss, [words, *weights]))]


def assert_all_close(ours, theirs):
    for our, their in zip(ours, theirs, strict=True):
        assert np.abs(their).max() > 0.01
        assert_allclose(our, their, atol=2e-5)


def test_masking_equals_a_plain_lstm_on_the_kept_words_in_values_and_gradients():
    cell, keep = random_cell(keep_given=True), np.float32([1, 0, 0, 1, 1, 0])
    lstm, flags = plain_lstm(cell), np.broadcast_to(keep[:, None], (4, 6, 1))
    assert_all_close(
        value_and_gradients(
            lambda w: keras.layers.RNN(cell)(tf.concat([w, flags], 2)), WORDS, cell.weights[:3]
        ),
        value_and_gradients(lambda w: lstm(tf.gather(w, [0, 3, 4], axis=1))[:, -1], WORDS, lstm.weights),
    )


def test_the_packed_loop_and_its_own_gradient_equal_keras():
    cell, packing = random_cell(), pack(LENGTHS)
    lstm, which = plain_lstm(cell), packing.row * 6 + packing.step
    assert_all_close(
        value_and_gradients(
            lambda w: cell.read_all(tf.reshape(w, [24, 5]), which, packing), WORDS, cell.weights[:3]
        ),
        value_and_gradients(lambda w: tf.gather(tf.reshape(lstm(w), [24, 7]), which), WORDS, lstm.weights),
    )


@pytest.mark.parametrize("sees_word", [False, True])
def test_the_packed_policy_equals_the_cell_inside_keras(sees_word):
    cell, packing = random_cell(return_keep=True, sees_word=sees_word), pack(LENGTHS)
    output = keras.layers.RNN(cell, return_sequences=True)(WORDS, mask=tf.constant(REAL)).numpy()
    expected = output[packing.row, packing.step]
    which = packing.row * 6 + packing.step
    candidates, keep = cell.roll_out(WORDS.reshape(24, 5), which, packing, tf.zeros(LENGTHS.sum()))
    assert 0 < np.mean(keep) < 1
    assert_array_equal(keep, expected[:, -1])
    assert_allclose(candidates[keep], expected[keep.numpy(), :-1], atol=1e-5)


def test_padding_changes_nothing_and_the_cell_survives_saving(tmp_path):
    ids = keras.Input((None,), dtype="int32")
    model = keras.Model(
        ids, keras.layers.RNN(random_cell())(keras.layers.Embedding(9, 5, mask_zero=True)(ids))
    )
    model.save(tmp_path / "cell.keras")
    loaded = keras.saving.load_model(tmp_path / "cell.keras")
    alone = model(np.array([[3, 1, 4, 1, 5]]))
    assert np.abs(alone).max() > 0
    assert_allclose(loaded(np.array([[3, 1, 4, 1, 5, 0, 0, 0]])), alone, atol=1e-6)


def test_a_new_actor_keeps_everything_and_samples_by_its_probabilities_while_training():
    cell = KeepMaskCell(3, return_keep=True)
    layer, words = keras.layers.RNN(cell), np.ones((4000, 1, 2), np.float32)
    assert np.all(layer(words)[:, -1] == 1)
    probability = tf.nn.softmax(cell.actor_logits(tf.zeros([1, 3]), cell.actor_word_input(words[0])))[0, 1]
    assert np.mean(layer(words, training=True)[:, -1]) == pytest.approx(float(probability), abs=0.03)
