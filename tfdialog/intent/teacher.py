"""Unlabelled texts: reading them, and having a teacher label them for its student."""

import itertools
import random
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfdialog.data.options import ReadOptions
from tfdialog.data.records import LABEL, Dialog, Turn, join_labels
from tfdialog.data.rows import read_rows
from tfdialog.data.tables.table import clean_text
from tfdialog.errors import InputError
from tfdialog.pipeline.splitting import Parts
from tfdialog.progress import say
from tfdialog.reports.label_sets import set_figures
from tfdialog.reports.page import Chapter, Findings, Text
from tfdialog.runs.folder import Version
from tfdialog.runs.model_files import load_model
from tfdialog.runs.recipe import TrainStep
from tfdialog.settings.base import DataSettings
from tfdialog.startup import start_tensorflow

_MOST_TEXTS = 50_000
_DRAWS = 2
_FEWEST_TAUGHT = 20
_VACUOUS = 0.5
_MOST_WORDS = 25_000  # from the texts, and as many again from the encoder's vocabulary
_VECTOR_WIDTH = 192
_WORD = re.compile(r"[^\W\d_]+")
_WORD_STARTS = "▁Ġ"  # as SentencePiece and byte-pair vocabularies mark them


def read_backlog(step: TrainStep) -> list[str]:
    """The texts of `--unlabelled`. The text column that `--column` names is used if the file has it."""
    options = ReadOptions(encoding=step.reading.encoding, separator=step.reading.separator)
    rows = read_rows(step.unlabelled, options.recalling(step.reading), "texts")
    texts = [row.text for row in rows if row.text.strip()]
    if not texts:
        raise InputError(f"{step.unlabelled} holds no text.")
    for note in rows.notes:
        say(f"warning: {note}")
    return texts


def new_texts(texts: Sequence[str], parts: Mapping[str, Sequence[Dialog]], source: str) -> list[Dialog]:
    """The distinct texts that are neither held out nor labelled in train.

    A triage sheet among the training files holds the whole backlog, mostly with blank labels.
    """
    taken = {
        clean_text(dialog.turns[-1].text).casefold()
        for name, part in parts.items()
        for dialog in part
        if name != "train" or dialog.turns[-1].labels
    }
    distinct = {clean_text(text).casefold(): text for text in texts}
    fresh = [text for key, text in distinct.items() if key not in taken]
    if not fresh:
        raise InputError(f"Every text of {source} also stands in the labelled data.")
    if len(fresh) > _MOST_TEXTS:
        say(f"warning: a random {_MOST_TEXTS:,} of the {len(fresh):,} unlabelled texts are used")
        fresh = random.Random(0).sample(fresh, _MOST_TEXTS)
    return [Dialog((Turn(text),)) for text in fresh]


