"""The models' answers. Fields are named as in the signatures."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from tfdialog.client.rest import InvalidRequest
from tfdialog.pairs import best_suggestion, split_pairs, unpadded_suggestions

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Intent:
    """A text's label and opinion. `probabilities` and `belief` follow `Client.describe(model)["labels"]`.

    `labels` has every label that applies, best first. `label` is the first, or blank if there is none.
    """

    label: str
    confidence: float
    probabilities: list[float]
    belief: list[float]
    vacuity: float
    dissonance: float
    abstain: bool
    abstain_reason: str
    kept_text: str
    error: str
    truncated: bool
    labels: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Word:
    """A word at `[begin, end)` in code points, whether it was kept, and the opinion after reading it.

    `weight` is how much it adds to the label's log-odds. An export of release 0.3.1 or earlier gives 0.
    """

    text: str
    begin: int
    end: int
    keep: bool
    belief: float
    vacuity: float
    dissonance: float
    weight: float = 0.0


@dataclasses.dataclass(frozen=True)
class Explanation:
    """How an intent model came to its labels. `label_weights` has the `words`' weights for each of them."""

    label: str
    words: list[Word]
    error: str
    truncated: bool
    labels: list[str] = dataclasses.field(default_factory=list)
    label_weights: dict[str, list[float]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Tag:
    """The label of a dialog's last turn."""

    label: str
    confidence: float
    probabilities: list[float]
    error: str
    truncated: bool


@dataclasses.dataclass(frozen=True)
class Reply:
    """The next turn, the attributes it was written with, and the candidates with their scores."""

    reply: str
    attributes: dict[str, str]
    log_prob: float
    candidates: list[tuple[str, float]]
    truncated: bool
    reply_cut: bool = False


@dataclasses.dataclass(frozen=True)
class Suggestions:
    """Up to three approved replies, best first, each with its score and attributes. Mind `abstain`."""

    suggestions: list[str]
    scores: list[float]
    attributes: list[dict[str, str]]
    vacuity: float
    dissonance: float
    abstain: bool
    abstain_reason: str
    truncated: bool


@dataclasses.dataclass(frozen=True)
class VersionStatus:
    """`state` is LOADING, AVAILABLE or END, for example; `error` says why a version did not load."""

    version: int
    state: str
    error: str


def from_row(kind: type[T], row: Mapping[str, Any]) -> T:
    """Takes the fields of `kind` from a row, which a newer model may have added to."""
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    if missing := [name for name in names if name not in row]:
        raise InvalidRequest(f"this is another kind of model: its answer has no {', '.join(missing)}")
    return kind(**{name: row[name] for name in names})


def intent_from_row(row: Mapping[str, Any]) -> Intent:
    return from_row(Intent, {**row, "labels": _labels(row)})


def _labels(row: Mapping[str, Any]) -> list[str]:
    """Without their padding. An export of an earlier release has only the `label`."""
    return list(filter(None, row.get("labels", [row.get("label")])))


def explanation_from_row(row: Mapping[str, Any]) -> Explanation:
    names = ("words", "begin", "end", "keep", "belief", "vacuity", "dissonance", "weight")
    columns = (row[name] for name in names if name in row)
    words = [Word(*values) for values in zip(*columns, strict=True)][: row["length"]]
    weights = zip(_labels(row), row.get("label_weights", [[word.weight for word in words]]), strict=False)
    by_label = {label: values[: len(words)] for label, values in weights}
    return from_row(Explanation, {**row, "words": words, "labels": _labels(row), "label_weights": by_label})


def approved_from_row(row: Mapping[str, Any]) -> Reply:
    """The best suggestion in a row of `suggest`, as a reply whose candidates are all the suggestions."""
    row = unpadded_suggestions(row)
    candidates = [] if row["abstain"] else list(zip(row["suggestions"], row["scores"], strict=True))
    return from_row(Reply, best_suggestion(row) | {"candidates": candidates})


def reply_from_row(row: Mapping[str, Any]) -> Reply:
    attributes = split_pairs(row["attributes"])
    candidates = [pair for pair in zip(row["candidates"], row["candidate_scores"], strict=True) if pair[0]]
    return from_row(Reply, {"reply_cut": False, **row, "attributes": attributes, "candidates": candidates})
