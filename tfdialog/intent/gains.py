"""Fitting the weight, or gain, of each of the head's inputs to their logits for held-out texts."""

from collections.abc import Mapping

import numpy as np
from scipy import optimize, special

_PULL_TO_EQUAL = 1.0
_PULL_TO_ZERO = 0.01  # without it, gains would grow for ever on texts that are all answered rightly

Logits = Mapping[str, np.ndarray]
"""Each input's logits [N, K], by its name."""


def fit_gains(logits: Logits, truth: np.ndarray) -> dict[str, float]:
    """The gains `g >= 0` for which `softmax(sum of g * logits)` has the least log-loss. Zeros are left out.

    The LSTM is slow to compute, so it stays only if it lowers the total loss by more than one nat, as in
    Akaike's criterion, and costs no accuracy.
    """
    gains, loss = _minimise(logits, truth)
    if "lstm" in gains and len(gains) > 1:
        without, its_loss = _minimise({name: logits[name] for name in gains if name != "lstm"}, truth)
        if its_loss < loss + 1 or _accuracy(logits, truth, without) > _accuracy(logits, truth, gains):
            return without
    return gains


def input_figures(logits: Logits, truth: np.ndarray, gains: Mapping[str, float]) -> dict[str, float]:
    """Each input's gain, its accuracy alone, and the accuracy of the others without it."""
    figures = {"all_inputs_accuracy": _accuracy(logits, truth, gains)}
    for name in logits:
        figures |= {
            f"{name}_gain": gains.get(name, 0.0),
            f"{name}_alone_accuracy": _accuracy(logits, truth, {name: 1.0}),
        }
        left_out = (name, "opening") if name == "encoder" else (name,)
        if others := {other: logits[other] for other in logits if other not in left_out}:
            figures[f"without_{name}_accuracy"] = _accuracy(logits, truth, fit_gains(others, truth))
    return figures


def least_loss(logits: np.ndarray, truth: np.ndarray) -> float:
    """The total log-loss of logits [N, K] at the temperature that suits them best."""
    return _minimise({"": logits}, truth)[1]


def _accuracy(logits: Logits, truth: np.ndarray, gains: Mapping[str, float]) -> float:
    total = np.sum([gain * logits[name] for name, gain in gains.items()], 0)
    return float((total.argmax(1) == truth).mean())


def _minimise(logits: Logits, truth: np.ndarray) -> tuple[dict[str, float], float]:
    """The gains and their log-loss. With few texts, a penalty keeps the standardised inputs' gains alike."""
    inputs = np.stack(list(logits.values()), 2).astype(np.float64)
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
