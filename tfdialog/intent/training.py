"""Supervised training of an intent model, and the held-out answers of that same procedure.

One procedure makes a model from texts: an SVM starts the n-gram weights, gradient steps train those and the
LSTM, and the encoder is tuned if that pays. Cross-validation runs it on each fold. The held-out logits then
give the gains of the head's inputs.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import msgspec
import numpy as np
import tensorflow as tf

from tfdialog.data.dialog_files import Selection
from tfdialog.data.records import LABEL, Dialog, Turn, split_labels
from tfdialog.errors import InputError
from tfdialog.intent.baseline import write_frozen_vectors
from tfdialog.intent.encoder_training import EncoderTrainer
from tfdialog.intent.folds import Folds
from tfdialog.intent.gains import Logits, accuracy_of
from tfdialog.intent.labels import Labelled, assign_folds, first_rows
from tfdialog.intent.measures import TEXTS_AT_ONCE, InputLogits, in_order
from tfdialog.intent.model import IntentClassifier
from tfdialog.intent.settings import IntentSettings
from tfdialog.intent.targets import is_known, truth_of, values_of
from tfdialog.nn.encoder.layer import PretrainedEncoder
from tfdialog.nn.fitting import compile_for_fit, fit
from tfdialog.nn.optimizer import reset_optimizer
from tfdialog.nn.summaries import is_logging, log_epoch, log_scalars, logging_to
from tfdialog.nn.warm_start import warm_start
from tfdialog.pipeline.kind import Data, Training
from tfdialog.progress import say
from tfdialog.text.datasets import text_dataset
from tfdialog.text.tokenizer import Tokenizer
from tfdialog.text.word_keys import choose_keys, pack_hashes

# An epoch goes through a small corpus several times, up to the first of these limits.
_EPOCH_TEXTS, _EPOCH_CHARACTERS, _MOST_PASSES = 1500, 250_000, 8
_ENOUGH_JUDGED = 400  # tuning an encoder is slow, so its folds end once they have held out this many texts
_WORD_LAYERS = ("features", "pairs", "cell", "critic", "tf_idf")
# Only the logs need these: a fold's own training texts, and its held-out ones after each epoch.
_LOGGED_TEXTS, _LOGGED_BYTES = 48, 50_000

_FoldLogits = tuple[tuple[Logits, np.ndarray], ...]
"""A fold's logits and truth: for some of the texts that it learned, and for those that it held out."""


def train_model(
    settings: IntentSettings, data: Data, training: Training
) -> tuple[IntentClassifier, dict[str, Any]]:
    """The supervised model, with the figures of its inputs and of its encoder."""
    untrained: list[np.ndarray] = []

    def adapted() -> IntentClassifier:
        model = build(settings, data, training.previous)
        untrained.extend(model.get_weights() if data.cross_validated else ())
        model.adapt(_texts(data.train, model))
        return model

    def batches(model: IntentClassifier, shuffled: bool) -> tf.data.Dataset | None:
        if shuffled:
            return _training_batches(data.splits.get("distilled", data.train), settings)
        return in_order(data.validation) if data.validation else None

    # The plain model has no encoder, so that checkpoints and replicas need not hold one.
    plain = training.fit(adapted, batches)
    if training.folder is None:
        return plain, {}
    model, texts = _with_encoder(plain, training.encoder, training.previous), _texts(data.train, plain)
    validation = _known(data.validation, model)
    held_out, trainer = InputLogits(model), None
    figures: dict[str, Any] = {}
    if model.encoder is not None:
        backlog = [dialog.turns[-1].text for dialog in data.splits.get("unlabelled", ())]
        trainer = model.encoder_trainer(backlog)
        write_frozen_vectors(training.folder, texts.text, data, trainer.encode)
    by_fold: dict[int, _FoldLogits] = {}
    if data.cross_validated:
        finished, refit = plain.get_weights(), _refitter(plain, untrained, settings)
        judged = None if validation else held_out  # validation data fits the gains, if there is any
        by_fold = _cross_validate(model, refit, trainer, texts, judged, settings.data.split_seed, training)
        plain.set_weights(finished)
        _copy_word_layers(plain, model)
    if trainer:
        trainer.fit(texts, check=validation)
        figures["encoder_tuned"] = bool(trainer.tunes)
    if validation:
        held_out.add(validation)
    figures |= held_out.fit_gains()
    metric = "micro_f1" if model.multi_label else "accuracy"
    for number, parts in by_fold.items():
        scores = ({metric: accuracy_of(*part, model.classifier.gains)} for part in parts)
        log_scalars("cross_validation", number + 1, *scores)
    return model, figures


