"""Building an intent model for a corpus, from nothing or from an earlier one."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from tfdialog.data.records import LABEL
from tfdialog.errors import InputError
from tfdialog.layers.critic import network_share
from tfdialog.models.intent import IntentClassifier
from tfdialog.models.warm_start import warm_start
from tfdialog.pipeline.kinds.base import Data
from tfdialog.settings.intent import IntentSettings
from tfdialog.text.tokenizer import Tokenizer
from tfdialog.text.word_vectors import merged_vocabulary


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

    words = merged_vocabulary(previous.tokenizer.vocabulary, tokenizer.vocabulary)
    tokenizer = Tokenizer(words, settings.text.max_tokens)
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
    warm_start(model, previous)
    return model
