"""Building an intent model for a corpus, from nothing or from an earlier one."""

from collections import Counter
from collections.abc import Iterator

import msgspec
import numpy as np

from tfdialog.data.records import LABEL
from tfdialog.errors import InputError
from tfdialog.layers.critic import network_share
from tfdialog.models.intent import IntentClassifier
from tfdialog.pipeline.kinds.base import Data
from tfdialog.settings.intent import IntentSettings
from tfdialog.text.tokenizer import Tokenizer

_SHAPE = ("units", "embedding_dim", "critic_units", "votes")


def build(settings: IntentSettings, data: Data, previous: IntentClassifier | None) -> IntentClassifier:
    turns = (dialog.turns[-1] for dialog in data.train)
    counts: Counter[str] = Counter()

    def counted() -> Iterator[str]:
        for turn in turns:
            if label := turn.labels.get(LABEL):
                counts[label] += 1
                yield turn.text

    tokenizer = Tokenizer.from_texts(counted(), **msgspec.structs.asdict(settings.text))
    sizes = msgspec.structs.asdict(settings.model)
    if previous is None:
        return IntentClassifier(tokenizer, counts, vectors=data.vectors, **sizes)

    if changed := [name for name in _SHAPE if sizes[name] != getattr(previous.settings, name)]:
        raise InputError(f"model.{changed[0]} must stay as it is in the run that --init-from names.")
    words = dict.fromkeys([*previous.tokenizer.vocabulary, *tokenizer.vocabulary])
    tokenizer = Tokenizer(list(words), settings.text.max_tokens)
    saved = {
        "vector_words": previous._vector_words,
        "vector_dim": previous.features.vector_dim,
        "network_share": max(previous.critic.share, network_share(counts.total())),
    }
    counts = Counter(dict.fromkeys(previous.labels, 1) | counts)
    if data.vectors:
        model = IntentClassifier(tokenizer, counts, vectors=data.vectors, **sizes)
        if model.features.vector_dim != previous.features.vector_dim:
            raise InputError(
                f"The run that --init-from names has {previous.features.vector_dim or 'no'} numbers in a "
                f"pretrained vector, but {data.vectors} has {model.features.vector_dim}. Leave out --vectors."
            )
    else:
        model = IntentClassifier(tokenizer, counts, _saved=saved, **sizes)
        if previous.features.vector_dim:
            model.features.pretrained.assign(previous.features.pretrained)
    _inherit(model, previous)
    return model


def _inherit(model: IntentClassifier, previous: IntentClassifier) -> None:
    """Copies the classifier's weights, matching words, n-grams and labels by name. The actor starts anew."""
    classes = np.array([model.labels.index(label) for label in previous.labels])
    rows = {key: row for row, key in enumerate(model.features.keys)}
    old, new = np.array([(row, rows[key]) for row, key in enumerate(previous.features.keys) if key in rows]).T
    dim = model.features.dim
    columns = np.concatenate([np.arange(dim), dim + classes[: previous.features.classes]])
    table = model.features.table.numpy().copy()
    table[np.ix_(new, columns)] = previous.features.table.numpy()[old]
    model.features.table.assign(table)
    if model.pairs and previous.pairs:
        table = model.pairs.table.numpy().copy()
        table[:, classes] = previous.pairs.table.numpy()
        model.pairs.table.assign(table)

    for name in ("kernel", "recurrent_kernel", "bias"):
        getattr(model.cell, name).assign(getattr(previous.cell, name))
    model.critic.hidden.set_weights(previous.critic.hidden.get_weights())
    for weight, source in zip(model.critic.scores.weights, previous.critic.scores.get_weights(), strict=True):
        values = weight.numpy().copy()
        values[..., classes] = source
        weight.assign(values)
