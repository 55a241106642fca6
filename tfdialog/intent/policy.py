"""Tuning an intent model's word policy."""

import functools
import math
from collections import Counter
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf

from tfdialog.data.records import split_labels
from tfdialog.errors import InputError, RunFailure
from tfdialog.intent.agent import WordAgent
from tfdialog.intent.calibration import fit_chance, fit_threshold
from tfdialog.intent.figures import guess_figures
from tfdialog.intent.folds import Folds
from tfdialog.intent.keep_mask import Rollout
from tfdialog.intent.labels import Labelled, first_rows
from tfdialog.intent.measures import Evaluator, InputLogits, Predictions
from tfdialog.intent.model import IntentClassifier
from tfdialog.intent.noise import Pool, make_pool, wrapped_copies
from tfdialog.intent.rewards import delayed_reward
from tfdialog.intent.settings import Calibration, WordTuning, idle_certainty
from tfdialog.intent.targets import values_of
from tfdialog.nn import summaries
from tfdialog.nn.summaries import Folder
from tfdialog.nn.tuning import tune_agent
from tfdialog.progress import say
from tfdialog.reports.label_sets import Confusions, confusions, label_figures, set_figures
from tfdialog.settings.parsing import resolve

History = list[dict[str, Any]]

_MOST_TEXTS = 200_000
_BATCH_BYTES = 6400
_VALIDATED_BYTES, _VALIDATED_BYTES_WITH_ENCODER = 400_000, 80_000
_VALIDATED_MAILS = 64
_BYTES_FOR_COMMON_WORDS = 2_000_000
_TEXTS_TIMES_CLASSES = 40_000


def tune_word_policy(
    model: IntentClassifier,
    dataset: tf.data.Dataset,
    *,
    validation: tf.data.Dataset | None = None,
    log_dir: Folder = None,
    checkpoint_dir: Folder = None,
    **changes: Any,
) -> dict[str, Any]:
    """`tune_policy` for an intent model. With `validation`, it also fits the gains and the calibration."""
    settings = resolve(WordTuning(), changes)
    if warning := idle_certainty(settings, changes):
        say(warning)
    if model.multi_label and settings.certainty == "dissonance":
        raise InputError("certainty=dissonance is for single labels, and here a text can have several.")
    if changes.get("noise") and not model.classifier.is_adapted:
        raise InputError("`noise` needs the model's class means. Fit the model to a tf.data.Dataset first.")
    if validation is not None:
        model.set_gains(None)
        held_out = InputLogits(model)
        held_out.add(model.labelled(validation))
        held_out.fit_gains()
    history = reinforce_words(model, dataset, validation, settings, log_dir, checkpoint_dir)
    figures, refusal = {"tuning": tuning_metrics(history)}, ""
    matrix: Confusions = ()
    if validation is not None:
        found = (evaluator := Evaluator(model)).predict(validation)
        evaluator.look_for_requests(fit_chance(found.held_out))
        judged = evaluator.with_requests(found).held_out
        model.calibration, _, refusal = fit_threshold(
            model.calibration, judged, model.base_rate, model.answers, model.classifier.long_texts
        )
        inside = found._replace(calibration=model.calibration).take(np.flatnonzero(~found.is_outside))
        if log_dir and len(inside.text):
            answers = evaluator.answers(inside.scores)
            figures["validation"] = guess_figures(inside, answers["probabilities"], model.labels)
            figures["validation"]["kept_fraction"] = inside.kept_fraction
            matrix = confusions(inside.label, inside.guessed(model.labels))
    if log_dir:
        logged = model.logged_settings() | {"rl": msgspec.to_builtins(settings)}
        summaries.log_result(
            summaries.next_result(log_dir), logged, figures, ["micro_f1", "accuracy"], matrix
        )
    if refusal:
        raise RunFailure(f"The policy is tuned, but {refusal}.")
    return figures["tuning"]


