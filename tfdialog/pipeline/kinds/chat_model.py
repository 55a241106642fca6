"""An untrained HRED for a corpus."""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from tfdialog.errors import InputError
from tfdialog.evaluation.embeddings import WordVectors
from tfdialog.models.growth import inherit
from tfdialog.models.hred import HRED
from tfdialog.pipeline.kinds.base import Data
from tfdialog.settings.chat import ChatSettings
from tfdialog.text.tokenizer import RESERVED, UNKNOWN, Tokenizer
from tfdialog.text.vectors import along_principal_axes
from tfdialog.text.words import as_tensor, fold

_SHAPE = ("units", "layers", "embedding_dim", "attribute_dim", "mlp_units", "cutoffs")


def build_model(
    settings: ChatSettings, data: Data, previous: HRED | None, vectors: WordVectors | None
) -> HRED:
    """A model for `data`, which starts from `previous`'s weights or else from `vectors`."""
    text = settings.text
    turns = (turn.text for dialog in data.train for turn in dialog.turns)
    tokenizer = Tokenizer.from_texts(turns, text.size, text.min_count, text.max_tokens)
    attributes = dict(data.labels)
    if previous:
        _check_fit(previous, settings, attributes)
        ids = previous.tokenizer(tokenizer.vocabulary).numpy()[:, 0]
        new = [word for word, found in zip(tokenizer.vocabulary, ids, strict=True) if found == UNKNOWN]
        tokenizer = Tokenizer([*previous.tokenizer.vocabulary, *new], text.max_tokens)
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
    model = HRED(tokenizer, attributes, combinations=combinations, **msgspec.structs.asdict(settings.model))
    if previous:
        inherit(model, previous)
    elif vectors:
        _start_from(model, vectors)
    return model


def _check_fit(previous: HRED, settings: ChatSettings, attributes: Mapping[str, Sequence[str]]) -> None:
    for name in _SHAPE:
        if (was := getattr(previous.settings, name)) != getattr(settings.model, name):
            raise InputError(f"model.{name} must stay {was}, as in the model that training starts from.")
    if lost := [name for name in previous.attribute_names if name not in attributes]:
        raise InputError(
            f"The model that training starts from has the attribute {lost[0]!r}, which this data lacks. "
            "`tfdialog annotate` can add it."
        )


def _start_from(model: HRED, vectors: WordVectors) -> None:
    """Sets known words to their vectors' principal components, at the scale of the random ones."""
    keys = [key.decode() for key in fold(as_tensor(model.tokenizer.vocabulary)).numpy()]
    rows = [RESERVED + index for index, key in enumerate(keys) if key in vectors]
    if len(rows) < 2:
        return
    table, found = model.words.vectors.numpy().copy(), vectors.of(keys)
    found = found / np.maximum(np.linalg.norm(found, axis=1, keepdims=True), 1e-12)
    parts = along_principal_axes(found - found.mean(0), table.shape[1])
    table[rows, : parts.shape[1]] = parts * table.std() / max(parts.std(), 1e-12)
    model.words.vectors.assign(table)
