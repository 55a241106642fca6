"""A frozen encoder's vector of each turn, computed once however many epochs and steps read that turn."""

import contextlib
import contextvars
import functools
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfdialog.nn.encoder.layer import PretrainedEncoder
from tfdialog.progress import track
from tfdialog.text.words import as_tensor

VectorsOf = Callable[[tf.Tensor], tf.Tensor]
"""From texts [N] to their vectors [N, D]."""

_MOST_CACHED_BYTES = 2**30
_TEXTS_AT_ONCE = 1024
_SCALE = 4.0  # a unit vector's entries are too small beside a GRU's
_uncached = contextvars.ContextVar("uncached", default=False)


@contextlib.contextmanager
def uncached() -> Iterator[None]:
    """A graph that is traced inside holds the encoder itself and calls no Python, as an export must."""
    token = _uncached.set(True)
    try:
        yield
    finally:
        _uncached.reset(token)


class TurnVectors:
    """Reads turns with an encoder, through a cache that the models of one process share.

    It is no layer, so that a model and its ranker can both use it while only the model saves the encoder.
    Without an encoder, a vector has the width 0.
    """

    def __init__(self, encoder: PretrainedEncoder | None) -> None:
        self.encoder, self.width = encoder, encoder.width if encoder else 0

    def __call__(self, text: tf.Tensor) -> tf.Tensor:
        """The vectors [N, D] of texts [N]."""
        return self.encode(text)[0] if self.encoder else tf.zeros([tf.size(text), 0])

    def encode(self, text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The vectors [N, D] of texts [N], and how many bytes each text has for one of its pieces [N]."""
        assert self.encoder
        encode = self.encoder.encode
        if _uncached.get():
            return encode(text)[::2]

        def encoded() -> tf.Tensor:
            vectors, _, piece_bytes = encode(new)
            return tf.concat([vectors, piece_bytes[:, None]], 1)

        new = tf.ensure_shape(tf.numpy_function(self._missing, [text], tf.string), [None])
        rows = tf.cond(tf.size(new) > 0, encoded, lambda: tf.zeros([0, self.width + 1]))
        rows = tf.numpy_function(self._look_up, [text, new, tf.stop_gradient(rows)], tf.float32)
        rows = tf.ensure_shape(rows, [None, self.width + 1])
        return rows[:, :-1], rows[:, -1]

    def forget(self) -> None:
        """Call this when the encoder's weights have changed, so that the cache for the new ones is found."""
        vars(self).pop("_cache", None)

    def prepare(self, texts: Iterable[str]) -> None:
        """Fills the cache. That is quicker than batch by batch, since texts of one length go together."""
        if not self.encoder:
            return
        cache, wanted = self._cache, dict.fromkeys(text.encode(errors="replace") for text in texts)
        new = sorted([text for text in wanted if text not in cache][: self._room()], key=len)
        for start in track(range(0, len(new), _TEXTS_AT_ONCE), "encoding turns"):
            self(tf.constant(new[start : start + _TEXTS_AT_ONCE]))

    def array(self, texts: Sequence[str]) -> np.ndarray:
        """The vectors [N, D] of many texts."""
        self.prepare(texts)
        chunks = (texts[start : start + _TEXTS_AT_ONCE] for start in range(0, len(texts), _TEXTS_AT_ONCE))
        return np.concatenate([self(as_tensor(chunk)) for chunk in chunks])

    def _missing(self, texts: np.ndarray) -> np.ndarray:
        return np.array([text for text in dict.fromkeys(texts) if text not in self._cache], object)

    def _look_up(self, texts: np.ndarray, new: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """The vectors of `texts`, from the cache or from those of the `new` ones, which it takes in."""
        found = dict(zip(new, vectors.copy(), strict=True))
        self._cache.update(list(found.items())[: self._room()])
        rows = [found[text] if text in found else self._cache[text] for text in texts]
        return np.array(rows, np.float32).reshape(-1, self.width + 1)

    def _room(self) -> int:
        """How many more vectors the cache takes."""
        return max(_MOST_CACHED_BYTES // (4 * self.width) - len(self._cache), 0)

    @functools.cached_property
    def _cache(self) -> dict[bytes, np.ndarray]:
        """The cache for this encoder's weights. It is found at first use, once a loaded model has them."""
        assert self.encoder
        checksums = tuple(zlib.crc32(weight.numpy().tobytes()) for weight in self.encoder.weights)
        return _cache_of(repr(self.encoder.settings), checksums)


@functools.lru_cache(8)  # enough for the folds of a cross-validation
def _cache_of(*_: Any) -> dict[bytes, np.ndarray]:
    """A cache outlives its model, since each step of a run loads the model anew."""
    return {}


class VectorProjection(keras.layers.Layer):
    """What turn vectors [N, D] add to a model's own [N, units].

    It starts at zero, so a trained model that gains an encoder starts from what it knew.
    """

    def __init__(self, width: int, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kernel = self.add_weight(shape=(width, units), initializer="zeros", name="kernel")
        self.built = True

    def call(self, vectors: tf.Tensor) -> tf.Tensor:
        return tf.matmul(_SCALE * vectors, self.kernel)
