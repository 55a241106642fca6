"""From raw texts to logits: the policy chooses words, and the critic and the encoder read only those."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import tensorflow as tf

from tfdialog.intent import rollouts
from tfdialog.intent.rollouts import Rollout, TextBatch
from tfdialog.intent.sentence_context import observe_sentences
from tfdialog.intent.sentences import Sentences, join_words, split_sentences

if TYPE_CHECKING:
    from tfdialog.intent.network import IntentNetwork

CRITIC_BESIDE_ENCODER = 0.1
"""The weight of the critic's logits, where they are added to those of an encoder's head."""

_COSINE_GAIN = 25.0
_UNRELATED = 0.05  # below this similarity to every class, evidence fades to none
_WEIGHED_BYTES = 8  # a longer word, such as a URL, counts no more towards familiarity
_GIBBERISH_PIECE_BYTES = 1.5  # an encoder splits random letters into pieces about this short
_GIBBERISH = 0.4  # this share of n-grams is known even in random letters


class Scores(NamedTuple):
    """What the answers for N texts are made from, before calibration."""

    logits: tf.Tensor
    """[N, K]"""
    similarities: tf.Tensor
    """[N, K]: the cosine to each class mean, or zeros if the model has no means."""
    familiarity: tf.Tensor
    """[N]: the factor on the evidence, from 1 down to 0 for gibberish or no words."""
    truncated: tf.Tensor
    """[N]"""


class TextVectors(NamedTuple):
    """The vectors of N texts."""

    vectors: tf.Tensor
    """[N, D]"""
    truncated: tf.Tensor
    """[N]: whether the encoder cut the text."""
    legible: tf.Tensor
    """[N]: from 1 for words down to 0 for gibberish, to which an encoder would still give some meaning."""


def choose_words(model: IntentNetwork, text: tf.Tensor) -> tuple[TextBatch, Rollout]:
    """The policy's likeliest decisions on texts [N]."""
    batch, thresholds = rollouts.read(model, text), None
    if model.sees_sentences:
        thresholds = -model.context.keep_offsets(_observe(model, text, batch))
    return batch, rollouts.roll_out(model, batch, thresholds)


def infer(model: IntentNetwork, text: tf.Tensor) -> tuple[TextBatch, Rollout, Scores]:
    """The policy's decisions on texts [N], and the scores of the words that it keeps."""
    batch, rollout = choose_words(model, text)
    keep = rollout.in_text_order(rollout.keep).values
    return batch, rollout, _scores(model, batch, keep, rollouts.final_logits(model, rollout))


def score_kept(model: IntentNetwork, batch: TextBatch, keep: tf.Tensor) -> Scores:
    """The scores when `keep` [W] stands in the policy's place."""
    return _scores(model, batch, keep, model.critic.blend(rollouts.head_logits(model, batch, keep)))


def text_vectors(model: IntentNetwork, batch: TextBatch, group: tf.Tensor, count: tf.Tensor) -> TextVectors:
    """The `count` vectors of the words in each `group` [W], where -1 is none."""
    if model.encoder is not None:
        vectors, cut, piece_bytes = model.encoder.encode(join_words(batch.words, group, count))
        return TextVectors(
            vectors, cut, tf.clip_by_value(2 * (piece_bytes - _GIBBERISH_PIECE_BYTES), 0.0, 1.0)
        )
    vectors = model.sketch.vectors(batch.features.keys, batch.distinct, batch.which.values, group, count)
    return TextVectors(vectors, tf.zeros([count], tf.bool), tf.ones([count]))


def kept_vectors(model: IntentNetwork, batch: TextBatch, keep: Any = True) -> TextVectors:
    """`text_vectors` of each text's words that `keep` [W] names."""
    group = tf.where(keep, tf.cast(batch.which.value_rowids(), tf.int32), -1)
    return text_vectors(model, batch, group, tf.size(batch.words.truncated))


def sentences_and_rarity(
    model: IntentNetwork, text: tf.Tensor, batch: TextBatch
) -> tuple[Sentences, tf.Tensor]:
    """The sentences of a batch, and how rare each word [W] was in training."""
    rarity = model.sketch.word_rarity(batch.features.keys, batch.distinct)
    return split_sentences(text, batch.words, model.tokenizer.max_tokens), tf.gather(
        rarity, batch.which.values
    )


