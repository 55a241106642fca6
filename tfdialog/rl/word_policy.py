"""Tuning an intent model's word policy."""

import html
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfdialog.checkpoints import Checkpoint
from tfdialog.errors import InputError
from tfdialog.evaluation.abstention import calibrate
from tfdialog.evaluation.intent import Observed, Observer
from tfdialog.models.intent import IntentClassifier
from tfdialog.progress import Progress, say
from tfdialog.rl import Folder, checkpoint_file
from tfdialog.rl.word_agent import WordAgent, delayed_reward
from tfdialog.settings.intent import Calibration, WordTuning
from tfdialog.settings.parsing import resolve
from tfdialog.summaries import log_scalars, summaries_to
from tfdialog.text.words import is_blank, repair

History = list[dict[str, Any]]

_MOST_TEXTS = 200_000
_SHOWN_MASKS = 12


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
    watched = dataset.take(8).cache() if validation is None else validation
    history = reinforce_words(model, dataset, watched, settings, log_dir, checkpoint_dir)
    if validation is not None:
        observer = Observer(model)
        if warning := calibrate(observer, observer.observe(validation)).warning:
            say(f"warning: {warning}")
    return tuning_metrics(history)


def tuning_metrics(history: History) -> dict[str, Any]:
    return {**history[-1], **{f"supervised_{name}": history[0][name] for name in ("accuracy", "reward")}}


def reinforce_words(
    model: IntentClassifier,
    dataset: tf.data.Dataset,
    validation: tf.data.Dataset,
    settings: WordTuning,
    log_dir: Folder = None,
    checkpoint_dir: Folder = None,
) -> History:
    """Trains the actor, then actor and classifier. Returns each validation's figures, from update 0 on."""
    text, label = _texts(model, dataset, settings.steps * settings.batch_size)
    model._calibration = Calibration()
    agent, observer = WordAgent(model, settings), Observer(model)
    mean_reward = _mean_reward(model, settings)
    checkpoint = Checkpoint(checkpoint_file(checkpoint_dir), agent.state, History)
    history = checkpoint.position

    def validate(step: int) -> None:
        seen = observer.observe(validation)
        figures = {"accuracy": float(seen.right.mean()), "kept_fraction": seen.kept_fraction}
        figures["reward"] = mean_reward(seen)
        log_scalars("policy_validation", figures, step)
        tf.summary.text("policy_validation/masks", _masks(seen), step)
        history.append({"step": step, **figures})
        checkpoint.save()

    with summaries_to(log_dir):
        if not history:
            validate(0)
        done = int(history[-1]["step"])
        with Progress("tuning the word policy", settings.steps, done) as progress:
            for step in range(done + 1, settings.steps + 1):
                rows = np.random.default_rng([settings.seed, step]).integers(
                    len(text), size=settings.batch_size
                )
                figures = agent.update(tf.constant(text[rows]), tf.constant(label[rows]), step)
                log_scalars("policy", figures, step)
                if step % settings.validate_every == 0 or step == settings.steps:
                    validate(step)
                progress.advance(note=f"reward {figures['reward']:.3f}, kept {figures['kept_fraction']:.0%}")
    return history


def _texts(model: IntentClassifier, dataset: tf.data.Dataset, wanted: int) -> tuple[np.ndarray, np.ndarray]:
    """Texts with words and a known label, sorted, so that a dataset that reshuffles itself resumes alike."""
    pairs: list[tuple[bytes, bytes]] = []
    known = {label.encode() for label in model.labels}
    for text, label in dataset:
        worded = ~is_blank(repair(text)).numpy()
        pairs += [
            pair for pair in zip(text.numpy()[worded], label.numpy()[worded], strict=True) if pair[1] in known
        ]
        if len(pairs) >= max(wanted, _MOST_TEXTS):
            break
    if not pairs:
        raise InputError("No text of the dataset has both words and one of the model's labels.")
    text, label = np.array(sorted(pairs), object).T
    return text, label


def _mean_reward(model: IntentClassifier, settings: WordTuning) -> Callable[[Observed], float]:
    @tf.function(
        input_signature=[tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int64)], autograph=False
    )
    def total(text: tf.Tensor, truth: tf.Tensor) -> tf.Tensor:
        episodes = model._play(model._read(text))
        return tf.reduce_sum(delayed_reward(model, episodes, truth, settings, settings.mask_weight))

    def mean(seen: Observed) -> float:
        parts = np.array_split(np.arange(len(seen.text)), len(seen.text) // 512 + 1)
        return sum(float(total(seen.text[rows], seen.truth[rows])) for rows in parts) / len(seen.text)

    return mean


def _masks(seen: Observed) -> str:
    """Texts with their kept words in bold, as the Markdown that TensorBoard shows."""

    def plain(text: str) -> str:
        return re.sub(r"([\\`*_\[\]])", r"\\\1", html.escape(re.sub(r"\s", " ", text), quote=False))

    lines = []
    for row in np.unique(np.linspace(0, len(seen.text) - 1, _SHOWN_MASKS, dtype=int)):
        marked = "".join(f"<b>{plain(text)}</b>" if kept else plain(text) for text, kept in seen.pieces(row))
        lines.append(f"- {plain(seen.label[row].decode())}: {marked}")
    return "\n".join(lines)
