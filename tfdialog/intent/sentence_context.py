"""What the word policy's actor observes of a word's sentence, and what it makes of that."""

from typing import Any

import keras
import tensorflow as tf

from tfdialog.intent.sentences import Sentences

OBSERVATIONS = 6

_HIDDEN_UNITS = 16
_SCORE_SCALE = 3.0
_QUOTE_PENALTY = 12.0


class SentenceContext(keras.layers.Layer):
    """Scores each sentence's relevance, and holds the part of the actor that looks at those scores.

    A sentence's relevance is the log-odds that it comes from a training text rather than from synthetic
    noise. It is linear in the sentence's vector and in its similarity to the nearest class mean.
    """

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.relevance = keras.layers.Dense(1, kernel_initializer="zeros", trainable=False)
        self.hidden = keras.layers.Dense(_HIDDEN_UNITS, "relu")
        self.choice = keras.layers.Dense(1, kernel_initializer="zeros")
        self.relevance.build((None, width + 1))
        self.hidden.build((None, OBSERVATIONS))
        self.choice.build((None, _HIDDEN_UNITS))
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


def observe_sentences(scores: tf.Tensor, sentences: Sentences, rarity: tf.Tensor) -> tf.Tensor:
    """Observations [W, OBSERVATIONS] from the sentences' relevance [S] and the words' rarity [W].

    The first is whether the sentence is its text's most relevant, and the last is the word's rarity. A less
    relevant sentence also shows its relevance, how far that lies below the highest, the relevance of its
    neighbour on the side of the highest, and how many sentences the text has. So a text's only sentence needs
    no score. A quotation is ranked last, or an off-topic e-mail would be answered by the mail that it quotes.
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
    return tf.concat([tf.gather(by_sentence, sentences.of_word), rarity[:, None]], 1)
