"""The one tokenizer, for training and serving, and the choice of the words that a model may store in it."""

import dataclasses
import itertools
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from tfdialog.data.details import MAIL_HANDLE_OR_LINK, Recurrence, is_plain, turns_by_origin
from tfdialog.progress import track
from tfdialog.text.datasets import source_dialogs
from tfdialog.text.words import UNSPACED, Words, as_tensor, fold, respell, split_words

PAD, UNKNOWN, END = 0, 1, 2
RESERVED = 3
"""Ids below this are no words. `END` closes a turn, and is the decoder's first input."""

_SENTENCE_ENDS = (".", "!", "?")
_TEXTS_AT_ONCE = 4096
# No space stands beside these characters.
_TIGHT = rf"[{UNSPACED}ー，。！？、；：（）「」『』]"
# These rewrites turn words with a space between each two into text as people write it.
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
        opens = [True] + [False] * (RESERVED - 1) + [word in _SENTENCE_ENDS for word in self.vocabulary]
        before = tf.pad(ids, [[0, 0], [1, 0]])[:, :-1]
        words = tf.where(tf.gather(opens, before), tf.gather(capital, ids), tf.gather(plain, ids))
        text = tf.strings.reduce_join(words, axis=1, separator=" ")
        for pattern, spacing in _SPACING:
            text = tf.strings.regex_replace(text, pattern, spacing)
        return text

    def screened(self, allow_private: bool = False) -> "Tokenizer":
        """A copy without private words and those of only one text, if `from_texts` made this tokenizer."""
        if self.counted is None:
            return self
        copy = Tokenizer(self.counted.storable(self.vocabulary, allow_private), self.max_tokens)
        copy.counted = self.counted
        return copy

    def screen_by_dialog(self, datasets: Iterable[Any]) -> bool:
        """Blanks the words that stand in only one dialog of `datasets`, and says whether there were any.

        `from_texts` knows only texts, and which of them form a dialog becomes known in `fit`. A word that
        was counted more often than it occurs here also stands elsewhere, so it stays.
        """
        if (counted := self.counted) is None:
            return False
        given = (dataset for dataset in datasets if isinstance(dataset, tf.data.Dataset))
        turns = turns_by_origin(dialog for dataset in given for dialog in source_dialogs(dataset))
        found = count_words(((origin, turn.text) for origin, turn in turns), self.max_tokens)
        keys = fold(as_tensor(self.vocabulary)).numpy()
        doubtful = {key for key in keys if key and key not in found.recurring}
        rare = {key for key in doubtful if found.counts[key] >= counted.counts[key]}
        if rare:
            words = zip(self.vocabulary, keys, strict=True)
            self.vocabulary = tuple("" if key in rare else word for word, key in words)
        if rare == doubtful:  # nothing is left for a later `fit` to decide
            self.counted = None
        return bool(rare)

    def compute_output_spec(self, text: Any) -> keras.KerasTensor:
        return keras.KerasTensor((text.shape[0], None), "int32")

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "vocabulary": list(self.vocabulary), "max_tokens": self.max_tokens}


@dataclasses.dataclass
class WordCounts:
    """What was counted of a corpus, by each word's lookup key. It holds rare words, and is never saved.

    Attributes:
        counts: How often each word occurs.
        spellings: Each word as the corpus most often writes it.
        recurring: The words that stand in more than one dialog or text.
        outside_links: The words that occur outside addresses and links, which may be split into words.
    """

    counts: Counter[bytes]
    spellings: dict[bytes, str]
    recurring: set[Hashable]
    outside_links: set[bytes]

    def ranked(self, min_count: int) -> list[str]:
        """The words that occur at least `min_count` times, the most frequent first."""
        keys = (key for key, count in self.counts.items() if key and count >= min_count)
        return [self.spellings[key] for key in sorted(keys, key=lambda key: (-self.counts[key], key))]

    def storable(self, words: Iterable[str], allow_private: bool = False) -> list[str]:
        """Those `words` that recur and, unless `allow_private`, are not shaped like a customer's details."""
        words = list(words)
        pairs = zip(words, fold(as_tensor(words)).numpy(), strict=True)
        return [
            word
            for word, key in pairs
            if key in self.recurring and (allow_private or (key in self.outside_links and is_plain(word)))
        ]


def count_words(texts: Iterable[tuple[Hashable, str]], max_tokens: int) -> WordCounts:
    """Counts the words of (origin, text) pairs. An origin stands for the dialog or the row that holds a text.

    The first word of a sentence says nothing about its case, so a word seen only there is lower-cased.
    """
    everywhere: Counter[bytes] = Counter()
    inside: Counter[bytes] = Counter()
    outside_links: set[bytes] = set()
    recurrence, ends = Recurrence(), {end.encode() for end in _SENTENCE_ENDS}
    remaining = iter(track(texts, "Counting words"))
    while batch := list(itertools.islice(remaining, _TEXTS_AT_ONCE)):
        origins, strings = zip(*batch, strict=True)
        text = as_tensor(strings)
        split = split_words(text, max_tokens)
        unlinked = tf.strings.regex_replace(text, rf"\S*{MAIL_HANDLE_OR_LINK}\S*", " ")
        outside_links.update(tf.unique(split_words(unlinked, max_tokens).tokens.values)[0].numpy())
        for origin, words, keys in zip(origins, split.written.to_list(), split.tokens.to_list(), strict=True):
            everywhere.update(words)
            inside.update(word for before, word in itertools.pairwise(words) if before not in ends)
            recurrence.add(origin, keys)

    written = as_tensor(list(everywhere))
    counts: Counter[bytes] = Counter()
    spellings: dict[bytes, Counter[str]] = defaultdict(Counter)
    for word, key, respelled in zip(everywhere, fold(written).numpy(), respell(written).numpy(), strict=True):
        spelling = unicodedata.normalize("NFC", respelled.decode())
        counts[key] += everywhere[word]
        if inside[word]:
            spellings[key][spelling] += inside[word]
        else:
            spellings[key][spelling.lower() if spelling.istitle() else spelling] += 0
    if b"'m" in counts and b"i" in counts:  # English, even if the corpus is lower-cased
        spellings[b"i"] = Counter("I")

    usual = {key: min(found, key=lambda s: (-found[s], s.swapcase())) for key, found in spellings.items()}
    return WordCounts(counts, usual, recurrence.recurring, outside_links)
