"""Checks on the labels of live traffic, and which of its rows can judge a model."""

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tfdialog.data.records import LABEL, OTHER, Dialog
from tfdialog.data.tables.attributes import loose_spelling
from tfdialog.errors import InputError
from tfdialog.intent.folds import Folds
from tfdialog.intent.measures import Predictions
from tfdialog.intent.settings import IntentSettings
from tfdialog.intent.targets import is_known
from tfdialog.pipeline.kind import Data
from tfdialog.progress import say
from tfdialog.runs import trained_on


def unlearned_traffic(data: Data) -> Sequence[Dialog]:
    """The rows of the traffic that the finished model did not learn, or that a fold's model did not.

    If that leaves less than half, it is no longer the sample that was drawn, and there are none.
    """
    if not (data.traffic and data.trained):
        return ()
    learned = np.isin(trained_on.text_hashes(data.traffic), np.load(data.trained / trained_on.FILE))
    rows = list(itertools.compress(data.traffic, ~learned | Folds(data.trained).hold_out(data.traffic)))
    if left_out := len(data.traffic) - len(rows):
        unused = "they are" if left_out <= len(rows) else "the traffic is"
        say(
            f"warning: the model trained on {left_out:,} of the traffic's {len(data.traffic):,} rows, so "
            f"{unused} not used to judge it. `tfdialog export --validation` takes a new sample."
        )
    return rows if left_out <= len(rows) else ()


def check_traffic(found: Predictions) -> None:
    if not is_known(found.truth).any():
        raise InputError("No row of the traffic has one of the model's labels, so it cannot judge the model.")
    if unknown := Counter(found.label[~is_known(found.truth) & ~found.is_outside]):
        advice = f" If {unknown.most_common(1)[0][0]!r} means no class, give it to --out-of-scope."
        say(
            f"warning: {unknown.total():,} rows of the traffic have a label that the model lacks, and count "
            f"as errors.{advice if found.truth.ndim == 1 else ''}"
        )


def check_out_of_scope(settings: IntentSettings, data: Data) -> None:
    """Refuses an out-of-scope label that is misspelt, or that was folded away with the rare ones."""
    if not (label := settings.answers.out_of_scope):
        return
    parts = (*data.splits.values(), data.traffic)
    labels = {dialog.turns[-1].labels.get(LABEL, "") for part in parts for dialog in part}
    if label in labels:
        return
    if alike := [other for other in labels if loose_spelling(other) == loose_spelling(label)]:
        raise InputError(f"No row has the out-of-scope label {label!r}. Did you mean {alike[0]!r}?")
    if (
        OTHER in labels
        and "train" in data.splits
        and (settings.data.min_count > 1 or settings.data.top_values)
    ):
        raise InputError(
            f"No row has the out-of-scope label {label!r}, once data.min_count and data.top_values have "
            f"folded the rare labels into `{OTHER}`. Train on more such rows, or fold no labels."
        )
    say(f"warning: no row has the out-of-scope label {label!r}")