def _cross_validate(
    model: IntentClassifier,
    refit: Callable[[Labelled, Labelled], IntentClassifier],
    trainer: EncoderTrainer | None,
    texts: Labelled,
    held_out: InputLogits | None,
    seed: int,
    training: Training,
) -> dict[int, _FoldLogits]:
    """Fits `model` to the rest of each fold in turn, and stores its weights and its logits for that fold.

    The first fold's training is logged, since the finished model's has no texts left to be judged on.
    """
    assert training.folder
    fold, judged = assign_folds(texts, seed), 0
    by_fold: dict[int, _FoldLogits] = {}
    for number in np.unique(fold).tolist():
        say(f"cross-validating: fold {number + 1} of at most {fold.max() + 1}")
        rest, unseen = texts.take(fold != number), texts.take(fold == number)
        answerable = unseen.answerable_after(rest)
        with logging_to(training.log_dir / "first-fold" if training.log_dir and not judged else None):
            _copy_word_layers(refit(rest, answerable), model)
            if trainer:
                trainer.fit(rest, check=answerable)
        if held_out and len(answerable.text):
            by_fold[number] = held_out.read(rest, _LOGGED_TEXTS), held_out.add(answerable)
        tuned = bool(trainer and trainer.tunes)
        Folds.write(training.folder, number, model.fitted_weights(with_encoder=tuned), unseen.text)
        judged += len(unseen.text)
        if tuned and judged >= _ENOUGH_JUDGED:
            break
    return by_fold


def _refitter(
    plain: IntentClassifier, untrained: Sequence[np.ndarray], settings: IntentSettings
) -> Callable[[Labelled, Labelled], IntentClassifier]:
    """A function that trains a model without an encoder from its `untrained` weights.

    It reuses `plain`, whose training step is traced already, unless that step needs other replicas. The
    `unseen` texts are only for the logs, and decide nothing.
    """
    if plain.distribute_strategy.num_replicas_in_sync > 1:
        plain = _with_encoder(plain, None, None)
        compile_for_fit(plain, settings.fit)

    def dialogs_of(texts: Labelled) -> list[Dialog]:
        rows = zip(texts.text, values_of(texts.truth, plain.classes), strict=True)
        return [Dialog((Turn(text.decode(errors="replace"), {LABEL: value}),)) for text, value in rows]

    def refit(texts: Labelled, unseen: Labelled) -> IntentClassifier:
        plain.set_weights(untrained)
        reset_optimizer(plain.optimizer)
        plain.adapt(texts)
        dialogs, callbacks = dialogs_of(texts), []
        if is_logging() and len(unseen.text):
            order = np.random.default_rng(0).permutation(len(unseen.text))
            sample = in_order(dialogs_of(unseen.take(order[first_rows(unseen.text[order], _LOGGED_BYTES)])))

            def log(epoch: int, _: Any) -> None:
                found = plain.evaluate(sample, verbose=0, return_dict=True)
                log_epoch(epoch, {f"val_{name}": value for name, value in found.items()})

            callbacks.append(keras.callbacks.LambdaCallback(on_epoch_end=log))
        fit(plain, None, lambda: _training_batches(dialogs, settings), None, settings.fit, callbacks, False)
        return plain

    return refit


def _training_batches(dialogs: Sequence[Dialog], settings: IntentSettings) -> tf.data.Dataset:
    turns = (dialog.turns[-1] for dialog in dialogs)
    sizes = {row: len(turn.text) for row, turn in enumerate(turns) if turn.labels.get(LABEL)}
    passes = round(
        min(_EPOCH_TEXTS / len(sizes), _EPOCH_CHARACTERS / (sum(sizes.values()) + 1), _MOST_PASSES)
    )
    rows = list(sizes) * max(passes, 1)
    return text_dataset(Selection(dialogs, rows), batch_size=settings.fit.batch_size, seed=settings.seed)


