"""Fitting the weight, or gain, of each of the head's inputs to their logits for held-out texts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import optimize, special

from tfdialog.reports.label_sets import micro_f1

OFFSET = "offset"
"""With several labels, the input that is always 1, so that its gains are the labels' thresholds."""

_PULL_TO_EQUAL = 1.0
_PULL_TO_OTHER_LABELS, _OFFSET_PULL = 2.0, 0.25
_PULL_TO_ZERO = 0.01  # without it, gains would grow for ever on texts that are all answered rightly

Logits = Mapping[str, np.ndarray]
"""Each input's logits [N, K], by its name."""
Gains = dict[str, Any]
"""Each input's gain by its name: a number, or with several labels a list of one for each."""


def fit_gains(logits: Logits, truth: np.ndarray) -> Gains:
    """The gains `g >= 0` for which `sum of g * logits` has the least log-loss. Zeros are left out.

    The LSTM is slow to compute, so it stays only if it lowers the total loss by more than one nat, as in
    Akaike's criterion, and costs no accuracy.
    """
    gains, loss = _minimise(logits, truth)
    if "lstm" in gains and len(gains.keys() - {OFFSET}) > 1:
        without, its_loss = _minimise(
            {name: logits[name] for name in logits if name in gains and name != "lstm"}, truth
        )
        if its_loss < loss + 1 or accuracy_of(logits, truth, without) > accuracy_of(logits, truth, gains):
            return without
    return gains


def input_figures(logits: Logits, truth: np.ndarray, gains: Gains) -> dict[str, float]:
    """Each input's mean gain, its accuracy alone, and that of the others. Several labels go by micro-F1."""
    measure = "accuracy" if truth.ndim == 1 else "micro_f1"
    figures = {f"all_inputs_{measure}": accuracy_of(logits, truth, gains)}
    for name in logits:
        alone = {name: 1.0} if truth.ndim == 1 else fit_gains({name: logits[name]}, truth)
        figures |= {
            f"{name}_gain": float(np.mean(gains.get(name, 0.0))),
            f"{name}_alone_{measure}": accuracy_of(logits, truth, alone),
        }
        left_out = (name, "opening") if name == "encoder" else (name,)
        if others := {other: logits[other] for other in logits if other not in left_out}:
            figures[f"without_{name}_{measure}"] = accuracy_of(logits, truth, fit_gains(others, truth))
    return figures


def least_loss(logits: np.ndarray, truth: np.ndarray) -> float:
    """The total log-loss of logits [N, K] at the temperature that suits them best."""
    return _minimise({"": logits}, truth)[1]


def accuracy_of(logits: Logits, truth: np.ndarray, gains: Gains) -> float:
    """The accuracy of `sum of gain * logits`, or with several labels its micro-F1."""
    total: Any = sum(
        np.multiply(gain, 1.0 if name == OFFSET else logits[name]) for name, gain in gains.items()
    )
    return float((total.argmax(1) == truth).mean()) if truth.ndim == 1 else micro_f1(truth > 0, total > 0)


def _minimise(logits: Logits, truth: np.ndarray) -> tuple[Gains, float]:
    """The gains and their log-loss. With few texts, a penalty keeps the standardised inputs' gains alike."""
    inputs = np.stack(list(logits.values()), 2).astype(np.float64)
    if truth.ndim == 2:
        return _minimise_by_label(list(logits), inputs, truth)
    present = inputs[:, np.unique(truth)]  # a class with no texts has an arbitrarily low logit
    scale = np.maximum((present - present.mean(1, keepdims=True)).std((0, 1)), 1e-3)
    inputs /= scale
    of_truth = inputs[np.arange(len(truth)), truth].sum(0)

    def log_loss(gains: np.ndarray) -> tuple[float, np.ndarray]:
        total = inputs @ gains
        slope = np.einsum("nk,nki->i", special.softmax(total, 1), inputs) - of_truth
        return special.logsumexp(total, 1).sum() - of_truth @ gains, slope

    def loss(gains: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = log_loss(gains)
        pull = _PULL_TO_EQUAL * (gains - gains.mean()) + _PULL_TO_ZERO * gains
        return value + pull @ gains, slope + 2 * pull

    found = optimize.minimize(loss, np.ones(len(scale)), jac=True, bounds=[(0, None)] * len(scale))
    gains = found.x if found.x.any() else np.ones(len(scale))  # no input did better than chance
    return {name: float(gain) for name, gain in zip(logits, gains / scale, strict=True) if gain}, log_loss(
        gains
    )[0]


def _minimise_by_label(names: list[str], inputs: np.ndarray, truth: np.ndarray) -> tuple[Gains, float]:
    """Each label's gains and offset for inputs [N, K, I], and their penalised log-loss.

    The penalty pulls each towards its mean over the labels, so a rare label borrows from the others.
    """
    centre, scale = inputs.mean((0, 1)), np.maximum(inputs.std((0, 1)), 1e-3)
    inputs = np.pad((inputs - centre) / scale, [(0, 0), (0, 0), (0, 1)], constant_values=1)
    pulls, shape = np.append(np.full(len(names), _PULL_TO_OTHER_LABELS), _OFFSET_PULL), inputs.shape[1:]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        gains = flat.reshape(shape)
        total = np.einsum("nki,ki->nk", inputs, gains)
        pull = pulls * (gains - gains.mean(0)) + _PULL_TO_ZERO * gains
        slope = np.einsum("nk,nki->ki", special.expit(total) - truth, inputs) + 2 * pull
        return np.sum(np.logaddexp(0, total) - truth * total) + np.sum(pull * gains), slope.ravel()

    bounds = [*[(0, None)] * len(names), (None, None)] * shape[0]
    found = optimize.minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds, options={"ftol": 1e-6})
    gains, offsets = found.x.reshape(shape)[:, :-1] / scale, found.x.reshape(shape)[:, -1]
    kept = {
        name: column.tolist()
        for name, column in zip(names, gains.T, strict=True)
        if column.any() or not gains.any()
    }
    return kept | {OFFSET: (offsets - gains @ centre).tolist()}, found.fun
