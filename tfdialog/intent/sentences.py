"""The sentences of a text, and the part of the word policy's actor that looks at a word's sentence."""

from typing import NamedTuple

import keras
import tensorflow as tf

from tfdialog.nn.model import built_dense
from tfdialog.text.words import BYTES_PER_WORD, Words, repair

OBSERVATIONS = 6

_HIDDEN_UNITS = 16
_SCORE_SCALE = 3.0
_QUOTE_PENALTY = 12.0
_STOP = r"[.!?…؟।]+"
_WIDE_STOP = r"[。！？]"  # no space follows these
_ABBREVIATION = r"\pL|\p{Lu}\p{Ll}"  # as in "U.S." and "Dr."
_MOST_ENCODED_WORDS = 2048  # more than an encoder reads, even where each character is a word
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


def first_kept(words: Words, keep: tf.Tensor | bool, most: int) -> tf.Tensor:
    """Each word's text [W], if it is among the first `most` there that `keep` [W] names, and else -1."""
    row = tf.cast(words.written.value_rowids(), tf.int32)
    kept = tf.cast(tf.logical_and(row >= 0, keep), tf.int32)
    before = tf.cumsum(kept, exclusive=True)
    place = before - tf.gather(before, tf.gather(words.written.row_starts(), row))
    return tf.where((kept > 0) & (place < most), row, -1)


def kept_texts(words: Words, keep: tf.Tensor | bool, most: int = _MOST_ENCODED_WORDS) -> tf.Tensor:
    """Texts [N] of the `first_kept` words."""
    return join_words(words, first_kept(words, keep, most), tf.size(words.truncated))


class SentenceContext(keras.layers.Layer):
    """Scores each sentence's relevance, and holds the part of the actor that looks at those scores.

    A sentence's relevance is the log-odds that it comes from a training text rather than from synthetic
    noise. It is linear in the sentence's vector and in its similarity to the nearest class mean.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.relevance = built_dense(width + 1, 1, kernel_initializer="zeros", trainable=False)
        self.hidden = built_dense(OBSERVATIONS, _HIDDEN_UNITS, activation="relu")
        self.choice = built_dense(_HIDDEN_UNITS, 1, kernel_initializer="zeros")
        self.built = True

    @property
    def actor_weights(self) -> list[keras.Variable]:
        return [*self.hidden.weights, *self.choice.weights]

    def scores(self, vectors: tf.Tensor, similarity: tf.Tensor) -> tf.Tensor:
        """The relevance [S] of sentences with these vectors [S, D] and similarities [S]."""
        return self.relevance(tf.concat([vectors, similarity[:, None]], 1))[:, 0]

    def keep_offsets(self, observations: tf.Tensor) -> tf.Tensor:
        """What observations [W, OBSERVATIONS] add to the actor's log-odds of keeping each word. [W]"""
        return _SCORE_SCALE * self.choice(self.hidden(observations))[:, 0]

    def reset_actor(self) -> None:
        for weight in self.choice.weights:
            weight.assign(tf.zeros(weight.shape))


def observe_sentences(scores: tf.Tensor, sentences: Sentences, idf: tf.Tensor) -> tf.Tensor:
    """Observations [W, OBSERVATIONS] from the sentences' relevance [S] and the words' IDF [W].

    The first is whether the sentence is its text's most relevant, and the last is the word's IDF. The four
    between are zero for the most relevant sentence, so a text's only sentence needs no score. For another
    they are its relevance, how far that lies below the highest, the relevance of its neighbour on the side of
    the highest, and the number of sentences. A quotation is ranked last, or an off-topic e-mail would be
    answered by the mail that it quotes.
    """

    def highest(values: tf.Tensor) -> tf.Tensor:
        texts = tf.maximum(tf.reduce_max(sentences.row) + 1, 0)
        return tf.gather(tf.math.unsorted_segment_max(values, sentences.row, texts), sentences.row)

    scores -= _QUOTE_PENALTY * tf.cast(sentences.quoted, tf.float32)
    gap = scores - highest(scores)
    lesser = tf.cast(gap < 0, tf.float32)
    place = tf.range(tf.size(scores))
    best = highest(tf.where(gap < 0, -1, place))
    neighbour = tf.gather(scores, place + tf.sign(best - place))
    scaled = [tf.clip_by_value(lesser * part / _SCORE_SCALE, -2.0, 2.0) for part in (scores, gap, neighbour)]
    count = tf.cast(highest(place) + highest(-place) + 1, tf.float32)
    by_sentence = tf.stack([1 - lesser, *scaled, lesser * tf.minimum(count / 2 - 2, 1.0)], 1)
    return tf.concat([tf.gather(by_sentence, sentences.of_word), idf[:, None]], 1)


def passes_filter(observations: tf.Tensor) -> tf.Tensor:
    """The policy's baseline [W]: a text's most relevant sentence, and all others that score above zero."""
    return (observations[:, 0] > 0) | (observations[:, 1] > 0)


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
