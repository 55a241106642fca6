"""Tuning a pretrained encoder so that each class's texts lie close together."""

import math
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

from tfdialog.nn.encoder import PretrainedEncoder
from tfdialog.nn.optimizer import AdamWithSparseAdagrad
from tfdialog.progress import Progress

_BATCH_TEXTS = 32
_BATCH_PIECES = 2048  # bounds the memory that a batch of long texts takes
_MOST_TEXTS_READ = 30_000  # over all epochs, unless one epoch has more
_DROPPED_PIECES = 0.15
_COSINE_SCALE = 12.0
_WARM_UP = 0.1


def cosine_loss(vectors: tf.Tensor, centres: tf.Tensor, truth: tf.Tensor) -> tf.Tensor:
    """`-log softmax(12 * cos(vector, centre_k))` of the true class, for unit vectors [N, D]. [N]"""
    logits = _COSINE_SCALE * tf.matmul(vectors, tf.math.l2_normalize(centres, 1), transpose_b=True)
    return tf.nn.sparse_softmax_cross_entropy_with_logits(truth, logits)


def tune_encoder(
    encoder: PretrainedEncoder,
    text: np.ndarray,
    truth: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    epochs: int,
    learning_rate: float,
) -> None:
    """Trains the encoder's transformer layers, and leaves its table of word pieces as it is.

    Args:
        encoder: Changed in place.
        text: [N].
        truth: Class numbers [N].
        weights: Of each text's loss [N].
        means: The untuned vectors' class means [K, D], from which the loss's learned centres start.
        epochs: Fewer are taken if they would read more than 30,000 texts.
        learning_rate: The step size rises to this over the first tenth, and then falls to zero.
    """
    pieces = [np.array(row, np.int32) for row in tf.function(encoder.split)(tf.constant(text))[0].to_list()]
    rng = np.random.default_rng(keras.random.randint((), 0, 2**31 - 1).numpy())
    epochs = min(epochs, max(_MOST_TEXTS_READ // len(text), 1))
    batches = [batch for _ in range(epochs) for batch in _epoch(pieces, encoder.prompt_pieces, rng)]

    encoder.trainable = True
    table = encoder.backbone.token_embedding.embeddings
    centres = keras.Variable(means)
    trained = [centres, *(weight for weight in encoder.trainable_weights if weight is not table)]
    optimizer = AdamWithSparseAdagrad(learning_rate, global_clipnorm=5.0)
    optimizer.build(trained)
    signature = [tf.RaggedTensorSpec([None, None], tf.int32), tf.TensorSpec([None], tf.int64)]

    @tf.function(input_signature=signature, autograph=False)
    def step(ids: tf.RaggedTensor, rows: tf.Tensor) -> tf.Tensor:
        variables = [weight.value for weight in trained]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            losses = cosine_loss(encoder.pool(*encoder.marked(ids)), centres, tf.gather(truth, rows))
            loss = tf.reduce_sum(losses * tf.gather(weights.astype(np.float32), rows)) / _BATCH_TEXTS
        gradients = zip(tape.gradient(loss, variables), trained, strict=True)
        optimizer.apply_gradients([pair for pair in gradients if pair[0] is not None])
        return tf.reduce_mean(losses)

    try:
        with Progress("tuning the encoder", len(batches)) as progress:
            for done, (rows, ids) in enumerate(batches):
                rising, falling = (done + 1) / _WARM_UP, (len(batches) - done) / (1 - _WARM_UP)
                optimizer.learning_rate = learning_rate * min(rising, falling, len(batches)) / len(batches)
                lengths = np.array(list(map(len, ids)), np.int64)
                loss = step(tf.RaggedTensor.from_row_lengths(np.concatenate(ids), lengths), rows)
                progress.advance(note=f"loss {loss:.3f}")
    finally:
        encoder.trainable = False


def _epoch(
    pieces: list[np.ndarray], prompt: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Batches in random order: their rows, and the rows' ids with some dropped after the `prompt` first.

    A batch holds texts of about one length, since padding would else be most of the work.
    """
    kept = [ids[(rng.random(len(ids)) >= _DROPPED_PIECES) | (np.arange(len(ids)) < prompt)] for ids in pieces]
    kept = [some if len(some) > prompt else ids for some, ids in zip(kept, pieces, strict=True)]
    lengths = np.array([len(ids) + 2 for ids in kept])
    order = np.argsort(-lengths * np.exp(rng.normal(0, 0.12, len(kept))))
    batches, start = [], 0
    while start < len(order):
        size = min(_BATCH_TEXTS, math.ceil(_BATCH_PIECES / lengths[order[start]]))
        batches.append(order[start : start + size])
        start += size
    for number in rng.permutation(len(batches)):
        yield batches[number], [kept[row] for row in batches[number]]
