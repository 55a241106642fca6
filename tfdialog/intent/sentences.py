"""The sentences of a text, and the part of the word policy's actor that looks at a word's sentence."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from tfdialog.intent.linear import ClassMeans
from tfdialog.nn.model import built_dense
from tfdialog.text.mail import Place, split_lines
from tfdialog.text.words import Words

OBSERVATIONS = 6
PLACE_FEATURES = 4

_HIDDEN_UNITS = 16
_SCORE_SCALE = 3.0
_FILTER_WEIGHT = 10.0
_STOP = r"[.!?…؟।]+"
_WIDE_STOP = r"[。！？]"  # no space follows these
_ABBREVIATION = r"\pL|\p{Lu}\p{Ll}"  # as in "U.S." and "Dr."
_MOST_ENCODED_WORDS = 2048  # more than an encoder reads, even where each character is a word
_OPENING_WORDS = 4  # a comma after this many words or fewer may end a greeting or a closing


class Sentences(NamedTuple):
    """The S sentences of N texts that have W words in all."""

    of_word: tf.Tensor
    """[W]: each word's sentence."""
    row: tf.Tensor
    """[S]: each sentence's text."""
    place: tf.Tensor
    """[S]: the `Place` of its line."""

    def highest(self, values: tf.Tensor) -> tf.Tensor:
        """For each sentence, the highest of the `values` [S] in its text."""
        texts = tf.maximum(tf.reduce_max(self.row) + 1, 0)
        return tf.gather(tf.math.unsorted_segment_max(values, self.row, texts), self.row)


def split_sentences(words: Words) -> Sentences:
    """The sentences of the texts [N] that have these `words`.

    A sentence ends at a line's end, at a full stop or the like, and at a comma among its first few words.
    """
    written, row = words.written.values, tf.cast(words.written.value_rowids(), tf.int32)
    line_lengths, places = split_lines(words.plain)
    text_starts = tf.cumsum(tf.strings.length(words.plain, unit="UTF8_CHAR") + 2, exclusive=True)
    offsets = tf.gather(text_starts, row) + words.plain_begin
    line = tf.searchsorted(tf.cumsum(line_lengths)[None], offsets[None] + 1)[0]
    distinct, which = tf.unique(written)

    def matches(pattern: str) -> tf.Tensor:
        return tf.gather(tf.strings.regex_full_match(distinct, pattern), which)

    spaced = words.plain_begin > _shifted(words.plain_end)
    stop = matches(_STOP) & ~((written == ".") & _shifted(matches(_ABBREVIATION)))
    starts = (line + 1 != _shifted(line + 1)) | (_shifted(stop) & spaced) | _shifted(matches(_WIDE_STOP))
    position = tf.range(tf.size(written))
    position -= tf.gather(tf.boolean_mask(position, starts), _numbered(starts))
    starts |= _shifted((written == ",") & (position <= _OPENING_WORDS)) & spaced
    first = tf.where(starts)[:, 0]
    return Sentences(_numbered(starts), tf.gather(row, first), tf.gather(places, tf.gather(line, first)))


