"""Splitting text into a pretrained encoder's pieces inside the graph, as Hugging Face's tokenizers do."""

import base64
from collections.abc import Iterable
from typing import Any, Literal, Self

import keras
import msgspec
import tensorflow as tf
import tensorflow_text as tf_text
from google.protobuf import descriptor_pb2, message_factory, text_format

_LONGEST_WORD = 100  # characters; a longer word is one unknown piece
_SPACE = r"\t-\r\x{85}\pZ"
_PUNCTUATION = r"[!-/:-@\[-`{-~\pP]"
_CHINESE = (
    r"[\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF}\x{2A700}-\x{2B81F}"
    r"\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}]"
)
_REWRITES = {
    "clean": (r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x{9f}\p{Cf}\p{Co}\x{FFFD}]", ""),
    "spaces": (r"[\t\n\f\r\x{85}\pZ]", " "),
    "chinese": (_CHINESE, r" \0 "),
    "no accents": (r"\p{Mn}", ""),
    "no marks": (r"\pM", ""),
    "first space": ("^[^ ]", r" \0"),
}
# GPT-2's pattern for words looks ahead, to leave the last of several spaces to the next word. RE2 cannot look
# ahead, so a text is split in two steps.
_SPACED_RUN = rf"[{_SPACE}]?[^{_SPACE}]+"
_BYTE_PAIR_WORD = rf"'(?:[stmd]|re|ve|ll)| ?\pL+| ?\pN+| ?[^{_SPACE}\pL\pN]+"

# An encoder needs these fields of `sentencepiece_model.proto`. The classes that the sentencepiece package
# ships need a newer protobuf than the one beside TensorFlow.
_SCHEMA = """
name: "model.proto"
message_type {
  name: "Piece"
  field { name: "piece" number: 1 type: TYPE_STRING }
  field { name: "score" number: 2 type: TYPE_FLOAT }
  field { name: "type" number: 3 type: TYPE_INT32 }
}
message_type {
  name: "TrainerSpec"
  field { name: "model_type" number: 3 type: TYPE_INT32 default_value: "1" }
}
message_type {
  name: "NormalizerSpec"
  field { name: "precompiled_charsmap" number: 2 type: TYPE_BYTES }
  field { name: "add_dummy_prefix" number: 3 type: TYPE_BOOL default_value: "true" }
}
message_type {
  name: "ModelProto"
  field { name: "pieces" number: 1 type: TYPE_MESSAGE type_name: "Piece" label: LABEL_REPEATED }
  field { name: "trainer_spec" number: 2 type: TYPE_MESSAGE type_name: "TrainerSpec" }
  field { name: "normalizer_spec" number: 3 type: TYPE_MESSAGE type_name: "NormalizerSpec" }
}
"""
_FILE = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
ModelProto: Any = message_factory.GetMessages([_FILE])["ModelProto"]


def normalize(text: tf.Tensor, steps: Iterable[str]) -> tf.Tensor:
    """Texts after each step, which is `lower`, a Unicode normal form, or the name of a rewrite."""
    for step in steps:
        if step == "lower":
            # `lower` would give a sigma at the end of a word a form of its own, and would stop at a NUL.
            text = tf.strings.regex_replace(tf.strings.regex_replace(text, "Σ", "σ"), r"\x00", "\x01")
            text = tf.strings.lower(text, "utf-8")
        elif step in _REWRITES:
            text = tf.strings.regex_replace(text, *_REWRITES[step])
        else:
            text = tf.ensure_shape(tf_text.normalize_utf8(text, step), [None])
    return text


@keras.saving.register_keras_serializable("tfdialog")
class Pieces(msgspec.Struct, frozen=True):
    """A tokenizer, with as much of a keras-hub tokenizer's interface as an encoder needs.

    Attributes:
        kind: The algorithm. A `BPE` works on bytes.
        model: WordPiece's pieces, one to a line, or else a SentencePiece model in base 64.
        spelling: The steps of `normalize` that come first.
        start_token_id: The mark before a text.
        end_token_id: The mark after it.
        unknown: WordPiece's piece for a word that it cannot spell.
    """

    kind: Literal["WordPiece", "BPE", "Unigram"]
    model: str
    spelling: list[str]
    start_token_id: int
    end_token_id: int
    unknown: str = ""

    def tokenize(self, text: tf.Tensor) -> tf.RaggedTensor:
        """The ids [N, pieces] of texts [N]."""
        text = normalize(text, self.spelling)
        if self.kind != "Unigram":  # `regex_split` would stop at a NUL, so a noncharacter stands in for it
            text = tf.strings.regex_replace(text, r"\x00", "\uffff")
        if self.kind == "WordPiece":
            words = tf_text.regex_split(text, f"[{_SPACE}]|{_PUNCTUATION}", _PUNCTUATION)
            short = tf.strings.length(words.values, unit="UTF8_CHAR") <= _LONGEST_WORD
            splitter = tf_text.FastWordpieceTokenizer(
                self.get_vocabulary(),
                max_bytes_per_word=4 * _LONGEST_WORD + 1,
                token_out_type=tf.int32,
                unknown_token=self.unknown,
                no_pretokenization=True,
            )
            return _by_text(words, splitter.tokenize(tf.where(short, words.values, self.unknown)))
        # The model is made inside the graph, since one that was made eagerly is freed when a seed is set.
        splitter = tf_text.SentencepieceTokenizer(base64.b64decode(self.model))
        if self.kind == "Unigram":
            return splitter.tokenize(text)
        runs = tf_text.regex_split(text, _SPACED_RUN, _SPACED_RUN)
        words = _by_text(runs, tf_text.regex_split(runs.values, _BYTE_PAIR_WORD, _BYTE_PAIR_WORD))
        latin = tf.strings.unicode_transcode(words.values, "ISO-8859-1", "UTF-8")
        return _by_text(words, splitter.tokenize(latin))

    def get_vocabulary(self) -> list[str]:
        """The pieces in the order of their ids."""
        if self.kind == "WordPiece":
            return self.model.split("\n")
        return [piece.piece for piece in ModelProto.FromString(base64.b64decode(self.model)).pieces]

    def get_config(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


def tokenize(pieces: Any, text: tf.Tensor, lowercase: bool) -> tf.RaggedTensor:
    """The ids [N, pieces] of texts [N], from `Pieces` or from a keras-hub tokenizer. Call it in a graph."""
    steps = ["lower"] if lowercase else []
    if hasattr(pieces, "suffix_indicator"):  # keras-hub's WordPiece leaves out BERT's cleaning
        steps += ["clean", "spaces"]
    if proto := getattr(pieces, "proto", None):  # keras-hub made its SentencePiece model eagerly
        pieces = type(pieces).from_config(pieces.get_config() | {"proto": proto})
    return pieces.tokenize(normalize(text, steps))


def _by_text(words: tf.RaggedTensor, parts: tf.RaggedTensor) -> tf.RaggedTensor:
    """The parts [N, parts] of N texts, from their words [N, words] and each word's parts [W, parts]."""
    splits = tf.gather(parts.row_splits, words.row_splits)
    return tf.RaggedTensor.from_row_splits(parts.values, splits, validate=False)
