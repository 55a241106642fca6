"""Choosing a run's training, validation and test dialogs."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfdialog.data.records import Dialog
from tfdialog.data.splits import split
from tfdialog.errors import InputError
from tfdialog.runs.folder import Version
from tfdialog.runs.trained_on import was_trained_on
from tfdialog.settings.base import DataSettings

Parts = dict[str, Sequence[Dialog]]

_HELD_OUT = ("validation", "test")
_ENOUGH_HELD_OUT = 10
_MOST_HELD_OUT_SHARE = 0.5


def missing_shares(parts: Parts, settings: DataSettings) -> dict[str, float]:
    """The share of the training data that each held-out part needs, if the data did not come with it."""
    shares = {"validation": settings.validation_fraction, "test": settings.test_fraction}
    return {name: share for name, share in shares.items() if share and name not in parts}


def hold_out(parts: Parts, settings: DataSettings, source: str) -> Parts:
    """Takes the missing parts out of `train`. `source` is named in errors."""
    if shares := missing_shares(parts, settings):
        parts = parts | split(parts["train"], shares, seed=settings.split_seed)
    if not (parts.get("validation") and parts["train"]):
        raise InputError(
            f"{source} has too few distinct labelled examples to hold some out for validation. "
            "Add data, raise data.validation_fraction, or give a file with --validation."
        )
    return within_limits(parts, settings)


def hold_out_unlearned(parts: Parts, settings: DataSettings, earlier: Version) -> Parts:
    """Takes the missing parts out of those dialogs of `train` that `earlier` did not train on.

    They get their usual share of them, so that most new dialogs are still learned, or twice that if they need
    it. If even that is too little to measure with, the parts stay missing.
    """
    train, shares = parts["train"], missing_shares(parts, settings)
    learned = set(np.flatnonzero(was_trained_on(train, earlier)).tolist())
    if not (shares and learned):
        return parts
    doubled = {name: 2 * share for name, share in shares.items()}
    for tried in (shares, doubled) if sum(doubled.values()) <= _MOST_HELD_OUT_SHARE else (shares,):
        drawn = split(train, tried, settings.split_seed, pinned=learned)
        if all(len(drawn[name]) >= min(_ENOUGH_HELD_OUT, shares[name] * len(train) / 2) for name in shares):
            return parts | drawn
    return parts


def count_learned(parts: Parts, earlier: Version) -> dict[str, int]:
    """How many dialogs of each held-out part `earlier` trained on, as metrics."""
    held_out = (name for name in _HELD_OUT if name in parts)
    return {f"{name}_learned_before": int(was_trained_on(parts[name], earlier).sum()) for name in held_out}


def learned_warnings(examples: Mapping[str, Any]) -> list[str]:
    """A warning for each part that `count_learned` found fault with, from the metrics of the examples."""
    return [
        f"The {name} figures are too good: the model of --init-from trained on {count:,} of the "
        f"{examples[name]:,} {name} examples. For true ones, give --{name} a file of new examples."
        for name in _HELD_OUT
        if (count := examples.get(f"{name}_learned_before"))
    ]


def within_limits(parts: Parts, settings: DataSettings) -> Parts:
    """The parts that are not empty, cut to `max_train` and `max_held_out`."""
    limits = {"train": settings.max_train, "validation": settings.max_held_out, "test": settings.max_held_out}
    return {
        name: subset(parts[name], limits.get(name, 0), settings.split_seed)
        for name in limits | parts
        if parts.get(name)
    }


def subset(dialogs: Sequence[Dialog], limit: int, seed: int) -> Sequence[Dialog]:
    """At most `limit` of the dialogs, in their order; 0 is all. A larger subset holds every smaller one."""
    if not 0 < limit < len(dialogs):
        return dialogs
    order = list(range(len(dialogs)))
    random.Random(seed).shuffle(order)
    return [dialogs[index] for index in sorted(order[:limit])]