def join_words(words: Words, group: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Texts [count] of the words in each group. `group` [W] does not decrease, and -1 leaves a word out.

    Words that touched in the text touch again, and all others get one space between them.
    """
    chosen = tf.where(group >= 0)[:, 0]
    written, begin, end, group = (
        tf.gather(values, chosen)
        for values in (words.written.values, words.plain_begin, words.plain_end, group)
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
    noise. It is linear in the sentence's vector and in its similarity to the nearest class mean. The
    `place_weights` then add what its place in an e-mail is worth.
    """

    def __init__(self, width: int, place_weights: Sequence[float] | None) -> None:
        super().__init__()
        self.place_weights = tuple(place_weights or [0.0] * PLACE_FEATURES)
        self.relevance = built_dense(width + 1, 1, kernel_initializer="zeros", trainable=False)
        self.hidden = built_dense(OBSERVATIONS, _HIDDEN_UNITS, activation="relu")
        self.choice = built_dense(_HIDDEN_UNITS, 1, kernel_initializer="zeros")
        self.built = True

    @property
    def actor_weights(self) -> list[keras.Variable]:
        return [*self.hidden.weights, *self.choice.weights]

    def observe(
        self, sentences: Sentences, read: Callable[..., tf.Tensor], means: ClassMeans, idf: tf.Tensor
    ) -> tf.Tensor:
        """The actor's observations of each word. `read(group, count)` gives the sentences' vectors."""
        # A text's only sentence is always kept, so it needs no score and is not encoded.
        place = tf.range(tf.size(sentences.row))
        scored = tf.cast(sentences.highest(place) > -sentences.highest(-place), tf.int32)
        number = tf.cumsum(scored) * scored  # from 1, and 0 for those
        vectors = read(tf.gather(number - 1, sentences.of_word), tf.reduce_sum(scored))
        similarity = tf.reduce_max(means.similarities(vectors), 1, True)
        scores = self.relevance(tf.concat([vectors, similarity], 1))[:, 0]
        return observe_sentences(
            tf.gather(tf.pad(scores, [[1, 0]]), number), sentences, self.place_weights, idf
        )

    def keep_offsets(self, observations: tf.Tensor) -> tf.Tensor:
        """What observations [W, OBSERVATIONS] add to the actor's log-odds of keeping each word. [W]"""
        return _SCORE_SCALE * self.choice(self.hidden(observations))[:, 0]

    def start_as_filter(self) -> None:
        """Makes an actor that is still untrained mask the sentences that `passes_filter` would."""
        if not self.choice.kernel.numpy().any():
            kernel, first_unit = self.hidden.kernel, tf.one_hot(0, _HIDDEN_UNITS)
            kernel.assign(kernel * (1 - first_unit) - tf.one_hot(1, OBSERVATIONS)[:, None] * first_unit)
            self.choice.kernel.assign(-_FILTER_WEIGHT * first_unit[:, None])

    def reset_actor(self) -> None:
        for weight in self.choice.weights:
            weight.assign(tf.zeros(weight.shape))


def place_features(scores: tf.Tensor, sentences: Sentences) -> tf.Tensor:
    """Where sentences with this relevance [S] stand, [S, PLACE_FEATURES].

    Each place but the writer's own has a flag. A forwarded mail also has the chance that the writer's own
    part is only a note, since it then holds the request.
    """
    flags = tf.one_hot(sentences.place - 1, len(Place) - 1)
    own = sentences.highest(tf.where(sentences.place < int(Place.QUOTED), scores, -20.0))
    return tf.concat([flags, flags[:, -1:] * tf.sigmoid(-own)[:, None]], 1)


def observe_sentences(
    scores: tf.Tensor, sentences: Sentences, place_weights: Sequence[float], idf: tf.Tensor
) -> tf.Tensor:
    """Observations [W, OBSERVATIONS] from the sentences' relevance [S] and places, and the words' IDF [W].

    The first is whether the sentence is its text's most relevant, and the last is the word's IDF. The four
    between are zero for the most relevant sentence, so a text's only sentence needs no score. For another
    they are its relevance, how far that lies below the highest, the relevance of its neighbour on the side of
    the highest, and the number of sentences.
    """
    highest = sentences.highest
    worth = tf.reduce_sum(place_features(scores, sentences) * list(place_weights), 1)
    scores += worth
    gap = scores - highest(scores)
    lesser = tf.cast(gap < 0, tf.float32)
    place = tf.range(tf.size(scores))
    best = highest(tf.where(gap < 0, -1, place))
    neighbour = tf.gather(scores, place + tf.sign(best - place))
    # A quoted request has telling words, so the actor must see that it ranks below mere noise.
    least = tf.minimum(worth, 0.0) / _SCORE_SCALE - 2
    scaled = [tf.clip_by_value(lesser * part / _SCORE_SCALE, least, 2.0) for part in (scores, gap, neighbour)]
    count = tf.cast(highest(place) + highest(-place) + 1, tf.float32)
    by_sentence = tf.stack([1 - lesser, *scaled, lesser * tf.minimum(count / 2 - 2, 1.0)], 1)
    return tf.concat([tf.gather(by_sentence, sentences.of_word), idf[:, None]], 1)


def passes_filter(observations: tf.Tensor) -> tf.Tensor:
    """The policy's baseline [W]: a text's most relevant sentence, and all others that score above zero."""
    return (observations[:, 0] > 0) | (observations[:, 1] > 0)


def _shifted(values: tf.Tensor) -> tf.Tensor:
    """Each element's predecessor. The first element gets zero."""
    return tf.concat([tf.zeros([1], values.dtype), values], 0)[:-1]


def _numbered(starts: tf.Tensor) -> tf.Tensor:
    return tf.cumsum(tf.cast(starts, tf.int32)) - 1
