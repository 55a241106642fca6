"""What a word is: splitting raw text and folding each word to its lookup key, inside the graph.

Text is split before it is normalised, so that offsets point into what the user sent.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf
import tensorflow_text as tf_text

from tfdialog.text.markup import Plain, is_html, read_html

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
_MOST_HTML_BYTES = 2**20  # styles and inline pictures may far outweigh the words
BYTES_PER_WORD = 32
"""A text is cut at this many bytes for each word allowed, which bounds the work of splitting."""


class Words(NamedTuple):
    """The words of B texts. The first four are ragged, [B, words], with W values in all."""

    tokens: tf.RaggedTensor
    """Folded: the keys under which words are looked up."""
    written: tf.RaggedTensor
    """As they stand in the plain text."""
    begin: tf.RaggedTensor
    """Offsets into what was sent, in code points, as Python counts them."""
    end: tf.RaggedTensor
    truncated: tf.Tensor
    """[B]"""
    plain: tf.Tensor
    """[B]: the texts as they were split: cut, repaired and without HTML."""
    plain_begin: tf.Tensor
    """[W]: offsets into those."""
    plain_end: tf.Tensor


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
    """The first `limit` words of each text [B]. HTML is read as its text."""
    sent, most = tf.ensure_shape(text, [None]), limit * BYTES_PER_WORD
    start = repair(tf.strings.substr(sent, 0, most))
    has_markup = is_html(start)

    def without_markup() -> tuple[tf.Tensor, ...]:
        source = tf.where(has_markup, repair(tf.strings.substr(sent, 0, _MOST_HTML_BYTES)), start)
        plain = read_html(source, has_markup)
        too_long = tf.strings.length(sent) > tf.where(has_markup, _MOST_HTML_BYTES, most)
        too_long |= has_markup & (tf.strings.length(plain.text) > most)
        return tf.where(has_markup, repair(tf.strings.substr(plain.text, 0, most)), start), too_long, *plain

    def as_sent() -> tuple[tf.Tensor, ...]:
        return (
            start,
            tf.strings.length(sent) > most,
            start,
            *(tf.zeros([0], t) for t in ("int32", "int32", "int64")),
        )

    any_markup = tf.reduce_any(has_markup)
    text, too_long, *plain = tf.cond(any_markup, without_markup, as_sent)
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
    spans = end - word_length, end
    offsets = tf.cond(
        any_markup, lambda: Plain(*plain).source_offsets(tf.gather(row, kept), *spans), lambda: spans
    )
    begin, end = (written.with_values(tf.ensure_shape(values, [None])) for values in offsets)
    return Words(tokens, written, begin, end, too_long | (count > limit), text, *spans)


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
