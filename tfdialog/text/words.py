"""What a word is: splitting raw text and folding each word to its lookup key, inside the graph.

Text is split before it is normalised, so that offsets point into what the user sent.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf
import tensorflow_text as tf_text

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
"""Scripts that are written without spaces. Each of their characters is a word."""

_SPACE = r"[\p{Z}\p{Cc}\p{Cf}]|&nbsp;"
_APOSTROPHE = r"(?:['’‘ʼ´`]|&apos;|&#0?39;|&#x27;)"
# The modifier letter ʼ is typed as an apostrophe. Joiners and soft hyphens stay inside a word.
_LETTER = rf"(?:[^\P{{L}}ʼ{UNSPACED}]|[\pN\pM_])"
_WORD = rf"{_LETTER}(?:{_LETTER}|[\x{{200C}}\x{{200D}}\x{{AD}}])*"
_EMOJI_PART = r"[\pM\x{1F3FB}-\x{1F3FF}\x{E0020}-\x{E007F}]"
_URL = r"(?i:https?://|www\.)[!#-&*-;=?-~]*[A-Za-z0-9/=_#%+~-]"
_EMAIL = r"[A-Za-z0-9][A-Za-z0-9._%+-]*@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+"
_TOKEN = "|".join(
    [
        _URL,
        _EMAIL,
        rf"(?i:[a-z]+ ?n ?{_APOSTROPHE} ?t)\b",  # don't, do n't, don ’ t
        rf"{_APOSTROPHE} ?(?i:s|m|d|re|ve|ll)\b",
        r"[0-9]+(?:[.,:][0-9]+)+",
        rf"[@#]?{_WORD}",
        r"&(?:amp|lt|gt|quot);",
        _APOSTROPHE,
        r"\.{2,}",
        r"[\x{1F1E6}-\x{1F1FF}]{2}",  # a flag
        rf"[^\p{{Z}}\p{{Cc}}\p{{Cf}}](?:{_EMOJI_PART}|\x{{200D}}[\pS\p{{Co}}])*",
    ]
)
_RESPELLINGS = (
    (" ", ""),
    (_APOSTROPHE, "'"),
    ("[“”„]|&quot;", '"'),
    ("&lt;", "<"),
    ("&gt;", ">"),
    ("&amp;", "&"),
    (r"^\.{2,}$", "..."),
)

_MOST_LISTED_WORDS = 1024
BYTES_PER_WORD = 32
"""A text is cut at this many bytes for each word allowed, which bounds the work of splitting."""


class Words(NamedTuple):
    """The words of B texts. All but `truncated` [B] are ragged, [B, words]."""

    tokens: tf.RaggedTensor
    """Folded: the keys under which words are looked up."""
    written: tf.RaggedTensor
    """As they stand in the text."""
    begin: tf.RaggedTensor
    """Offsets in code points, as Python counts them."""
    end: tf.RaggedTensor
    truncated: tf.Tensor


def repair(text: tf.Tensor) -> tf.Tensor:
    """Valid UTF-8 without NULs, which the splitter uses as its mark."""
    return tf.strings.regex_replace(tf.strings.unicode_transcode(text, "UTF-8", "UTF-8"), r"\x00", " ")


def is_blank(text: tf.Tensor) -> tf.Tensor:
    """Whether each repaired text holds no word."""
    return tf.strings.regex_full_match(text, rf"(?:{_SPACE})*")


def respell(words: tf.Tensor) -> tf.Tensor:
    """One spelling for apostrophes, quotes and HTML entities. Case is kept."""
    for pattern, spelling in _RESPELLINGS:
        words = tf.strings.regex_replace(words, pattern, spelling)
    return words


def fold(words: tf.Tensor) -> tf.Tensor:
    """The lookup key of each word: respelled, NFKC-normalised and case-folded."""
    return tf_text.case_fold_utf8(respell(words))


def split_words(text: tf.Tensor, limit: int) -> Words:
    """The first `limit` words of each text [B]."""
    text = tf.ensure_shape(text, [None])
    too_long = tf.strings.length(text) > limit * BYTES_PER_WORD
    text = repair(tf.strings.substr(text, 0, limit * BYTES_PER_WORD))
    # A NUL is put after each word, so that the pieces tile the text. `regex_split` finds the same words, but
    # asks for groups, which takes RE2 off its DFA and is several times slower.
    marked = tf.strings.regex_replace(text, rf"(?:{_SPACE})*(?:{_TOKEN}|$)", "\\0\0")
    pieces = tf.raw_ops.StringSplit(input=marked, delimiter="\0", skip_empty=True)
    distinct, which = tf.unique(pieces.values)
    words = tf.strings.regex_replace(distinct, rf"^(?:{_SPACE})+", "", replace_global=False)
    word_length = tf.gather(tf.strings.length(words, unit="UTF8_CHAR"), which)
    piece_length = tf.gather(tf.strings.length(distinct, unit="UTF8_CHAR"), which)

    row, place = tf.unstack(pieces.indices, 2, axis=1)
    rows = tf.size(text, tf.int64)
    row_start = tf.cumsum(tf.math.unsorted_segment_sum(piece_length, row, rows), exclusive=True)
    end = tf.cumsum(piece_length) - tf.gather(row_start, row)
    count = tf.math.unsorted_segment_sum(tf.cast(word_length > 0, tf.int64), row, rows)
    kept = tf.where((word_length > 0) & (place < limit))[:, 0]
    which, end, word_length = (tf.gather(values, kept) for values in (which, end, word_length))
    lengths = tf.minimum(count, limit)
    written = tf.RaggedTensor.from_row_lengths(tf.gather(words, which), lengths, validate=False)
    tokens = written.with_values(tf.gather(tf.ensure_shape(fold(words), [None]), which))
    begin = written.with_values(end - word_length)
    return Words(tokens, written, begin, written.with_values(end), too_long | (count > limit))


def word_lists(texts: Sequence[str]) -> list[list[str]]:
    """The lookup keys of each text's words, for metrics and rewards that are written in Python."""
    tokens = split_words(as_tensor(texts), _MOST_LISTED_WORDS).tokens
    flat = [token.decode() for token in tokens.values.numpy()]
    return [flat[start:end] for start, end in itertools.pairwise(tokens.row_splits.numpy())]


def as_tensor(texts: Any) -> tf.Tensor:
    """Python strings as a tensor. A lone surrogate, which TensorFlow refuses, becomes `?`."""
    if tf.is_tensor(texts):
        return texts
    encoded = [text.encode(errors="replace") if isinstance(text, str) else text for text in texts]
    return tf.constant(encoded, tf.string)