def build(settings: IntentSettings, data: Data, previous: IntentClassifier | None) -> IntentClassifier:
    """A model for the data, new or grown from `previous`. It gets its encoder once the LSTM is fitted."""
    counts: Counter[str] = Counter()

    def counted() -> Iterator[str]:
        for turn in (dialog.turns[-1] for dialog in data.train):
            if label := turn.labels.get(LABEL):
                counts.update(split_labels(label))
                yield turn.text

    tokenizer = Tokenizer.from_texts(counted(), **msgspec.structs.asdict(settings.text))
    sizes = msgspec.structs.asdict(settings.model)
    saved: dict[str, Any] = {"multi_label": data.multi_label}
    if previous is None:
        return IntentClassifier(tokenizer, counts, vectors=data.vectors, _saved=saved, **sizes)

    if absent := [label for label in previous.labels if label not in counts]:
        say(
            f"warning: the model keeps labels that the new data lacks: {', '.join(absent):.300}. "
            "If they were renamed or removed, use `tfdialog export --rename OLD=NEW` or `--drop-label NAME` "
            "on the earlier run first."
        )
    keys = choose_keys(tokenizer.vocabulary, settings.model.subwords, settings.model.plain_spelling)
    saved["keys"] = pack_hashes(np.union1d(previous.features.keys, keys))
    saved["long_texts"] = previous.classifier.long_texts
    counts = Counter(dict.fromkeys(previous.labels, 1) | counts)
    if data.vectors:
        model = IntentClassifier(tokenizer, counts, vectors=data.vectors, _saved=saved, **sizes)
        if model.features.vector_dim != previous.features.vector_dim:
            raise InputError(
                f"The run that --init-from names has {previous.features.vector_dim or 'no'} numbers in a "
                f"pretrained vector, but {data.vectors} has {model.features.vector_dim}. Leave out --vectors."
            )
    else:
        saved["vector_keys"] = pack_hashes(previous.features.vector_keys)
        saved["vector_dim"] = previous.features.vector_dim
        model = IntentClassifier(tokenizer, counts, _saved=saved, **sizes)
        if previous.features.vector_dim:
            model.features.pretrained.assign(previous.features.pretrained)
    warm_start(model, previous)
    if previous.encoder is None:
        _inherit_means(model, previous)
    return model


def _with_encoder(
    model: IntentClassifier, encoder: PretrainedEncoder | None, previous: IntentClassifier | None
) -> IntentClassifier:
    """A copy of `model` that holds the encoder, and the class means of a `previous` model that held it."""
    config = model.get_config()
    config.update(tokenizer=model.tokenizer, encoder=encoder)
    del config["_saved"]["gains"], config["_saved"]["neighbours"]
    joined = IntentClassifier(**config)
    _copy_word_layers(model, joined)
    if previous is not None and previous.encoder is not None:
        _inherit_means(joined, previous)
    return joined


def _copy_word_layers(source: IntentClassifier, target: IntentClassifier) -> None:
    """Copies all that does not depend on an encoder."""
    for name in (*_WORD_LAYERS, *(["class_means"] if target.encoder is None else [])):
        if layer := getattr(source, name):
            getattr(target, name).set_weights(layer.get_weights())


def _inherit_means(model: IntentClassifier, previous: IntentClassifier) -> None:
    """Copies the class means, so that a class that the new data lacks is still near to its own texts."""
    if previous.classifier.is_adapted:
        labels = list(previous.label_of.values())
        rows = [row for row, label in enumerate(labels) if label]
        classes = np.array([model.classes.index(labels[row]) for row in rows])
        model.class_means.adapt(previous.class_means.means.numpy()[rows], classes)


def _texts(dialogs: Sequence[Dialog], model: IntentClassifier) -> Labelled:
    """The labelled texts, or of very many a random sample."""
    return model.labelled(text_dataset(dialogs, batch_size=TEXTS_AT_ONCE))


def _known(dialogs: Sequence[Dialog], model: IntentClassifier) -> Labelled | None:
    """The held-out texts whose labels the model has, if there are any."""
    turns = (dialog.turns[-1] for dialog in dialogs)
    values = {turn.labels[LABEL] for turn in turns if LABEL in turn.labels and turn.text.strip()}
    return (
        _texts(dialogs, model) if is_known(truth_of(values, model.labels, model.multi_label)).any() else None
    )