def taught_parts(parts: Parts, teacher: Version, settings: DataSettings) -> tuple[Parts, Findings]:
    """The parts of a student, in which the teacher's opinions take the place of the unlabelled texts.

    `train` gains the texts that the teacher has evidence for, under its labels. `distilled` is what the
    student's gradient steps read: every text twice, with labels drawn from the teacher's projected
    probability `b + a * u`, so that a vacuous text teaches the student to favour no class.
    """
    start_tensorflow()
    from tfdialog.inference.predictor import Predictor

    model, rng = Predictor(teacher.saved_model), np.random.default_rng(settings.split_seed)
    texts, several = (
        [dialog.turns[-1].text for dialog in parts["unlabelled"]],
        model.description.get("multi_label"),
    )

    def guess(answer: Mapping[str, Any]) -> str:
        return join_labels(answer["labels"]) if several else answer["label"]

    say(f"the teacher is labelling {len(texts):,} texts")
    answers = list(zip(texts, model.predict(texts), strict=True))
    answers = [answers[row] for row in rng.permutation(len(answers))]
    sure = [(text, answer) for text, answer in answers if answer["vacuity"] < _VACUOUS]
    if len(sure) < _FEWEST_TAUGHT:
        raise InputError(
            f"The teacher has evidence for only {len(sure)} of the unlabelled texts, and a student needs "
            f"{_FEWEST_TAUGHT} or more."
        )
    held = 0 if "validation" in parts else max(round(settings.validation_fraction * len(sure)), 1)
    held_texts = {text for text, _ in sure[:held]}
    taught = [_model_labelled(text, guess(answer), answer) for text, answer in sure]
    drawn = [
        _model_labelled(text, label, answer)
        for text, answer in answers
        if text not in held_texts
        for label in (_draw_label_sets if several else _draw_labels)(answer, rng)
    ]
    labelled = [dialog for dialog in parts["train"] if dialog.turns[-1].labels]
    student = {name: part for name, part in parts.items() if name != "unlabelled"}
    student |= {"train": [*labelled, *taught[held:]], "distilled": [*labelled * _DRAWS, *drawn]}
    student.setdefault("validation", taught[:held])

    metrics: dict[str, Any] = {"model_labelled": len(sure), "vacuous": len(answers) - len(sure)}
    text = (
        f"This model is a student. {len(sure):,} of its texts are model-labelled by its teacher, "
        f"{teacher.run} (version {teacher.number})."
    )
    for name in ("validation", "test"):
        if turns := [dialog.turns[-1] for dialog in parts.get(name, ()) if dialog.turns[-1].labels]:
            guesses = list(map(guess, model.predict([turn.text for turn in turns])))
            score = set_figures([turn.labels[LABEL] for turn in turns], guesses)["micro_f1"]
            metrics[f"teacher_{name}_{'micro_f1' if several else 'accuracy'}"] = score
    if held:
        metrics["validation_model_labelled"] = True
    return student, Findings(metrics, [Chapter("Teacher", [Text(text)])])


def write_teacher_vectors(teacher: Version, texts: Iterable[str], path: Path) -> None:
    """Writes the encoder's vector of each word of the texts and of its own vocabulary, in GloVe's format.

    With them, a student also knows words that the backlog lacks.
    """
    from tfdialog.text.word_vectors import along_principal_axes, write_vectors  # loads TensorFlow

    encoder = load_model(teacher.model, 0).encoder
    counts = Counter(word for text in texts for word in _WORD.findall(text.lower()))
    pieces = (piece.lstrip(_WORD_STARTS).lower() for piece in encoder.pieces.get_vocabulary())
    listed = itertools.islice(filter(_WORD.fullmatch, pieces), _MOST_WORDS)
    words = list(dict.fromkeys([*(word for word, _ in counts.most_common(_MOST_WORDS)), *listed]))
    say(f"the teacher is encoding {len(words):,} words")
    vectors = encoder.encode(np.array(words, object))[0].numpy()
    write_vectors(words, along_principal_axes(vectors - vectors.mean(0), _VECTOR_WIDTH), path)


def _draw_labels(answer: Mapping[str, Any], rng: np.random.Generator) -> list[str]:
    """Labels at evenly spaced, randomly shifted quantiles of the opinion, with an even base rate."""
    labels, belief = zip(*answer["belief"].items(), strict=True)
    bounds = np.cumsum(np.add(belief, answer["vacuity"] / len(labels)))
    quantiles = (np.arange(_DRAWS) + rng.random()) / _DRAWS * bounds[-1]
    return [labels[place] for place in np.searchsorted(bounds, quantiles)]


def _draw_label_sets(answer: Mapping[str, Any], rng: np.random.Generator) -> list[str]:
    """As `_draw_labels`, for several labels. Each stands in the sets as often as it is believed."""
    labels, belief = map(np.array, zip(*answer["belief"].items(), strict=True))
    quantiles = (np.arange(_DRAWS)[:, None] / _DRAWS + rng.random(len(labels))) % 1
    return [join_labels(labels[row < belief].tolist()) for row in quantiles]


def _model_labelled(text: str, label: str, answer: Mapping[str, Any]) -> Dialog:
    confidence = answer["probabilities"].get(label, answer["confidence"])
    return Dialog((Turn(text, {LABEL: label}, model_labelled={LABEL: confidence}),))
