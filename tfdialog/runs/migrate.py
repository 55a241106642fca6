"""Turning what an earlier release stored into today's form. No other module knows the earlier formats.

Release 0.1.0 wrote format 1, 0.2.0 format 2, 0.3.0 format 3, 0.3.1 format 4, 0.3.2 format 5,
0.3.3 format 6, 0.3.4 format 7, and 0.4.0 format 8. The stored files are left as they are, and converted
when they are read.
"""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfdialog.progress import say
from tfdialog.settings.parsing import flatten

_ADDED: dict[str, dict[str, dict[str, Any]]] = {
    "chat": {"answers": {"emphasis": 0.0, "whole_sentences": False}},
    "intent": {
        "data": {"cross_validate_below": 0},
        "model": {"learned_scale": 0.25, "plain_spelling": False},
        "rl": {"noise": 0.0, "max_accuracy_loss": 1.0},
        "answers": {"max_false_alarms": 0.0},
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
    "rl.classifier_rate": 0.002,
    "model.svm": True,
    "model.distance": True,
    "model.pair_classes": 64,
}
"""The settings that have become constants, with their values."""

_INTENT_SWITCHES = {"svm": False, "distance": False, "pair_classes": 0}
"""Up to format 4, these said which parts an intent model has. A file that lacks one has this value."""

_FIXED_PLACE_WEIGHTS = [-12.0, -12.0, -12.0, 0.0]
"""Up to format 5, a sentence that was quoted or stood below a rule lost this much relevance."""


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


def stored_step(step: Any) -> Any:
    """A run's own recipe. Up to format 5 it names a coverage of 0.95, the default that is now written 0."""
    answers = step.settings.get("answers", {})
    if step.train == "intent" and "out_of_scope" not in answers and answers.get("coverage") == 0.95:
        answers["coverage"] = 0.0
    return step


def kept_calibration(config: Mapping[str, Any]) -> dict[str, Any] | None:
    """Up to format 5, an intent model's evidence was no learned chance. It stays until traffic is given."""
    calibration = config["_saved"]["calibration"]
    return None if calibration.get("typical_chance") else calibration


def model_config(kind: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """The config in a `.keras` file, as today's model class takes it."""
    added = _ADDED.get(kind, {})
    config = added.get("model", {}) | dict(config)
    if "answers" in added:
        config["answers"] = added["answers"] | config.get("answers", {})
    if kind == "chat":  # up to format 7, a link's placeholder was `{url}`
        tokenizer = config["tokenizer"]["config"]
        words = ["_link_" if word == "_url_" else word for word in tokenizer["vocabulary"]]
        if len(set(words)) == len(set(tokenizer["vocabulary"])):
            config["tokenizer"] = config["tokenizer"] | {"config": tokenizer | {"vocabulary": words}}
    if kind == "intent":
        config["_saved"] = {"neighbours": 0, "place_weights": _FIXED_PLACE_WEIGHTS} | config["_saved"]
    if kind == "intent" and _has_switches(config):
        saved = config["_saved"] | _linear_tables(config)
        config["_saved"] = saved if "keys" in saved else saved | _hashed_words(config)
        config["_saved"]["gains"] = _blend(config)
        config = {name: value for name, value in config.items() if name not in _INTENT_SWITCHES}
    return config


def intent_weights(model: Any, config: Mapping[str, Any]) -> None:
    """Prepares an intent model, just built from a file's `config`, for the weights of format 1 to 4.

    A part that the file lacks keeps its initial weights, with which it adds nothing to an answer.
    """
    if not _has_switches(config):
        return
    switches = _INTENT_SWITCHES | dict(config)
    critic, context = model.critic, model.context
    lacking = [] if switches["svm"] else [critic]  # its only weight of its own is the linear head's bias
    if not switches["distance"]:
        lacking += [model.tf_idf, model.class_means, context.relevance, context.hidden, context.choice]
    if model.pairs is not None and not _linear_tables(config)["has_pairs"]:
        lacking.append(model.pairs)

    def prepare_optimizer(store: Any) -> None:
        """Keras compiles a model after `from_config`, and loads the model itself before its parts."""
        if model.compiled:
            _load_with(model.optimizer, functools.partial(_load_slots, model.optimizer))

    for layer in lacking:
        _load_with(layer, lambda store: None)
    if lacking:
        _load_with(model, prepare_optimizer)


def approved_weights(approved: Any, config: Mapping[str, Any]) -> None:
    """Prepares approved replies, just built from a file's `config`, for the weights of format 3 to 7.

    Those were the ranker's vectors, and a prior of which half was added. The prior becomes a chance to match
    that is the same in every context, and so large that nothing added to it counts.
    """

    def load(store: Any) -> None:
        vectors, log_prior, values, tag_scores, copies = (np.array(store[str(n)]) for n in range(5))
        approved.vectors.assign(np.pad(vectors, [(0, 0), (0, approved.vectors.shape[1] - vectors.shape[1])]))
        approved.meanings.assign(vectors[:, : approved.meanings.shape[1]])
        to_match = np.zeros(approved.to_match.shape)
        to_match[-1] = [*1e6 * np.exp(log_prior / 2), 1.0]
        tables = (approved.to_match, approved.values, approved.tag_scores, approved.copies)
        for table, stored in zip(tables, (to_match, values, tag_scores, copies), strict=True):
            table.assign(stored)

    if "meaning_width" not in config:
        _load_with(approved, load)


def _blend(config: Mapping[str, Any]) -> dict[str, float]:
    """The constants by which formats 1 to 4 blended an intent model's scorers, as the head's gains."""
    saved = config["_saved"]
    share = saved.get("network_share", 0.6)
    gains = {"lstm": share, "ngrams": 1 - share} if saved["has_linear"] else {"lstm": 1.0}
    if config.get("encoder") and saved.get("measures_distance"):
        return {name: 0.1 * gain for name, gain in gains.items()} | {"encoder": 1.0}
    by_cosine = config["votes"] and not saved["has_linear"] and saved.get("measures_distance")
    return {"lstm": share, "centroids": 1.0} if by_cosine else gains


def fold_scores(trained: Path) -> dict[str, np.ndarray] | None:
    """Up to format 4, a cross-validated run kept its folds' scores, by the texts' `hashes`, and no models."""
    if not (trained / "out-of-fold.npz").exists():
        return None
    with np.load(trained / "out-of-fold.npz") as arrays:
        stored = dict(arrays)
    return (
        stored
        | dict.fromkeys(("nearest", "requests"), 0 * stored["logits"])
        | {"in_scope": 0 * stored["familiarity"]}
    )


def _has_switches(config: Mapping[str, Any]) -> bool:
    return "has_linear" not in config["_saved"]


def _linear_tables(config: Mapping[str, Any]) -> dict[str, bool]:
    """Which linear weights a file holds. It may hold them for more classes than a new model would."""
    switches, classes = _INTENT_SWITCHES | dict(config), len(config["labels"])
    has_linear = config["votes"] and (classes <= 500 or not switches["distance"])
    return {"has_linear": has_linear, "has_pairs": has_linear and classes <= switches["pair_classes"]}


def _load_with(part: Any, load: Callable[[Any], None]) -> None:
    """Makes Keras call `load` in place of the `load_own_variables` of a layer or an optimizer, once."""

    def once(store: Any) -> None:
        del vars(part)["load_own_variables"]
        load(store)

    vars(part)["load_own_variables"] = once


def _load_slots(optimizer: Any, store: Any) -> None:
    """Loads an optimizer's state, which lacks the slots of the added weights. Their shapes give them away."""
    stored = [store[str(number)] for number in range(len(store.keys()))]
    for variable in optimizer.variables:
        if stored and stored[0].shape == tuple(variable.shape):
            variable.assign(stored.pop(0))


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


def learned_from_subjects(report: Mapping[str, Any]) -> bool:
    """Whether a version's data was read with subjects. Up to format 5, a ticket's text was its body."""
    return report["artifacts"]["examples"].get("release") not in (None, "0.3.0", "0.3.1", "0.3.2")


def warn_of_stored_words(report: Mapping[str, Any]) -> None:
    if stores_every_word(report):
        say(
            "warning: this model was trained before release 0.3.1, so its files hold every word of its data, "
            "customers' details too. `tfdialog train` makes one that does not."
        )


def encoder_settings(config: Mapping[str, Any], width: int) -> dict[str, Any]:
    """The config of a stored pretrained encoder, whose backbone has this `width`, as today's takes it.

    Format 3 has one pooling, computes a BERT as keras-hub does, and reads no other module's settings.
    """
    if not isinstance(config["pooling"], str):
        return dict(config)
    arithmetic = {"activation": "gelu_tanh", "epsilon": 1e-12, "projections": [], "width": width}
    reading = {"lowercase": False, "prompt": "", "prompt_pieces": 0, "pools_prompt": True}
    return arithmetic | reading | dict(config) | {"pooling": [config["pooling"]]}


def is_same_revision(found: str, stored: str) -> bool:
    """Whether an encoder's files are a stored one's. Format 3 has no checksum of a folder's modules."""
    return stored in (found, found.partition("-")[0])
