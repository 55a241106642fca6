"""Grouping a text's words into sentences, and joining words back into text, inside the graph."""

from typing import NamedTuple

import tensorflow as tf

from tfdialog.text.words import BYTES_PER_WORD, Words, repair

_STOP = r"[.!?…؟।]+"
_WIDE_STOP = r"[。！？]"  # no space follows these
_ABBREVIATION = r"\pL|\p{Lu}\p{Ll}"  # as in "U.S." and "Dr."
_OPENING_WORDS = 4  # a comma after this many words or fewer may end a greeting or a closing
_WRAPPED_LINE = r"([^\n]{60,})\n(\p{Ll})"
_QUOTE = r"\s*>.*"
_RULE = r"\s*(?:--\s*|(?:-{4}|_{4}).*)"  # mail programs put one above a signature or an earlier message


class Sentences(NamedTuple):
    """The S sentences of N texts that have W words in all."""

    of_word: tf.Tensor
    """[W]: each word's sentence."""
    row: tf.Tensor
    """[S]: each sentence's text."""
    quoted: tf.Tensor
    """[S]: whether its line starts with `>`, or stands below a line of dashes or underscores."""


def split_sentences(text: tf.Tensor, words: Words, limit: int) -> Sentences:
    """The sentences of texts [N], whose first `limit` words are `words`.

    A sentence ends at a line's end, at a full stop or the like, and at a comma among its first few words.
    """
    written, row = words.written.values, tf.cast(words.written.value_rowids(), tf.int32)
    line, quoted_line = _lines(text, words, limit)
    distinct, which = tf.unique(written)

    def matches(pattern: str) -> tf.Tensor:
        return tf.gather(tf.strings.regex_full_match(distinct, pattern), which)

    spaced = words.begin.values > _shifted(words.end.values)
    stop = matches(_STOP) & ~((written == ".") & _shifted(matches(_ABBREVIATION)))
    starts = (line + 1 != _shifted(line + 1)) | (_shifted(stop) & spaced) | _shifted(matches(_WIDE_STOP))
    position = tf.range(tf.size(written))
    position -= tf.gather(tf.boolean_mask(position, starts), _numbered(starts))
    starts |= _shifted((written == ",") & (position <= _OPENING_WORDS)) & spaced
    first = tf.where(starts)[:, 0]
    return Sentences(_numbered(starts), tf.gather(row, first), tf.gather(quoted_line, tf.gather(line, first)))


def join_words(words: Words, group: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Texts [count] of the words in each group. `group` [W] does not decrease, and -1 leaves a word out.

    Words that touched in the text touch again, and all others get one space between them.
    """
    chosen = tf.where(group >= 0)[:, 0]
    written, begin, end, group = (
        tf.gather(values, chosen)
        for values in (words.written.values, words.begin.values, words.end.values, group)
    )
    spaced = (begin > _shifted(end)) & (group + 1 == _shifted(group + 1))
    pieces = tf.strings.join([tf.where(spaced, " ", ""), written])
    return tf.ensure_shape(tf.strings.unsorted_segment_join(pieces, group, count), [None])


def _lines(text: tf.Tensor, words: Words, limit: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Each word's line [W], counted over all texts, and whether each line is quoted."""
    text = repair(tf.strings.substr(text, 0, limit * BYTES_PER_WORD))
    text = tf.strings.regex_replace(text, _WRAPPED_LINE, r"\1 \2")
    # With a space at its end, even an empty text has a line.
    lines = tf.raw_ops.StringSplit(input=tf.strings.join([text, " "]), delimiter="\n", skip_empty=False)
    first_line = tf.range(tf.size(lines.values)) - tf.cast(lines.indices[:, 1], tf.int32)
    rules = tf.cast(tf.strings.regex_full_match(lines.values, _RULE), tf.int32)
    below_rule = tf.cumsum(rules) > tf.gather(tf.cumsum(rules, exclusive=True), first_line)

    line_ends = tf.cumsum(tf.strings.length(lines.values, unit="UTF8_CHAR") + 1)
    text_starts = tf.cumsum(tf.strings.length(text, unit="UTF8_CHAR") + 2, exclusive=True)
    offsets = tf.gather(text_starts, words.begin.value_rowids()) + words.begin.values
    line = tf.searchsorted(line_ends[None], offsets[None] + 1)[0]
    return line, below_rule | tf.strings.regex_full_match(lines.values, _QUOTE)


def _shifted(values: tf.Tensor) -> tf.Tensor:
    """Each element's predecessor. The first element gets zero."""
    return tf.concat([tf.zeros([1], values.dtype), values], 0)[:-1]


def _numbered(starts: tf.Tensor) -> tf.Tensor:
    return tf.cumsum(tf.cast(starts, tf.int32)) - 1
