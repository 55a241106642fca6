"""A pretrained sentence encoder, from raw strings to unit vectors."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import msgspec
import tensorflow as tf

from tfdialog.encoders import EncoderSource, check_download, find_encoder, refusing
from tfdialog.encoders.files import Unsupported, read_json
from tfdialog.encoders.modules import read_modules
from tfdialog.encoders.transformer import load_bert, read_config
from tfdialog.encoders.vocabulary import check_size, read_vocabulary
from tfdialog.encoders.weights import check_weight
from tfdialog.nn.pieces import Pieces, respell

_NOT_ATTENDED = -1e9
_ACTIVATIONS = {
    "gelu": lambda x: 0.5 * x * (1 + tf.math.erf(x * 0.5**0.5)),  # twice as fast as `tf.nn.gelu`
    "gelu_tanh": lambda x: tf.nn.gelu(x, approximate=True),
    "relu": tf.nn.relu,
    "silu": lambda x: x * tf.sigmoid(x),
}
_PIECES_AT_ONCE = 768  # with padding; more would put texts of unlike length together
_MOST_PIECES = 512
_PARTS = ("backbone", "pieces")
_SETTINGS = (
    *("pooling", "max_pieces", "activation", "epsilon", "lowercase"),
    *("prompt", "prompt_pieces", "pools_prompt", "projections", "width"),
)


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


@keras.saving.register_keras_serializable("tfdialog")
class PretrainedEncoder(keras.layers.Layer):
    """A keras-hub backbone with its tokenizer. Both are saved with the model that holds this layer.

    Args:
        backbone: Maps `token_ids` and `padding_mask` to a vector for each word piece.
        pieces: Its tokenizer, as `Pieces` or from keras-hub.
        pooling: How the pieces' vectors become a text's: the `first`, the `last`, their `max`, their `mean`,
            a mean that is `weighted` by position, or their sum over the `root` of their number. Several are
            joined.
        max_pieces: A text is cut to this many pieces, the start and end marks included.
        source: The fields of an `EncoderSource`.
        activation: That of a BERT's layers, as `packed_bert` names it.
        epsilon: That of a BERT's layer norms.
        lowercase: Whether texts are put in lower case before the tokenizer gets them.
        prompt: It stands before each text that is not blank.
        prompt_pieces: How many pieces the prompt has.
        pools_prompt: Whether those pieces and the start mark count in the pooling.
        projections: The units and the activation of each dense layer after the pooling. One with no units
            scales the vector to unit length instead.
        width: So many of a vector's entries are kept. The default is all.
    """

    def __init__(
        self,
        backbone: Any,
        pieces: Any,
        pooling: str | Sequence[str],
        max_pieces: int,
        source: Mapping[str, str],
        activation: str = "gelu_tanh",
        epsilon: float = 1e-12,
        lowercase: bool = False,
        prompt: str = "",
        prompt_pieces: int = 0,
        pools_prompt: bool = True,
        projections: Sequence[tuple[int, str]] = (),
        width: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.backbone, self.pieces = backbone, pieces
        self.pooling = (pooling,) if isinstance(pooling, str) else tuple(pooling)
        self.max_pieces, self.source = max_pieces, EncoderSource(**source)
        self.activation, self.epsilon, self.lowercase = activation, epsilon, lowercase
        self.prompt, self.prompt_pieces, self.pools_prompt = prompt, prompt_pieces, pools_prompt
        self.projections = tuple((units, name) for units, name in projections)
        self.dense, inputs = [], backbone.hidden_dim * len(self.pooling)
        for units, name in projections:
            if units:
                self.dense.append(keras.layers.Dense(units, name))
                self.dense[-1].build((None, inputs))
                inputs = units
        self.width: int = width or inputs
        self.trainable = False  # it has a training stage of its own, `models.encoder_tuning`
        # Traced once, since a transformer takes seconds to trace and a model calls this in several places.
        strings = tf.TensorSpec([None], tf.string)
        self.encode = tf.function(self._encode, input_signature=[strings], autograph=False)
        self.built = True

    @classmethod
    def from_name(cls, name: str | os.PathLike[str]) -> Self:
        """Loads `minilm`, `multilingual`, a name on the Hugging Face hub, or a folder."""
        folder, source = find_encoder(name)
        with refusing(source.name, folder):
            backbone, pieces, arithmetic = _load(folder)
            settings, weights, limit, lowercase = read_modules(folder, backbone.hidden_dim)
            limit = limit or read_json(folder, "tokenizer_config.json").get("model_max_length")
            limit = min(filter(None, [limit, getattr(backbone, "max_sequence_length", None), _MOST_PIECES]))
            settings |= arithmetic | {"source": msgspec.to_builtins(source), "lowercase": lowercase}
            encoder = cls(backbone, pieces, max_pieces=int(limit), **settings)
            if encoder.prompt:
                prompt = tf.function(
                    lambda: encoder._tokenize(tf.constant([encoder.prompt])), autograph=False
                )
                encoder.prompt_pieces = int(tf.size(prompt()))
            if encoder.prompt_pieces + 2 >= limit:
                raise Unsupported(f"its limit of {limit} pieces leaves no room for a text")
            for dense, pair in zip(encoder.dense, weights, strict=True):
                dense.set_weights(pair)
            encoder.encode.get_concrete_function()
        return encoder

    def split(self, text: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """The ids [N, pieces] of texts [N], with the prompt but no marks, and whether each was cut [N]."""
        text = tf.strings.unicode_transcode(text, "UTF-8", "UTF-8")
        blank = tf.strings.regex_full_match(text, r"[\pZ\p{Cc}\p{Cf}]*")
        ids = self._tokenize(tf.where(blank, "", self.prompt + text))
        return ids[:, : self.max_pieces - 2], ids.row_lengths() > self.max_pieces - 2

    def _tokenize(self, text: tf.Tensor) -> tf.RaggedTensor:
        pieces = self.pieces
        text = respell(text, ["lower"] * self.lowercase)
        if hasattr(pieces, "suffix_indicator"):  # keras-hub's WordPiece, which leaves out BERT's cleaning
            text = respell(text, ["clean", "spaces"])
        # A SentencePiece model that was made eagerly is freed whenever a seed is set, since that clears
        # TensorFlow's cache of kernels. One that is made inside the graph is made again.
        if proto := getattr(pieces, "proto", None):
            pieces = type(pieces).from_config(pieces.get_config() | {"proto": proto})
        return pieces.tokenize(text)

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
        first = tf.minimum(1 + self.prompt_pieces if self.prompt and not self.pools_prompt else 0, last)

        def pooled(mode: str) -> tf.Tensor:
            counted = {"first": position == first, "last": position == last}.get(mode, position >= first)
            segment = tf.where(counted, text, -1)  # -1 is no segment
            if mode == "max":
                return tf.math.unsorted_segment_max(pieces, segment, count)
            weight = tf.cast(position * int(mode == "weighted") + 1, tf.float32)[:, None]
            sums, total = (tf.math.unsorted_segment_sum(x, segment, count) for x in (pieces * weight, weight))
            return sums * tf.math.rsqrt(total) if mode == "root" else tf.math.divide_no_nan(sums, total)

        vectors, dense = tf.concat([pooled(mode) for mode in self.pooling], 1), iter(self.dense)
        for units, _ in self.projections:
            vectors = next(dense)(vectors) if units else tf.math.l2_normalize(vectors, 1)
        return tf.math.l2_normalize(vectors[:, : self.width], 1)

    def _piece_vectors(self, ids: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
        """The backbone's vectors [P, D] of the pieces that are `real`."""
        if type(self.backbone).__name__ == "BertBackbone":
            return packed_bert(self.backbone, ids, real, self.activation, self.epsilon)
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
        own_pieces = tf.maximum(pieces.row_lengths() - self.prompt_pieces, 1)
        piece_bytes = tf.cast(size, tf.float32) / tf.cast(own_pieces, tf.float32)
        return tf.gather(vectors, which), tf.gather(truncated, which), tf.gather(piece_bytes, which)

    def settings(self) -> dict[str, Any]:
        """The arguments other than the backbone and its tokenizer."""
        settings = {name: getattr(self, name) for name in _SETTINGS}
        return settings | {"source": msgspec.to_builtins(self.source)}

    def get_config(self) -> dict[str, Any]:
        parts = {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in _PARTS}
        return parts | self.settings()

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        import keras_hub  # noqa: F401  (registers its classes, and takes a second that other models need not wait)

        parts = {name: keras.saving.deserialize_keras_object(config[name]) for name in _PARTS}
        return cls(**config | parts)


def _load(folder: Path) -> tuple[Any, Any, dict[str, Any]]:
    """The backbone and tokenizer of a Hugging Face folder or a keras-hub preset, and a BERT's settings."""
    complete, config = check_download(folder), read_json(folder, "config.json")
    if "class_name" not in config:
        config = read_config(folder, config)
        size, tokenizer = read_vocabulary(folder, config["vocab_size"], complete)
        arithmetic = {"activation": config["activation"], "epsilon": config["layer_norm_eps"]}
        return load_bert(folder, config, size), Pieces(**tokenizer), arithmetic
    import keras_hub

    backbone = keras_hub.models.Backbone.from_preset(str(folder))
    for weight in backbone.weights:
        check_weight(f"its weight {weight.path}", weight.numpy())
    rows = backbone.vocabulary_size
    if (folder / "sentencepiece.bpe.model").is_file():
        return backbone, Pieces(**read_vocabulary(folder, rows, complete=True)[1]), {}
    pieces = keras_hub.tokenizers.Tokenizer.from_preset(str(folder))
    check_size(pieces.vocabulary_size(), rows, "vocabulary", plain=hasattr(pieces, "suffix_indicator"))
    return backbone, pieces, {}
