"""Turning what an earlier release stored into today's form. No other module knows the earlier formats.

Release 0.1.0 wrote format 1, 0.2.0 format 2, 0.3.0 format 3, and 0.3.1 format 4. The stored files are left
as they are, and converted each time that they are read.
"""

from collections.abc import Mapping
from typing import Any

from tfdialog.progress import say
from tfdialog.settings.parsing import flatten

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
"""By kind and section, the values under which a model that was stored without a setting works as it did."""

_RETIRED: dict[str, Any] = {
    "fit.plateau_factor": 1.0,
    "fit.checkpoint_seconds": 60.0,
    "rl.min_length_ratio": 0.8,
    "rl.max_fluency_loss": 0.5,
    "rl.max_relevance_loss": 0.02,
    "rl.max_action_share": 0.8,
}
"""The settings that have become constants, with their values."""


def recipe(table: Mapping[str, Any], quiet: bool, prefix: str = "") -> dict[str, Any]:
    """A recipe's TOML without the retired settings. Unless `quiet`, it warns where that changes a value."""
    kept = {}
    for key, value in table.items():
        if retired := next((name for name in _RETIRED if f"{prefix}.{key}".endswith(f".{name}")), None):
            if value != _RETIRED[retired] and not quiet:
                say(f"warning: {retired} is no longer a setting, so {_RETIRED[retired]} is used, not {value}")
        else:
            kept[key] = recipe(value, quiet, f"{prefix}.{key}") if isinstance(value, dict) else value
    return kept


def run_settings(kind: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored run's settings by dotted key, with those that its release did not have."""
    return flatten(_ADDED.get(kind, {})) | flatten(stored)


def model_config(kind: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """The config in a `.keras` file, as today's model class takes it."""
    added = _ADDED.get(kind, {})
    config = added.get("model", {}) | dict(config)
    if "answers" in added:
        config["answers"] = added["answers"] | config["answers"]
    if kind == "intent" and "keys" not in config["_saved"]:
        config["_saved"] = config["_saved"] | _hashed_words(config)
    return config


def _hashed_words(config: Mapping[str, Any]) -> dict[str, str]:
    """Formats 1 to 3 hold an intent model's words as text, where today's holds their hashes."""
    from tfdialog.text.word_keys import choose_keys, pack_hashes, word_hashes  # loads TensorFlow

    words = config["tokenizer"]["config"]["vocabulary"]
    keys = choose_keys(words, config["subwords"], config["plain_spelling"], keep_details=True)
    vector_keys = word_hashes(config["_saved"]["vector_words"].split("\n"))
    return {"keys": pack_hashes(keys), "vector_keys": pack_hashes(vector_keys)}


def add_missing_parts(model: Any, steps: Any, data: Any) -> None:
    """Trains a ranker for a chat model of format 1 or 2, which has none, once it is given replies to rank."""
    if model.kind == "chat" and steps.kind.replies and model.ranker is None:
        model.ranker = steps.train_ranker(model, data)


def stores_every_word(report: Mapping[str, Any]) -> bool:
    """Whether a version's files hold its data's rare words and customers' details, as up to format 3.

    An intent model loses them when it is loaded. Before format 3, an artifact named no release.
    """
    return report["kind"] != "intent" and report["artifacts"]["trained"].get("release") in (None, "0.3.0")


def warn_of_stored_words(report: Mapping[str, Any]) -> None:
    if stores_every_word(report):
        say(
            "warning: this model was trained before release 0.3.1, so its files hold every word of its data, "
            "customers' details too. `tfdialog train` makes one that does not."
        )
