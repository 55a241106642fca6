"""Choosing a run's training, validation and test dialogs."""

import random
from collections.abc import Sequence

from tfdialog.data.records import Dialog
from tfdialog.data.splits import split
from tfdialog.errors import InputError
from tfdialog.settings.base import DataSettings

Parts = dict[str, Sequence[Dialog]]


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
