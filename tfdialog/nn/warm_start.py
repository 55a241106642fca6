"""Starting a model from one that is trained already."""

from collections.abc import Hashable, Sequence
from operator import attrgetter

import keras
import numpy as np

from tfdialog.errors import InputError
from tfdialog.nn.encoder.files import find_encoder
from tfdialog.nn.encoder.layer import PretrainedEncoder
from tfdialog.nn.model import TextModel
from tfdialog.runs import migrate


def starting_encoder(name: str, previous: TextModel | None) -> PretrainedEncoder | None:
    """The encoder of the model that training starts from, or else the one that `--encoder` names."""
    if previous is None or (kept := previous.sentence_encoder) is None:
        return PretrainedEncoder.from_name(name) if name else None
    if name and not migrate.is_same_revision(find_encoder(name)[1].revision, kept.source.revision):
        raise InputError(
            f"The model that training starts from reads another encoder, {kept.source.name} "
            f"at revision {kept.source.revision[:8]}. Leave out --encoder to keep it."
        )
    return kept


def warm_start(model: TextModel, previous: TextModel) -> None:
    """Copies what `previous` has learned into `model`. What only `model` has keeps its initial value.

    The model's class says what is copied and what must agree: see `warm_start_parts`, `named_axes` and
    `shape_settings`.
    """
    for name in model.shape_settings:
        if (was := getattr(previous.settings, name)) != getattr(model.settings, name):
            raise InputError(f"model.{name} must stay {was}, as in the model that training starts from.")
    names = {
        (id(weight), axis % weight.ndim): entries
        for each in (model, previous)
        for weight, axis, entries in each.named_axes()
    }

    def entries(weight: keras.Variable, axis: int) -> Sequence[Hashable]:
        return names.get((id(weight), axis), range(weight.shape[axis]))

    for part in model.warm_start_parts:
        # Not strict: a word table gains weights, at the end, with its first cluster of rare words.
        for new, old in zip(_weights(model, part), _weights(previous, part), strict=False):
            matches = [_matches(entries(new, axis), entries(old, axis)) for axis in range(new.ndim)]
            targets, sources = zip(*matches, strict=True)
            values = new.numpy().copy()
            values[np.ix_(*targets)] = old.numpy()[np.ix_(*sources)]
            new.assign(values)


def _weights(model: TextModel, part: str) -> list[keras.Variable]:
    """The weights of the layer or weight at this attribute path. A model without it has none."""
    try:
        found = attrgetter(part)(model)
    except AttributeError:
        return []
    return [found] if isinstance(found, keras.Variable) else getattr(found, "weights", [])


def _matches(new: Sequence[Hashable], old: Sequence[Hashable]) -> tuple[list[int], list[int]]:
    """Where the entries that both have stand among the new ones, and among the old ones."""
    position = {entry: index for index, entry in enumerate(new)}
    shared = [index for index, entry in enumerate(old) if entry in position]
    return [position[old[index]] for index in shared], shared
