"""Giving a chat model the list of replies that it may suggest."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfdialog.chat.model import HRED
from tfdialog.chat.suggestions.approved import ApprovedReplies
from tfdialog.chat.suggestions.ranker_training import text_features
from tfdialog.data.preparation.mining import CommonReply
from tfdialog.data.preparation.placeholders import COPYABLE, Placeholders, facts
from tfdialog.text.turns import Exchange

_ALIKE = 0.7
_FEWEST_EXAMPLES = 5
_LEAST_SHARE_COPIED = 0.9


def approve(model: HRED, replies: Sequence[CommonReply], log: Sequence[Exchange]) -> None:
    """Sets `model.approved`. `log` shows how common each kind of reply is, and which facts it repeats."""
    assert model.ranker
    ranker, texts = model.ranker, [reply.text for reply in replies]
    approved = ApprovedReplies(replies, list(map(len, model.attribute_values)))
    placeholders = model.speaker.fact_finder if model.speaker.names else _placeholders_of(log)
    logged = [placeholders.apply(exchange.reply) for exchange in log]
    vectors, logged_vectors = (ranker.reply_vectors(text_features(ranker, part)) for part in (texts, logged))
    likeness = ranker.likeness(vectors, logged_vectors).numpy()  # [replies, log]

    counts = np.bincount(likeness.argmax(0), minlength=len(texts)) + 1
    approved.vectors.assign(vectors)
    approved.log_prior.assign(np.log(counts / counts.sum()))
    approved.copies.assign(np.stack([_copies(kind, texts, log, logged, likeness) for kind in COPYABLE], 1))
    if model.attribute_names:
        logits = model.tag_logits(model.reply_ids(texts))
        approved.tag_scores.assign(tf.concat([part - tf.reduce_max(part, 1, True) for part in logits], 1))
        columns = zip(model.attributes.items(), model.among_choices(logits), strict=True)
        values = [_values(name, own, replies, part.numpy()) for (name, own), part in columns]
        approved.values.assign(np.transpose(values))
    model.approved = approved


def _placeholders_of(log: Sequence[Exchange]) -> Placeholders:
    return Placeholders.from_texts(exchange.reply for exchange in log)


def _values(
    name: str, values: Sequence[str], replies: Sequence[CommonReply], logits: np.ndarray
) -> list[int]:
    return [
        values.index(reply.attributes[name]) if name in reply.attributes else int(read)
        for reply, read in zip(replies, logits.argmax(1), strict=True)
    ]


def _copies(
    kind: str, texts: Sequence[str], log: Sequence[Exchange], logged: Sequence[str], likeness: np.ndarray
) -> np.ndarray:
    """For each text, whether replies like it repeat the conversation's only fact of this kind.

    "Shall I send {amount}?" does. "Your balance is {amount}." does not, even if an amount has been named.
    """
    mark, example, copied = f"{{{kind}}}", np.zeros(len(log)), np.zeros(len(log))
    for row, exchange in enumerate(log):
        if logged[row].count(mark) == 1 and len(named := set(facts(kind, exchange.context))) == 1:
            example[row], copied[row] = 1, set(facts(kind, exchange.reply)) == named
    examples, copies = (likeness > _ALIKE) @ example, (likeness > _ALIKE) @ copied
    has_one = np.array([text.count(mark) == 1 for text in texts])
    return (has_one & (examples >= _FEWEST_EXAMPLES) & (copies >= _LEAST_SHARE_COPIED * examples)).astype("f")