def _observe(model: IntentNetwork, text: tf.Tensor, batch: TextBatch) -> tf.Tensor:
    """The actor's observations of each word's sentence. A text's only sentence is not encoded."""
    sentences, rarity = sentences_and_rarity(model, text, batch)
    counts = tf.math.unsorted_segment_sum(tf.ones_like(sentences.row), sentences.row, tf.size(text))
    scored = tf.cast(tf.gather(counts, sentences.row) > 1, tf.int32)
    number = tf.cumsum(scored) * scored  # from 1, and 0 for a sentence that needs no score
    vectors = text_vectors(model, batch, tf.gather(number - 1, sentences.of_word), tf.reduce_sum(scored))[0]
    scores = model.context.scores(vectors, tf.reduce_max(model.class_means.similarities(vectors), 1))
    return observe_sentences(tf.gather(tf.pad(scores, [[1, 0]]), number), sentences, rarity)


def _scores(model: IntentNetwork, batch: TextBatch, keep: tf.Tensor, logits: tf.Tensor) -> Scores:
    """`logits` are the critic's. An encoder's head outweighs them."""
    similarities, truncated = tf.zeros_like(logits), batch.words.truncated
    if model.measures_distance:
        vectors, cut, legible = kept_vectors(model, batch, keep)
        similarities, truncated = model.class_means.similarities(vectors), truncated | cut
        if model.encoder is not None:
            logits = model.head(vectors) + CRITIC_BESIDE_ENCODER * logits
        elif model.settings.votes and not model.features.classes:  # too many classes for a table of votes
            logits = model.critic.share * logits + _COSINE_GAIN * similarities
        familiarity = fade_out(tf.reduce_max(similarities, 1))
        if model.encoder is not None:
            # Codes and scripts that the encoder cannot read still count if training had their like.
            familiarity *= tf.maximum(legible, _known_share(batch))
    else:
        familiarity = _known_share(batch)
    return relabelled(model, Scores(logits, similarities, familiarity, truncated))


def fade_out(similarity: tf.Tensor) -> tf.Tensor:
    """The familiarity of a text with this similarity to its nearest class mean."""
    return tf.square(tf.clip_by_value(similarity / _UNRELATED, 0.0, 1.0))


def relabelled(model: IntentNetwork, scores: Scores) -> Scores:
    """Scores by class as scores by label, where classes were renamed, merged or dropped."""
    return scores._replace(
        logits=by_label(model, scores.logits),
        similarities=by_label(model, scores.similarities, tf.reduce_max),
    )


def by_label(model: IntentNetwork, values: tf.Tensor, merge: Any = tf.reduce_logsumexp) -> tf.Tensor:
    """Values [N, classes] as [N, labels]. `merge` reduces those of classes that have one label."""
    if tuple(model.label_of.values()) == model.labels:
        return values
    members: dict[str, list[int]] = {label: [] for label in model.labels}
    for number, label in enumerate(model.label_of.values()):
        members.get(label, []).append(number)
    size = max(map(len, members.values()))
    table = [numbers + [len(model.classes)] * (size - len(numbers)) for numbers in members.values()]
    return merge(tf.gather(tf.pad(values, [[0, 0], [0, 1]], constant_values=-1e9), table, axis=1), 2)


def _known_share(batch: TextBatch) -> tf.Tensor:
    """A familiarity [N] that follows the share of a text's n-grams that are known.

    Masked words count too, since the policy tends to mask just those that it has never seen.
    """
    row, texts = batch.which.value_rowids(), batch.which.nrows()
    weight = tf.cast(tf.minimum(tf.strings.length(batch.words.tokens.values), _WEIGHED_BYTES), tf.float32)
    known = weight * tf.gather(batch.features.familiarity, batch.which.values)
    share = tf.math.divide_no_nan(
        *(tf.math.unsorted_segment_sum(part, row, texts) for part in (known, weight))
    )
    return tf.square(tf.nn.relu(share - _GIBBERISH) / (1 - _GIBBERISH))
