"""The forward pass of a keras-hub BERT, on its own weights, with no matrix product spent on padding.

keras-hub's layers work on padded [texts, pieces, width] tensors, where TensorFlow cannot fuse the biases and
activations with the products. Here the P real pieces are the rows of one matrix. Only attention is padded.
"""

from typing import Any

import tensorflow as tf

_NOT_ATTENDED = -1e9
_ACTIVATIONS = {
    "gelu": lambda x: 0.5 * x * (1 + tf.math.erf(x * 0.5**0.5)),  # twice as fast as `tf.nn.gelu`
    "gelu_tanh": lambda x: tf.nn.gelu(x, approximate=True),
    "relu": tf.nn.relu,
    "silu": lambda x: x * tf.sigmoid(x),
}


def packed_bert(bert: Any, ids: tf.Tensor, real: tf.Tensor, activation: str, epsilon: float) -> tf.Tensor:
    """The vectors [P, D] of those pieces of `ids` [N, L] that are `real` [N, L], text after text."""
    heads, width, length = bert.num_heads, bert.hidden_dim, tf.shape(ids)[1]
    head, head_width = tf.range(heads), width // heads
    cells = tf.cast(tf.where(real), tf.int32)
    text, position = tf.unstack(cells, 2, axis=1)

    # One gather both pads and transposes, and another undoes that. Padding repeats the piece before it.
    piece = tf.reshape(tf.cumsum(tf.cast(tf.reshape(real, [-1]), tf.int32)) - 1, tf.shape(ids))
    to_heads = piece[:, None, :] * heads + head[:, None]  # [N, heads, L]
    from_heads = (text[:, None] * heads + head) * length + position[:, None]  # [P, heads]
    mask = tf.where(real, 0.0, _NOT_ATTENDED)[:, None, None, :]

    def rearranged(x: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.reshape(x, [-1, head_width]), rows)

    def attended(x: tf.Tensor, *projections: Any) -> tf.Tensor:
        query, key, value = (rearranged(_dense(x, *weights), to_heads) for weights in projections)
        attention = tf.nn.softmax(tf.matmul(query, key, transpose_b=True) * head_width**-0.5 + mask)
        return tf.reshape(rearranged(tf.matmul(attention, value), from_heads), [-1, width])

    positions = bert.position_embedding.position_embeddings[:length] + bert.segment_embedding.embeddings[0]
    x = tf.gather(bert.token_embedding.embeddings.value, tf.gather_nd(ids, cells))
    x = _layer_norm(x + tf.gather(positions, position), bert.embeddings_layer_norm.weights, epsilon)
    for layer in bert.transformer_layers:
        pairs = zip(layer.weights[::2], layer.weights[1::2], strict=True)
        query, key, value, output, first_norm, second_norm, widening, narrowing = pairs
        x = _layer_norm(x + _dense(attended(x, query, key, value), *output), first_norm, epsilon)
        hidden = _ACTIVATIONS[activation](_dense(x, *widening))
        x = _layer_norm(x + _dense(hidden, *narrowing), second_norm, epsilon)
    return x


def _dense(x: tf.Tensor, kernel: Any, bias: Any) -> tf.Tensor:
    return tf.nn.bias_add(tf.matmul(x, tf.reshape(kernel, [x.shape[1], -1])), tf.reshape(bias, [-1]))


def _layer_norm(x: tf.Tensor, weights: Any, epsilon: float) -> tf.Tensor:
    scale, shift = weights
    x -= tf.reduce_mean(x, 1, keepdims=True)
    x *= tf.math.rsqrt(tf.reduce_mean(tf.square(x), 1, keepdims=True) + epsilon)
    return tf.nn.bias_add(x * scale, shift)
