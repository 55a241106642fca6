"""A pretrained sentence encoder from keras-hub, from raw strings to unit vectors."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import keras
import msgspec
import tensorflow as tf

from tfdialog.encoders import EncoderSource, find_encoder
from tfdialog.errors import InputError
from tfdialog.layers.packed_bert import packed_bert

_PIECES_AT_ONCE = 768  # with padding; more would put texts of unlike length together
_MOST_PIECES = 512
_POOLINGS = {"pooling_mode_cls_token": "first", "pooling_mode_lasttoken": "last"}


@keras.saving.register_keras_serializable("tfdialog")
class PretrainedEncoder(keras.layers.Layer):
    """A keras-hub backbone with its tokenizer. Both are saved with the model that holds this layer.

    Args:
        backbone: Maps `token_ids` and `padding_mask` to a vector for each word piece.
        pieces: Its tokenizer.
        pooling: Whether a text's vector is the `mean` of its pieces' vectors, the `first` or the `last`.
        max_pieces: A text is cut to this many pieces, the start and end marks included.
        source: The fields of an `EncoderSource`.
    """

    def __init__(
        self,
        backbone: Any,
        pieces: Any,
        pooling: str,
        max_pieces: int,
        source: Mapping[str, str],
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.backbone, self.pieces = backbone, pieces
        self.pooling, self.max_pieces, self.source = pooling, max_pieces, EncoderSource(**source)
        self.width: int = backbone.hidden_dim
        self.trainable = False  # it has a training stage of its own, `models.encoder_tuning`
        # Traced once, since a transformer takes seconds to trace and a model calls this in several places.
        strings = tf.TensorSpec([None], tf.string)
        self.encode = tf.function(self._encode, input_signature=[strings], autograph=False)
        self.built = True

    @classmethod
    def from_name(cls, name: str | os.PathLike[str]) -> Self:
        """Loads `minilm`, `multilingual`, a name on the Hugging Face hub, or a folder."""
        folder, source = find_encoder(name)
        try:
            backbone, pieces = _load(folder)
            pooling = _read_json(folder / "1_Pooling" / "config.json")
            limits = (
                _read_json(folder / "sentence_bert_config.json").get("max_seq_length"),
                getattr(backbone, "max_sequence_length", None),
                _MOST_PIECES,
            )
            chosen = next((mode for key, mode in _POOLINGS.items() if pooling.get(key)), "mean")
            encoder = cls(backbone, pieces, chosen, min(filter(None, limits)), msgspec.to_builtins(source))
            encoder.encode.get_concrete_function()
        except Exception as error:  # keras-hub has no error of its own for files that it cannot use
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"keras-hub cannot load {source.name} as a text encoder. It reads BERT, DistilBERT, RoBERTa "
                f"and XLM-RoBERTa models with safetensors weights, among others. It said: {cause}"
            ) from None
        return encoder

    def split(self, text: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """The ids [N, pieces] of texts [N], without start and end marks, and whether each was cut [N]."""
        pieces = self.pieces
        # A SentencePiece model that was made eagerly is freed whenever a seed is set, since that clears
        # TensorFlow's cache of kernels. One that is made inside the graph is made again.
        if proto := getattr(pieces, "proto", None):
            pieces = type(pieces).from_config(pieces.get_config() | {"proto": proto})
        ids = pieces.tokenize(text)
        return ids[:, : self.max_pieces - 2], ids.row_lengths() > self.max_pieces - 2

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
        position = tf.range(tf.shape(ids)[1])[None]
        real = position < lengths[:, None]
        pooled = {"mean": real, "first": real & (position == 0), "last": position == lengths[:, None] - 1}
        cells = tf.where(real)
        counted = tf.gather_nd(tf.cast(pooled[self.pooling], tf.int32), cells)  # a GPU gathers no booleans
        text = tf.where(counted > 0, cells[:, 0], -1)  # -1 is no segment
        sums = tf.math.unsorted_segment_sum(self._piece_vectors(ids, real), text, tf.size(lengths))
        return tf.math.l2_normalize(sums, 1)

    def _piece_vectors(self, ids: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
        """The backbone's vectors [P, D] of the pieces that are `real`."""
        if type(self.backbone).__name__ == "BertBackbone":
            return packed_bert(self.backbone, ids, real)
        inputs = {"token_ids": ids, "padding_mask": tf.cast(real, tf.int32), "segment_ids": 0 * ids}
        output = self.backbone({name: inputs[name] for name in self.backbone.input}, training=False)
        return tf.gather_nd(output["sequence_output"] if isinstance(output, dict) else output, tf.where(real))

    def _encode(self, text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Vectors [N, D] of texts [N], zero for a blank one, whether each was cut, and its bytes a piece.

        Each distinct text is read once, together with others of about its length.
        """
        distinct, which = tf.unique(text)
        pieces, truncated = self.split(distinct)
        ids, lengths = self.marked(pieces)
        lengths, order = tf.math.top_k(lengths, tf.size(lengths))
        ids = tf.gather(ids, order)

        def read_some(done: tf.Tensor, step: tf.Tensor, vectors: tf.TensorArray) -> Any:
            longest = tf.maximum(lengths[done], 1)
            similar = tf.reduce_sum(tf.cast(lengths[done:] * 3 >= lengths[done] * 2, tf.int32))
            rows = slice(done, done + tf.clip_by_value(_PIECES_AT_ONCE // longest, 1, similar))
            return rows.stop, step + 1, vectors.write(step, self.pool(ids[rows, :longest], lengths[rows]))

        vectors = tf.TensorArray(
            tf.float32, 1, dynamic_size=True, infer_shape=False, element_shape=[None, self.width]
        ).write(0, tf.zeros([0, self.width]))
        vectors = tf.while_loop(lambda done, *_: done < tf.size(lengths), read_some, (0, 1, vectors))[2]
        vectors = tf.gather(vectors.concat(), tf.math.invert_permutation(order))
        vectors *= tf.cast(pieces.row_lengths() > 0, tf.float32)[:, None]
        size = tf.strings.length(tf.strings.regex_replace(distinct, " ", ""))
        piece_bytes = tf.cast(size, tf.float32) / tf.cast(tf.maximum(pieces.row_lengths(), 1), tf.float32)
        return tf.gather(vectors, which), tf.gather(truncated, which), tf.gather(piece_bytes, which)

    def get_config(self) -> dict[str, Any]:
        return {
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            "pieces": keras.saving.serialize_keras_object(self.pieces),
            "pooling": self.pooling,
            "max_pieces": self.max_pieces,
            "source": msgspec.to_builtins(self.source),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        import keras_hub  # noqa: F401  (registers its classes, and takes a second that other models need not wait)

        parts = {name: keras.saving.deserialize_keras_object(config[name]) for name in ("backbone", "pieces")}
        return cls(**config | parts)


def _load(folder: Path) -> tuple[Any, Any]:
    """The backbone and the tokenizer in a folder."""
    import keras_hub

    backbone = keras_hub.models.Backbone.from_preset(str(folder))
    # Some multilingual BERTs have XLM-RoBERTa's vocabulary, which keras-hub does not look for.
    if (vocabulary := folder / "sentencepiece.bpe.model").is_file():
        return backbone, keras_hub.tokenizers.XLMRobertaTokenizer(vocabulary.read_bytes())
    pieces = keras_hub.tokenizers.Tokenizer.from_preset(str(folder))
    # An uncased BERT was trained without accents unless its files say otherwise, but keras-hub keeps them.
    stated = _read_json(folder / "tokenizer_config.json")
    if stated and getattr(pieces, "lowercase", False) and stated.get("strip_accents") is not False:
        pieces.strip_accents = True
    return backbone, pieces


def _read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.is_file() else {}
