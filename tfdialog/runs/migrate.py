"""The settings that runs and `.keras` files of an earlier format lack.

Release 0.1.0 wrote format 1, 0.2.0 format 2, 0.3.0 format 3, and 0.3.1 format 4.
"""

from typing import Any

UNSCREENED_RELEASES = (None, "0.3.0")
"""Their vocabularies hold rare words and customers' details. Before 0.3.0, an artifact named no release."""

_ADDED: dict[str, dict[str, dict[str, Any]]] = {
    "chat": {"answers": {"emphasis": 0.0, "whole_sentences": False}},
    "intent": {
        "data": {"cross_validate_below": 0},
        "model": {
            "pair_classes": 0,
            "learned_scale": 0.25,
            "svm": False,
            "plain_spelling": False,
            "distance": False,
        },
        "rl": {"noise": 0.0, "max_accuracy_loss": 1.0},
    },
}


def unstored(kind: str) -> dict[str, dict[str, Any]]:
    """By section, the values under which a model that was stored without them works as it did."""
    return {"model": {}, "answers": {}} | _ADDED.get(kind, {})
