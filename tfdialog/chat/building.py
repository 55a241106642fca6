"""An untrained HRED for a corpus, and its batches."""

from typing import Any

import msgspec
import numpy as np
import tensorflow as tf

from tfdialog.chat.model import HRED
from tfdialog.chat.network import Speaker
from tfdialog.chat.settings import ChatSettings
from tfdialog.chat.suggestions.reply_lists import choices
from tfdialog.data.preparation.computed import QUESTION_MARKS
from tfdialog.data.preparation.placeholders import Placeholders, as_words
from tfdialog.data.records import Turn
from tfdialog.errors import InputError
from tfdialog.nn.warm_start import warm_start
from tfdialog.pipeline.kind import Data, Training
from tfdialog.pipeline.vocabulary import dialog_vocabulary
from tfdialog.text.tokenizer import Tokenizer
from tfdialog.text.word_vectors import WordVectors


def build_model(settings: ChatSettings, data: Data, training: Training, vectors: WordVectors | None) -> HRED:
    """A model for `data`, which starts from the previous model's weights or else from `vectors`."""
    previous = training.previous
    speaker = _speaker(settings, data, previous)
    placeholders = speaker.fact_finder

    def texts_of(turn: Turn) -> list[str]:
        rewritten = speaker.placeholders and settings.data.reply_as in ("", turn.speaker)
        return [turn.text, as_words(placeholders.apply(turn.text))] if rewritten else [turn.text]

    words = dialog_vocabulary(data, settings.text, training, texts_of, settings.answers.allow_private)
    attributes = dict(data.labels)
    if previous:
        if lost := [name for name in previous.attribute_names if name not in attributes]:
            raise InputError(
                f"The model that training starts from has the attribute {lost[0]!r}, which this data lacks. "
                "`tfdialog annotate` can add it."
            )
        known = previous.attributes
        attributes = {name: [*known.get(name, ()), *attributes[name]] for name in known | attributes}

    seen = {
        tuple(turn.labels.get(name, "") for name in attributes)
        for dialog in data.train
        for turn in dialog.turns
        if settings.data.reply_as in ("", turn.speaker)
    }
    if previous and len(attributes) == len(previous.attribute_names):
        seen.update(previous.combinations)
    combinations = sorted(filter(all, seen)) if len(attributes) > 1 else []
    sizes = msgspec.structs.asdict(settings.model)
    model = HRED(
        Tokenizer(words, settings.text.max_tokens),
        attributes,
        encoder=training.encoder,
        vectors=None if previous else vectors,
        combinations=combinations,
        **sizes,
    )
    # The names are stored as text too, so those that the vocabulary leaves out are left out here.
    names = sorted({word.lower() for word in words}.intersection(speaker.names))
    model.speaker = msgspec.structs.replace(speaker, names=tuple(names))
    if previous:
        warm_start(model, previous)
    return model


def _speaker(settings: ChatSettings, data: Data, previous: HRED | None) -> Speaker:
    rules = settings.data
    texts = (turn.text for dialog in data.train for turn in dialog.turns)
    found = Placeholders.from_texts(texts) if rules.placeholders else Placeholders()
    names = found.names.union(previous.speaker.names if previous else ())
    own = choices(data.train, rules.reply_as, data.controls) if rules.reply_as else {}
    known = previous.controls if previous else {}
    own = {name: sorted({*values, *known.get(name, ())}) for name, values in own.items()}
    return Speaker(
        rules.placeholders, tuple(sorted(names)), own, tuple(data.context_attributes), found.german
    )


def with_placeholders(batches: tf.data.Dataset, placeholders: Placeholders) -> tf.data.Dataset:
    """Adds `reply` to each batch: the target turns with placeholders for their facts."""
    rewritten = np.frompyfunc(lambda text: placeholders.apply(text.decode()).encode(), 1, 1)

    def add(batch: dict[str, Any]) -> dict[str, Any]:
        targets = tf.where(batch["target"], batch["text"], "")
        reply = tf.numpy_function(rewritten, [targets], tf.string, stateful=False)
        return {**batch, "reply": tf.ensure_shape(reply, [None, None])}

    return batches.map(add).prefetch(2)


def without_cut_questions(tokenizer: Tokenizer, batch: dict[str, Any]) -> dict[str, Any]:
    """Sets the computed attribute `question` to `no` where the mark lies beyond the tokenizer's `max_tokens`.

    Long turns tend to ask last. Left as it is, `question=yes` would be learned from text that asks nothing.
    """
    labels = batch["labels"]["question"]
    asking = tf.where(labels == "yes")
    words = tokenizer.split(tf.gather_nd(batch["text"], asking)).written
    visible = tf.strings.regex_full_match(tf.strings.reduce_join(words, 1), f"(?s).*[{QUESTION_MARKS}].*")
    labels = tf.tensor_scatter_nd_update(labels, asking, tf.where(visible, "yes", "no"))
    return {**batch, "labels": {**batch["labels"], "question": labels}}
