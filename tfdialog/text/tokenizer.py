"""The one tokenizer, for training and serving."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from tfdialog.text.vocabulary import SENTENCE_ENDS, WordCounts, count_words
from tfdialog.text.words import UNSPACED, Words, as_tensor, fold, split_words

PAD, UNKNOWN, END = 0, 1, 2
RESERVED = 3
"""Ids below this are no words. `END` closes a turn, and is the decoder's first input."""

_TIGHT = rf"[{UNSPACED}ー，。！？、；：（）「」『』]"
_SPACING = (
    (r" ('(?:s|m|d|re|ve|ll))\b", r"\1"),
    (r"(?i)(^| )([a-z]|ma|qu|jusqu|aujourd) ' ", r"\1\2'"),  # o'clock, l'été
    (r"(^| )' ([^']+) '( |$)", r"\1'\2'\3"),
    (r'" ([^"]+) "', r'"\1"'),
    (r" ([.,!?;:%)\]}])", r"\1"),
    (r"([(\[{$£€¿¡]) ", r"\1"),
    (r"([\pL\pN]) ([-/]) ", r"\1\2"),
    (r" ' ", "' "),
    (r"([:;])([()])", r" \1\2"),  # a smiley
    (rf"({_TIGHT}\pM*) ", r"\1"),
    (rf" ({_TIGHT})", r"\1"),
    (r"^ +| +$", ""),
    (r"  +", " "),
)


@keras.saving.register_keras_serializable("tfdialog")
class Tokenizer(keras.layers.Layer):
    """Turns raw strings into word ids and back, inside the graph.

    Text as people type it (`I'm`, `I’m`) and as corpora space it (`I ’ m`, `i 'm`) gives the same ids.
    An emoji, URL, e-mail address, @name or #tag is one word, as is each character of a script that is
    written without spaces. Id 0 pads, 1 is an unknown word and 2 ends a turn.

    Words are looked up case-folded and NFKC-normalised. `&amp;`, `&lt;`, `&gt;` and `&quot;` are decoded,
    invalid UTF-8 becomes U+FFFD, and NUL becomes a space.

    `from_texts` lists rare words and customers' details too. The models leave those out of what they store.

    Args:
        vocabulary: The words, most frequent first, spelled as replies should write them. An `HRED` or a
            `Tagger` stores the words that are given here as they are.
        max_tokens: Words after this many are cut off.

    Example:
        >>> tokenizer = Tokenizer.from_texts(["I ’ m in Paris .", "Are you in Paris?"])
        >>> tokenizer.detokenize(tokenizer(["i'm in paris"])).numpy()
        array([b"I'm in Paris"], dtype=object)
    """

    def __init__(self, vocabulary: Sequence[str] = (), max_tokens: int = 64, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_tokens = max_tokens
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True
        self.counted: WordCounts | None = None
        self.vocabulary = tuple(vocabulary)
        self.built = True

    @classmethod
    def from_texts(
        cls, texts: Iterable[str], size: int = 10_000, min_count: int = 1, max_tokens: int = 64
    ) -> Self:
        """A tokenizer for the `size` most frequent words of `texts` that occur at least `min_count` times."""
        counted = count_words(enumerate(texts), max_tokens)
        tokenizer = cls(counted.ranked(min_count)[:size], max_tokens)
        tokenizer.counted = counted
        return tokenizer

    @property
    def vocabulary(self) -> tuple[str, ...]:
        """The words in the order of their ids. A blank entry is a word that a model has left out."""
        return self._vocabulary

    @vocabulary.setter
    def vocabulary(self, words: tuple[str, ...]) -> None:
        self._vocabulary = words
        with tf.init_scope():
            ids = {b" ": UNKNOWN}  # a table cannot be empty, and no word is a space
            for index, key in enumerate(fold(as_tensor(words)).numpy(), RESERVED):
                ids.setdefault(key or b" ", index)  # a blank entry gets no key
            self._table = tf.lookup.StaticHashTable(
                tf.lookup.KeyValueTensorInitializer(list(ids), list(ids.values()), tf.string, tf.int32),
                default_value=UNKNOWN,
            )

    @property
    def size(self) -> int:
        """The number of ids, the reserved ones included."""
        return len(self.vocabulary) + RESERVED

    def split(self, text: tf.Tensor | Sequence[str]) -> Words:
        """The words of each text [B], with their offsets."""
        return split_words(as_tensor(text), self.max_tokens)

    def ids(self, tokens: tf.RaggedTensor) -> tf.RaggedTensor:
        """The id of each of `split`'s tokens."""
        return tokens.with_flat_values(self._table.lookup(tokens.flat_values))

    def call(self, text: tf.Tensor | Sequence[str]) -> tf.Tensor:
        """Ids [B, words], padded with 0."""
        return self.ids(self.split(text).tokens).to_tensor(PAD)

    def detokenize(self, ids: tf.Tensor) -> tf.Tensor:
        """Ids [B, words] as people write them [B]. Reserved ids leave no trace."""
        plain = [""] * RESERVED + list(self.vocabulary)
        capital = [w.capitalize() if w.islower() and w.replace("'", "").isalpha() else w for w in plain]
        opens = [True] + [False] * (RESERVED - 1) + [word in SENTENCE_ENDS for word in self.vocabulary]
        before = tf.pad(ids, [[0, 0], [1, 0]])[:, :-1]
        words = tf.where(tf.gather(opens, before), tf.gather(capital, ids), tf.gather(plain, ids))
        text = tf.strings.reduce_join(words, axis=1, separator=" ")
        for pattern, spacing in _SPACING:
            text = tf.strings.regex_replace(text, pattern, spacing)
        return text

    def compute_output_spec(self, text: Any) -> keras.KerasTensor:
        return keras.KerasTensor((text.shape[0], None), "int32")

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "vocabulary": list(self.vocabulary), "max_tokens": self.max_tokens}
