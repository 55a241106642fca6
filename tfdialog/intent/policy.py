"""Tuning an intent model's word policy."""

import functools
import html
import math
import re
from typing import Any

import numpy as np
import tensorflow as tf

from tfdialog.errors import InputError
from tfdialog.intent.agent import WordAgent
from tfdialog.intent.labels import Labelled, labelled_texts
from tfdialog.intent.measures import TEXTS_AT_ONCE, Evaluator, Predictions
from tfdialog.intent.model import IntentClassifier
from tfdialog.intent.noise import Pool, noisy_pool, wrapped_copies
from tfdialog.intent.rewards import delayed_reward
from tfdialog.intent.settings import Calibration, WordTuning
from tfdialog.nn.tuning import Folder, log_scalars, tune_agent
from tfdialog.settings.parsing import resolve

History = list[dict[str, Any]]

_MOST_TEXTS = 200_000
_VALIDATED_TRAINING_TEXTS = 256
_VALIDATED_WITH_ENCODER = 1000
_VALIDATED_MAILS = 64
_SHOWN_MASKS = 12
_TEXTS_TIMES_CLASSES = 40_000  # bounds a batch's memory, since the reward needs every class at every word


def tune_word_policy(
    model: IntentClassifier,
    dataset: tf.data.Dataset,
    *,
    validation: tf.data.Dataset | None = None,
    log_dir: Folder = None,
    checkpoint_dir: Folder = None,
    **changes: Any,
) -> dict[str, Any]:
    """`tune_policy` for an intent model. With `validation`, the model is then calibrated on that."""
    settings = resolve(WordTuning(), changes)
    if changes.get("noise") and not model.measures_distance:
        raise InputError("`noise` needs the model's class means. Fit the model to a tf.data.Dataset first.")
    history = reinforce_words(model, dataset, validation, settings, log_dir, checkpoint_dir)
    if validation is not None:
        evaluator = Evaluator(model)
        evaluator.calibrate(evaluator.predict(validation))
    return tuning_metrics(history)


def tuning_metrics(history: History) -> dict[str, Any]:
    """The figures of the policy that was chosen, and those from before tuning."""
    compared = [name for name in history[0] if name.endswith(("accuracy", "reward"))]
    return _best(history) | {f"supervised_{name}": history[0][name] for name in compared}


def reinforce_words(
    model: IntentClassifier,
    dataset: tf.data.Dataset,
    validation: tf.data.Dataset | None,
    settings: WordTuning,
    log_dir: Folder,
    checkpoint_dir: Folder,
) -> History:
    """Trains the actor, and leaves the model with the best policy that was validated.

    Without `validation`, some training texts stand in. Returns each validation's figures, from update 0 on.
    """
    data = labelled_texts(dataset, model.labels, max(settings.steps * settings.batch_size, _MOST_TEXTS))
    model.calibration = Calibration()
    pool = Pool(*data, len(data.text))
    if settings.steps and settings.noise and model.measures_distance:
        pool, model.sees_sentences = noisy_pool(model, data, settings.seed), True
        model.test_function = model.predict_function = None
    elif model.sees_sentences and settings.steps:
        model.reset_policy()
    agent, size = WordAgent(model, settings), _bounded(settings.batch_size, model)
    validator = _Validator(model, data, validation, settings)

    def update(step: int, random: np.random.Generator, history: History) -> dict[str, Any]:
        # Accuracy comes first: each validation at which the masks cost too much halves their rewards.
        scale = 0.5 ** sum(found["too_costly"] for found in history)
        return agent.update(pool.draw(size, settings.noise, random), step, scale)

    return tune_agent(agent, settings, update, validator.measure, _best, dict, log_dir, checkpoint_dir)


def _bounded(texts: int, model: IntentClassifier) -> int:
    return min(texts, max(_TEXTS_TIMES_CLASSES // len(model.classes), 4))


def _best(history: History) -> dict[str, Any]:
    """The first validation with the highest reward, of those whose masks did not cost too much accuracy."""
    return max((found for found in history if not found["too_costly"]), key=lambda found: found["reward"])


class _Validator:
    """Measures the policy on clean texts and, if it trains on noise, on some of them wrapped as e-mails."""

    def __init__(
        self,
        model: IntentClassifier,
        train: Labelled,
        validation: tf.data.Dataset | None,
        settings: WordTuning,
    ) -> None:
        self._model, self._settings = model, settings
        reward = functools.partial(
            delayed_reward, model.step_opinions, settings=settings, mask_weight=settings.mask_weight
        )
        self._evaluator = Evaluator(model, reward)
        texts, most = train, _VALIDATED_TRAINING_TEXTS
        if validation is not None:
            texts = labelled_texts(validation, model.labels)
            most = len(texts.text) if model.encoder is None else _VALIDATED_WITH_ENCODER
        texts = texts.take(np.random.default_rng(0).permutation(len(texts.text))[:most])
        self._clean = self._batches(texts)
        mails = wrapped_copies(texts, _VALIDATED_MAILS, settings.seed + 1)[0]
        self._mails = self._batches(mails) if model.sees_sentences else None
        # Measured before a checkpoint is restored, so that a resumed run compares with the same answers.
        self._before = self._evaluator.predict(self._clean)

    def measure(self, step: int) -> dict[str, Any]:
        found = self._evaluator.predict(self._clean) if step else self._before
        figures = {
            "accuracy": float(found.right.mean()),
            "kept_fraction": found.kept_fraction,
            "reward": float(found.reward.mean()),
        }
        if self._mails:
            noisy, share = self._evaluator.predict(self._mails), self._settings.noise
            figures["noisy_accuracy"] = float(noisy.right.mean())
            figures["reward"] = (1 - share) * figures["reward"] + share * float(noisy.reward.mean())
        log_scalars("policy_validation", figures, step)
        tf.summary.text("policy_validation/masks", _masks(found), step)
        # The loss must exceed the allowed one by a standard error, or a text or two would decide.
        lost, gained = (self._before.right & ~found.right).sum(), (~self._before.right & found.right).sum()
        allowed = self._settings.max_accuracy_loss * len(found.text) + math.sqrt(lost + gained)
        return {"step": step, **figures, "too_costly": bool(lost - gained > allowed)}

    def _batches(self, texts: Labelled) -> list[tuple[tf.Tensor, tf.Tensor]]:
        labels = np.array(self._model.labels, object)[texts.truth]
        parts = np.array_split(
            np.arange(len(labels)), len(labels) // _bounded(TEXTS_AT_ONCE, self._model) + 1
        )
        return [(tf.constant(texts.text[rows]), tf.constant(labels[rows])) for rows in parts]


def _masks(found: Predictions) -> str:
    """Texts with their kept words in bold, as the Markdown that TensorBoard shows."""

    def plain(text: str) -> str:
        return re.sub(r"([\\`*_\[\]])", r"\\\1", html.escape(re.sub(r"\s", " ", text), quote=False))

    lines = []
    for row in np.unique(np.linspace(0, len(found.text) - 1, _SHOWN_MASKS, dtype=int)):
        marked = "".join(f"<b>{plain(text)}</b>" if kept else plain(text) for text, kept in found.pieces(row))
        lines.append(f"- {plain(found.label[row])}: {marked}")
    return "\n".join(lines)
