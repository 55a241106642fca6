"""What an intent model says of a text. Evaluation and export both read it here."""

import tensorflow as tf

from tfdialog import opinions
from tfdialog.models.intent import Episodes, IntentClassifier, Reading
from tfdialog.settings.intent import Calibration

TOO_LITTLE, CONFLICTING = "too little evidence", "conflicting evidence"

_WEIGHED_BYTES = 8  # a longer word, such as a URL, counts no more towards familiarity
_STRANGE = 0.4  # this share of n-grams is known in mere gibberish
_CONTENDERS = 10
_MOST_LOG_EVIDENCE = 40.0


def familiarity(reading: Reading) -> tf.Tensor:
    """From 1, when every word of a text is known, to 0 for gibberish or no words. [N]

    A network can be sure of anything, so this discounts its evidence. Masked words count too, since the
    policy tends to mask just those that it has never seen.
    """
    row, texts = reading.which.value_rowids(), reading.which.nrows()
    weight = tf.cast(tf.minimum(tf.strings.length(reading.words.tokens.values), _WEIGHED_BYTES), tf.float32)
    known = weight * tf.gather(reading.features.familiarity, reading.which.values)
    share = tf.math.divide_no_nan(
        *(tf.math.unsorted_segment_sum(part, row, texts) for part in (known, weight))
    )
    return tf.square(tf.nn.relu(share - _STRANGE) / (1 - _STRANGE))


def verdict(
    logits: tf.Tensor, familiar: tf.Tensor, base_rate: tf.Tensor, calibration: Calibration
) -> dict[str, tf.Tensor]:
    """The numbers of an answer, from logits [N, K] and familiarity [N].

    The opinion comes from `evidence = familiarity * exp(logits / temperature - offset)`. Only the likeliest
    classes get any, since dissonance costs the square of their number.
    """
    logits = logits / calibration.temperature
    probabilities = tf.nn.softmax(logits)
    top, classes = tf.math.top_k(logits - calibration.evidence_offset, min(_CONTENDERS, logits.shape[1]))
    evidence = familiar[:, None] * tf.exp(top - tf.nn.relu(top[:, :1] - _MOST_LOG_EVIDENCE))
    rows = tf.broadcast_to(tf.range(tf.shape(top)[0])[:, None], tf.shape(top))
    places = tf.stack([rows, classes], 2)
    opinion = opinions.from_evidence(
        tf.tensor_scatter_nd_add(tf.zeros_like(logits), places, evidence), base_rate
    )
    dissonance = opinions.dissonance(tf.gather_nd(opinion.belief, places))
    return {
        "confidence": tf.reduce_max(probabilities, 1),
        "probabilities": probabilities,
        "belief": opinion.belief,
        "vacuity": opinion.vacuity,
        "dissonance": dissonance,
        "abstain": opinion.vacuity + dissonance > calibration.max_uncertainty,
    }


def answer(model: IntentClassifier, text: tf.Tensor) -> dict[str, tf.Tensor]:
    """The outputs of `serving_default`."""
    reading = model._read(text)
    episodes = model._play(reading)
    logits = model._logits(episodes)
    found = verdict(logits, familiarity(reading), model._base_rate, model._calibration)
    reason = tf.where(found["vacuity"] >= found["dissonance"], TOO_LITTLE, CONFLICTING)
    kept = tf.ragged.boolean_mask(reading.words.written, episodes.in_text_order(episodes.keep))
    kept_text = tf.strings.unsorted_segment_join(kept.values, kept.value_rowids(), tf.size(text), " ")
    return {
        **_common(model, reading, logits),
        **found,
        "abstain_reason": tf.where(found["abstain"], reason, ""),
        "kept_text": tf.ensure_shape(kept_text, [None]),
    }


def explain(model: IntentClassifier, text: tf.Tensor) -> dict[str, tf.Tensor]:
    """The outputs of `explain`: the paper's opinion after each word, with its belief in the label."""
    reading = model._read(text)
    episodes = model._play(reading)
    logits = model._logits(episodes)
    opinion = step_opinions(model, episodes)
    label = tf.gather(tf.argmax(logits, 1, tf.int32), episodes.packing.row)
    by_word = {
        "words": reading.words.written,
        "begin": reading.words.begin,
        "end": reading.words.end,
        "keep": episodes.in_text_order(episodes.keep),
        "belief": episodes.in_text_order(tf.gather(opinion.belief, label, batch_dims=1)),
        "vacuity": episodes.in_text_order(opinion.vacuity),
        "dissonance": episodes.in_text_order(opinions.dissonance(opinion.belief)),
    }
    return {
        **_common(model, reading, logits),
        "length": episodes.packing.lengths,
        **{
            name: ragged.to_tensor(shape=[None, model.tokenizer.max_tokens])
            for name, ragged in by_word.items()
        },
    }


def step_opinions(model: IntentClassifier, episodes: Episodes) -> opinions.Opinion:
    """The paper's opinion after each word, in packed order."""
    logits = model._step_logits(episodes) / model._calibration.temperature
    return opinions.maximize_vacuity(logits, model._base_rate)


def _common(model: IntentClassifier, reading: Reading, logits: tf.Tensor) -> dict[str, tf.Tensor]:
    label = tf.gather(tf.constant(model.labels), tf.argmax(logits, 1))
    return {"label": label, "error": tf.fill(tf.shape(label), ""), "truncated": reading.words.truncated}