def tuning_metrics(history: History) -> dict[str, Any]:
    """The figures of the policy that was chosen, those from before tuning, and the reward terms' sizes."""
    compared = [name for name in history[0] if name.endswith(("accuracy", "reward", "micro_f1"))]
    last = {"last_accuracy": history[-1]["accuracy"]}
    last |= {name: float(np.mean([found[name] for found in history[1:]])) for name in _sizes(history[-1])}
    return _best(history) | last | {f"supervised_{name}": history[0][name] for name in compared}


def _sizes(figures: dict[str, Any]) -> list[str]:
    """The names of each reward term's mean, and of its mean distance from that over a text's episodes."""
    return [name for name in figures if name.endswith(("_term", "_spread"))]


def reinforce_words(
    model: IntentClassifier,
    dataset: tf.data.Dataset,
    validation: tf.data.Dataset | None,
    settings: WordTuning,
    log_dir: Folder,
    checkpoint_dir: Folder,
    folds: Folds | None = None,
) -> History:
    """Trains the actor, and leaves the model with the best policy that was validated.

    Without `validation`, training texts stand in, out of fold if there are `folds`.
    Returns each validation's figures, from update 0 on.
    """
    data = model.labelled(dataset, max(settings.steps * settings.batch_size, _MOST_TEXTS))
    model.calibration = Calibration()
    if settings.steps:
        sees_sentences = bool(settings.noise and model.classifier.is_adapted)
        if model.sees_sentences and not sees_sentences:
            model.reset_policy()
        model.sees_sentences, model.test_function, model.predict_function = sees_sentences, None, None
    pool = make_pool(model, data, settings.seed) if settings.steps else Pool(*data, len(data.text))
    # The reward needs every class at every word, so a batch's memory and time are bounded by both.
    size = min(_TEXTS_TIMES_CLASSES // len(model.classes), settings.batch_size)
    if model.settings.votes:
        size = min(size, int(_BATCH_BYTES / np.mean(list(map(len, pool.text[: pool.clean])))))
    agent, size = WordAgent(model, settings), max(size, min(4, settings.batch_size))
    validator = _Validator(model, data, validation, settings, folds)
    recent: History = []  # the updates since the last validation

    def update(step: int, random: np.random.Generator, history: History) -> dict[str, Any] | None:
        if history[-1]["no_gain"]:  # long texts are slow, so a policy that has not helped gets no more time
            return None
        # Accuracy comes first: each validation at which the masks cost too much halves their rewards.
        scale = 0.5 ** sum(found["too_costly"] for found in history)
        recent.append(agent.update(pool.draw(size, settings.noise, random), step, scale))
        return recent[-1]

    def validate(step: int) -> dict[str, Any]:
        names = _sizes(recent[0]) if recent else []
        sizes = {name: float(np.mean([figures[name] for figures in recent])) for name in names}
        recent.clear()
        return validator.measure(step) | sizes

    history = tune_agent(agent, settings, update, validate, _best, dict, log_dir, checkpoint_dir)
    if settings.steps and not _best(history)["step"] and history[0]["kept_fraction"] == 1:
        model.reset_policy()  # an actor that keeps everything need not read sentences
    return history


def _best(history: History) -> dict[str, Any]:
    """The first validation with the highest reward, of those that passed the checks on their answers."""
    passed = (found for found in history if not (found["too_costly"] or found["no_gain"]))
    return max(passed, key=lambda found: found["reward"])


class _Validator:
    """Measures the policy on clean texts and, if it trains on noise, on some of them wrapped as e-mails.

    Queries have no noise of their own, so their masks must only cost little. Long texts have, so there the
    policy must answer better than both keeping everything and a plain filter of sentences.
    """

    def __init__(
        self,
        model: IntentClassifier,
        train: Labelled,
        validation: tf.data.Dataset | None,
        settings: WordTuning,
        folds: Folds | None,
    ) -> None:
        self._labels, self._settings, self._train = model.labels, settings, train.text

        def reward(rollout: Rollout, shares: tf.Tensor, truth: tf.Tensor) -> dict[str, tf.Tensor]:
            terms = delayed_reward(model, rollout, shares, truth, settings, settings.mask_weight)
            return {"reward": sum(terms.values())} | {f"{name}_term": term for name, term in terms.items()}

        self._evaluator, self._out_of_fold = Evaluator(model, folds, reward), bool(folds)
        self._must_gain = train.are_long and settings.max_accuracy_loss < 1
        texts = train if validation is None else model.labelled(validation)
        texts = texts.take(folds.of(texts.text) >= 0) if folds else texts
        texts = texts.take(np.random.default_rng(0).permutation(len(texts.text)))
        most = _VALIDATED_BYTES if model.encoder is None else _VALIDATED_BYTES_WITH_ENCODER
        self._clean = texts.take(first_rows(texts.text, most))
        wraps = model.sees_sentences and not self._must_gain
        self._mails = wrapped_copies(self._clean, _VALIDATED_MAILS, settings.seed + 1)[0] if wraps else None
        # Measured before a checkpoint is restored, so that a resumed run compares with the same answers.
        self._before = self._predict(self._clean, self._out_of_fold)
        self._filtered = None
        if self._must_gain and model.sees_sentences:
            self._filtered = self._evaluator.rescored(self._before, self._before.passes_filter)

    def measure(self, step: int) -> dict[str, Any]:
        found = self._predict(self._clean, self._out_of_fold) if step else self._before
        figures = {"accuracy": float(found.right.mean()), "kept_fraction": found.kept_fraction}
        rewards = found.means
        if found.truth.ndim == 2:
            figures |= set_figures(found.label, found.guessed(self._labels))
            each = label_figures(found.label, found.guessed(self._labels))
            summaries.log_scalars(
                "policy_f1", step, validation={name: row["f1"] for name, row in each.items()}
            )
        if self._mails:
            noisy, share = self._predict(self._mails, False), self._settings.noise
            figures["noisy_accuracy"] = float(noisy.right.mean())
            rewards = {name: (1 - share) * mean + share * noisy.means[name] for name, mean in rewards.items()}
            self._log_masks("masks_of_mails", noisy, step)
        if self._filtered:
            figures["filter_accuracy"] = float(self._filtered.right.mean())
        summaries.log_scalars("policy", step, validation={**figures, **rewards})
        self._log_masks("masks", found, step)
        # A difference must exceed its sampling error, or a text or two would decide.
        allowed = self._settings.max_accuracy_loss * len(found.text)
        too_costly = _sure_lead(self._before, found, 1) > allowed
        rivals = filter(None, (self._before, self._filtered))
        no_gain = bool(step and self._must_gain and any(_sure_lead(found, rival, 2) <= 0 for rival in rivals))
        return {
            "step": step,
            "texts": len(found.text),
            **figures,
            "reward": rewards["reward"],
            "too_costly": too_costly,
            "no_gain": no_gain,
        }

    def _log_masks(self, tag: str, found: Predictions, step: int) -> None:
        if summaries.is_logging():
            rows = range(min(len(found.text), summaries.TEXTS_LOGGED))
            labels = {
                heading: [", ".join(split_labels(values[row])) for row in rows]
                for heading, values in (("label", found.label), ("guess", found.guessed(self._labels)))
            }
            texts = {"text, with the kept words in bold": list(map(found.pieces, rows))}
            summaries.log_texts(tag, step, texts, self._common_words, labels)

    @functools.cached_property
    def _common_words(self) -> list[str]:
        """The words that stand in two different training texts."""
        texts = set(self._train[first_rows(self._train, _BYTES_FOR_COMMON_WORDS)])
        words = Counter(
            word for text in texts for word in set(summaries.words_in(text.decode(errors="replace")))
        )
        return [word for word, count in words.items() if count > 1]

    def _predict(self, texts: Labelled, out_of_fold: bool) -> Predictions:
        values = np.array([value.encode() for value in values_of(texts.truth, self._labels)], object)
        return self._evaluator.predict([(texts.text, values)], out_of_fold=out_of_fold)


def _sure_lead(one: Predictions, other: Predictions, errors: int) -> float:
    """How many more texts `one` has right than `other`, less so many of that number's standard `errors`."""
    gained, lost = int((one.right & ~other.right).sum()), int((~one.right & other.right).sum())
    return gained - lost - errors * math.sqrt(gained + lost)
