"""A pretrained sentence encoder as a Keras layer, from raw strings to unit vectors."""

import os
from typing import Any, Self

import keras
import msgspec
import tensorflow as tf

from tfdialog.nn.encoder.files import find_encoder, refusing
from tfdialog.nn.encoder.modules import EncoderSettings, read_modules
from tfdialog.nn.encoder.pieces import tokenize
from tfdialog.nn.encoder.transformer import load_transformer, packed_bert
from tfdialog.runs import migrate

_PIECES_AT_ONCE = 768  # with padding; more would put texts of unlike length together
_PARTS = ("backbone", "pieces")


@keras.saving.register_keras_serializable("tfdialog")
class PretrainedEncoder(keras.layers.Layer):
    """A keras-hub backbone with its tokenizer. Both are saved with the model that holds this layer.

    Args:
        backbone: Maps `token_ids` and `padding_mask` to a vector for each word piece.
        pieces: Its tokenizer, as `Pieces` or from keras-hub.
        settings: What is done before and after those two.
    """

    def __init__(self, backbone: Any, pieces: Any, settings: EncoderSettings) -> None:
        super().__init__()
        self.backbone, self.pieces, self.settings = backbone, pieces, settings
        self.source, self.width, self.prompt_pieces = settings.source, settings.width, settings.prompt_pieces
        self.dense, inputs = [], backbone.hidden_dim * len(settings.pooling)
        for units, activation in settings.projections:
            if units:
                self.dense.append(keras.layers.Dense(units, activation))
                self.dense[-1].build((None, inputs))
                inputs = units
        self.trainable = False  # only an intent model tunes it, in a stage of its own
        # Traced once, since a transformer takes seconds to trace and a model calls this in several places.
        strings = tf.TensorSpec([None], tf.string)
        self.encode = tf.function(self._encode, input_signature=[strings], autograph=False)
        self.built = True

    @classmethod
    def from_name(cls, name: str | os.PathLike[str]) -> Self:
        """Loads `minilm`, `multilingual`, a name on the Hugging Face hub, or a folder."""
        folder, source = find_encoder(name)
        with refusing(source.name, folder):
            transformer = load_transformer(folder)
            settings, dense_weights = read_modules(folder, source, transformer)
            encoder = cls(transformer.backbone, transformer.pieces, settings)
            for dense, weights in zip(encoder.dense, dense_weights, strict=True):
                dense.set_weights(weights)
            encoder.encode.get_concrete_function()
        return encoder

    def split(self, text: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """The ids [N, pieces] of texts [N], with the prompt but no marks, and whether each was cut [N]."""
        text, limit = tf.strings.unicode_transcode(text, "UTF-8", "UTF-8"), self.settings.max_pieces - 2
        blank = tf.strings.regex_full_match(text, r"[\pZ\p{Cc}\p{Cf}]*")
        ids = tokenize(self.pieces, tf.where(blank, "", self.settings.prompt + text), self.settings.lowercase)
        return ids[:, :limit], ids.row_lengths() > limit

    def marked(self, ids: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Ids [N, pieces] between the start and end marks and padded, and their lengths [N]."""
        start, end = (
            tf.fill([ids.nrows(), int(mark is not None)], mark or 0)
            for mark in (getattr(self.pieces, f"{name}_token_id", None) for name in ("start", "end"))
        )
        ids = tf.concat([start, ids, end], 1)
        return ids.to_tensor(), tf.cast(ids.row_lengths(), tf.int32)

    def pool(self, ids: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        """Unit vectors [N, D] of `marked` ids."""
        real = tf.range(tf.shape(ids)[1])[None] < lengths[:, None]
        text, position = tf.unstack(tf.cast(tf.where(real), tf.int32), 2, axis=1)
        pieces, count, last = self._piece_vectors(ids, real), tf.size(lengths), tf.gather(lengths, text) - 1
        skipped = 1 + self.prompt_pieces if self.settings.prompt and not self.settings.pools_prompt else 0
        first = tf.minimum(skipped, last)

        def pooled(mode: str) -> tf.Tensor:
            counted = {"first": position == first, "last": position == last}.get(mode, position >= first)
            segment = tf.where(counted, text, -1)  # -1 is no segment
            if mode == "max":
                return tf.math.unsorted_segment_max(pieces, segment, count)
            weight = tf.cast(position * int(mode == "weighted") + 1, tf.float32)[:, None]
            sums, total = (tf.math.unsorted_segment_sum(x, segment, count) for x in (pieces * weight, weight))
            return sums * tf.math.rsqrt(total) if mode == "root" else tf.math.divide_no_nan(sums, total)

        vectors, dense = tf.concat([pooled(mode) for mode in self.settings.pooling], 1), iter(self.dense)
        for units, _ in self.settings.projections:
            vectors = next(dense)(vectors) if units else tf.math.l2_normalize(vectors, 1)
        return tf.math.l2_normalize(vectors[:, : self.width], 1)

    def _piece_vectors(self, ids: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
        """The backbone's vectors [P, D] of the pieces that are `real`."""
        if type(self.backbone).__name__ == "BertBackbone":
            return packed_bert(self.backbone, ids, real, self.settings.activation, self.settings.epsilon)
        inputs = {"token_ids": ids, "padding_mask": tf.cast(real, tf.int32), "segment_ids": 0 * ids}
        output = self.backbone({name: inputs[name] for name in self.backbone.input}, training=False)
        return tf.gather_nd(output["sequence_output"] if isinstance(output, dict) else output, tf.where(real))

    def _encode(self, text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Vectors [N, D] of texts [N], zero for a blank one, whether each was cut, and its bytes a piece.

        Each distinct text is encoded once, in a batch with others of about its length.
        """
        distinct, which = tf.unique(text)
        pieces, truncated = self.split(distinct)
        ids, lengths = self.marked(pieces)
        lengths, order = tf.math.top_k(lengths, tf.size(lengths))
        ids = tf.gather(ids, order)

        def encode_batch(done: tf.Tensor, step: tf.Tensor, vectors: tf.TensorArray) -> Any:
            longest = tf.maximum(lengths[done], 1)
            similar = tf.reduce_sum(tf.cast(lengths[done:] * 3 >= lengths[done] * 2, tf.int32))
            rows = slice(done, done + tf.clip_by_value(_PIECES_AT_ONCE // longest, 1, similar))
            return rows.stop, step + 1, vectors.write(step, self.pool(ids[rows, :longest], lengths[rows]))

        vectors = tf.TensorArray(
            tf.float32, 1, dynamic_size=True, infer_shape=False, element_shape=[None, self.width]
        ).write(0, tf.zeros([0, self.width]))
        vectors = tf.while_loop(lambda done, *_: done < tf.size(lengths), encode_batch, (0, 1, vectors))[2]
        vectors = tf.gather(vectors.concat(), tf.math.invert_permutation(order))
        vectors *= tf.cast(pieces.row_lengths() > 0, tf.float32)[:, None]
        size = tf.strings.length(tf.strings.regex_replace(distinct, " ", ""))
        own_pieces = tf.maximum(pieces.row_lengths() - self.prompt_pieces, 1)
        piece_bytes = tf.cast(size, tf.float32) / tf.cast(own_pieces, tf.float32)
        return tf.gather(vectors, which), tf.gather(truncated, which), tf.gather(piece_bytes, which)

    def get_config(self) -> dict[str, Any]:
        parts = {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in _PARTS}
        return parts | msgspec.to_builtins(self.settings)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        import keras_hub  # noqa: F401  (registers its classes, and takes a second that other models need not wait)

        backbone, pieces = (keras.saving.deserialize_keras_object(config[name]) for name in _PARTS)
        settings = migrate.encoder_settings(config, backbone.hidden_dim)
        return cls(backbone, pieces, msgspec.convert(settings, EncoderSettings))
