"""Building an intent model for a corpus, from nothing or from an earlier one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf

from tfdialog.data.records import LABEL, Dialog
from tfdialog.data.storage.dialog_files import Selection
from tfdialog.errors import InputError
from tfdialog.intent.adapting import Labelled, labelled_texts
from tfdialog.intent.model import IntentClassifier
from tfdialog.intent.settings import IntentSettings
from tfdialog.nn.encoder import PretrainedEncoder
from tfdialog.nn.warm_start import warm_start
from tfdialog.pipeline.kind import Data
from tfdialog.progress import say
from tfdialog.text.datasets import text_dataset
from tfdialog.text.tokenizer import Tokenizer
from tfdialog.text.word_keys import choose_keys, pack_hashes

TEXTS_AT_ONCE = 512

_EPOCH_TEXTS = 1500  # fewer texts are gone through several times an epoch, up to the next figure
_MOST_PASSES = 8


def build(settings: IntentSettings, data: Data, previous: IntentClassifier | None) -> IntentClassifier:
    """A model without an encoder. `with_encoder` adds that once the LSTM is fitted."""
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

    if absent := [label for label in previous.labels if label not in counts]:
        say(
            f"warning: the model keeps labels that the new data lacks: {', '.join(absent):.300}. "
            "If they were renamed or removed, use `tfdialog export --rename OLD=NEW` or `--drop-label NAME` "
            "on the earlier run first."
        )
    keys = choose_keys(tokenizer.vocabulary, settings.model.subwords, settings.model.plain_spelling)
    saved: dict[str, Any] = {"keys": pack_hashes(np.union1d(previous.features.keys, keys))}
    counts = Counter(dict.fromkeys(previous.labels, 1) | counts)
    if data.vectors:
        model = IntentClassifier(tokenizer, counts, vectors=data.vectors, _saved=saved, **sizes)
        if model.features.vector_dim != previous.features.vector_dim:
            raise InputError(
                f"The run that --init-from names has {previous.features.vector_dim or 'no'} numbers in a "
                f"pretrained vector, but {data.vectors} has {model.features.vector_dim}. Leave out --vectors."
            )
    else:
        saved["vector_keys"] = pack_hashes(previous.features.vector_keys)
        saved |= {"vector_dim": previous.features.vector_dim, "network_share": previous.critic.share}
        model = IntentClassifier(tokenizer, counts, _saved=saved, **sizes)
        if previous.features.vector_dim:
            model.features.pretrained.assign(previous.features.pretrained)
    warm_start(model, previous)
    if previous.encoder is None:
        _inherit_means(model, previous)
    return model


def with_encoder(
    model: IntentClassifier, encoder: PretrainedEncoder, previous: IntentClassifier | None
) -> IntentClassifier:
    """A copy of `model` that holds the encoder, and the class means of a `previous` model that held it."""
    config = model.get_config()
    config.update(tokenizer=model.tokenizer, encoder=encoder)
    joined = IntentClassifier(**config)
    for name in ("features", "pairs", "cell", "critic", "sketch"):
        if layer := getattr(model, name):
            getattr(joined, name).set_weights(layer.get_weights())
    if previous is not None and previous.encoder is not None:
        _inherit_means(joined, previous)
    return joined


def training_texts(model: IntentClassifier, dialogs: Sequence[Dialog]) -> Labelled:
    """The labelled texts, or of very many a random sample."""
    return labelled_texts(model, text_dataset(dialogs, batch_size=TEXTS_AT_ONCE))


def training_batches(settings: IntentSettings, dialogs: Sequence[Dialog]) -> tf.data.Dataset:
    rows = [row for row, dialog in enumerate(dialogs) if dialog.turns[-1].labels.get(LABEL)]
    rows *= min(max(round(_EPOCH_TEXTS / len(rows)), 1), _MOST_PASSES)
    return text_dataset(Selection(dialogs, rows), batch_size=settings.fit.batch_size, seed=settings.seed)


def _inherit_means(model: IntentClassifier, previous: IntentClassifier) -> None:
    """So a class that the new data lacks is still near to its own texts."""
    if previous.measures_distance:
        labels = list(previous.label_of.values())
        rows = [row for row, label in enumerate(labels) if label]
        classes = np.array([model.classes.index(labels[row]) for row in rows])
        model.class_means.adapt(previous.class_means.means.numpy()[rows], classes)
