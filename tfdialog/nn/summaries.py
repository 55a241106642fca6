"""All that is written for TensorBoard.

Within `logging_to(folder)`, `log_scalars` and `log_texts` write to `folder/train` and `folder/validation`, as
Keras's callback does, so a tag's two curves share a chart. Outside it they write nothing. `log_result` gives
a finished model its row in the HParams tab.
"""

import contextlib
import contextvars
import functools
import html
import io
import itertools
import os
import re
import time
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb

from tfdialog.data.details import has_detail
from tfdialog.data.keys import SCRIPTS_WITHOUT_SPACES
from tfdialog.data.placeholders import Placeholders
from tfdialog.reports.label_sets import Confusions
from tfdialog.settings.parsing import flatten

Folder = str | os.PathLike[str] | None
Pieces = Sequence[tuple[str, bool]]
"""A text in pieces, each with whether it is bold."""

TEXTS_LOGGED = 12

_SHOWN_CHARACTERS = 1000
_HIDDEN = "•••"
_WORD = re.compile(rf"[{SCRIPTS_WITHOUT_SPACES}]|[^\W_{SCRIPTS_WITHOUT_SPACES}]+")
_MARKUP = re.compile(r"[\\`*_\[\]<>&|#!~]")
_MATRIX_LABELS = 24
_LABEL_CHARACTERS = 32

_Write = Callable[[int, Iterable[Summary]], None]
_writer_of = contextvars.ContextVar[Callable[[str], _Write] | None]("writer_of", default=None)


@contextlib.contextmanager
def logging_to(folder: Folder) -> Iterator[None]:
    """Sends the scalars and texts that are logged within it to `folder`, or with None nowhere."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def writer_of(part: str) -> _Write:
            return stack.enter_context(_writer(f"{folder}/{part}"))

        stack.callback(_writer_of.reset, _writer_of.set(writer_of if folder else None))
        yield


def is_logging() -> bool:
    """Whether it is worth computing a figure that only the logs need."""
    return _writer_of.get() is not None


def log_scalars(
    phase: str, step: int, train: Mapping[str, Any] = {}, validation: Mapping[str, Any] = {}
) -> None:
    """Logs each figure as `phase/name`, or with a blank phase as `name`."""
    for part, figures in (("train", train), ("validation", validation)):
        if figures and (writer_of := _writer_of.get()):
            prefix = f"{phase}/" if phase else ""
            writer_of(part)(step, [scalar_pb(prefix + name, float(value)) for name, value in figures.items()])


def log_epoch(epoch: int, logs: Mapping[str, Any]) -> None:
    """Logs an epoch's Keras `logs` under the tags that `keras.callbacks.TensorBoard` gives them."""
    parts: tuple[dict[str, Any], ...] = {}, {}
    for name, value in logs.items():
        parts[name.startswith("val_")]["epoch_" + name.removeprefix("val_")] = value
    log_scalars("", epoch, *parts)


def log_texts(
    tag: str,
    step: int,
    texts: Mapping[str, Sequence[str | Pieces]],
    vocabulary: Iterable[str],
    labels: Mapping[str, Sequence[str]] = {},
) -> None:
    """Logs a table of the first few held-out texts, with their private details left out.

    Args:
        tag: The table's name.
        step: The epoch or update.
        texts: Columns by their headings. Addresses, links, figures and names are hidden in them.
        vocabulary: The words that are common enough to be shown. Any other is hidden too.
        labels: Further columns, which are shown as they are.
    """
    if not (writer_of := _writer_of.get()):
        return
    known = set(words_in(" ".join(vocabulary)))
    columns = [[_without_details(cell, known) for cell in cells[:TEXTS_LOGGED]] for cells in texts.values()]
    columns += [list(map(_escaped, cells[:TEXTS_LOGGED])) for cells in labels.values()]
    rows = [[*texts, *labels], ["---"] * len(columns), *zip(*columns, strict=True)]
    writer_of("validation")(step, [text_pb(tag, "\n".join(f"| {' | '.join(row)} |" for row in rows))])


def log_result(
    folder: Folder,
    settings: Mapping[str, Any],
    figures: Mapping[str, Mapping[str, Any]],
    headlines: Sequence[str],
    confusions: Confusions = (),
    verdict: Sequence[str] = (),
) -> None:
    """Writes one row of the HParams tab to a new folder.

    Args:
        folder: It names the row.
        settings: Nested tables of them.
        figures: By part, such as `validation`. Those that are no numbers are left out.
        headlines: The first of these that `validation` has is repeated under `headline/`, which sorts first.
        confusions: They are drawn as a matrix.
        verdict: Sentences on the model.
    """
    judged = figures.get("validation", {})
    headline = {name: judged[name] for name in [name for name in headlines if name in judged][:1]}
    values = {
        name: value if isinstance(value, str | int | float) else msgspec.json.encode(value).decode()
        for name, value in flatten(settings).items()
    }
    found = [hparams_pb(values, trial_id="")]  # with a blank id, TensorBoard shows the folder's name
    for part, own in {"headline": headline, **figures}.items():
        numbers = {name: value for name, value in own.items() if isinstance(value, int | float)}
        found += [scalar_pb(f"{part}/{name}", float(value)) for name, value in numbers.items()]
    if confusions:
        found.append(Summary(value=[{"tag": "validation/confusion_matrix", "image": _matrix(confusions)}]))
    if verdict:
        found.append(text_pb("verdict", "\n\n".join(map(_escaped, verdict))))
    with _writer(f"{folder}") as write:
        write(0, found)


def next_result(log_dir: str | os.PathLike[str]) -> str:
    """A script's first unused folder `result-N`. TensorBoard reads only one set of settings from a folder."""
    folders = (f"{log_dir}/result-{number}" for number in itertools.count(1))
    return next(itertools.filterfalse(tf.io.gfile.exists, folders))


def words_in(text: str) -> list[str]:
    """A text's words, as `log_texts` looks them up."""
    return [word.casefold() for word in _WORD.findall(text)]


@contextlib.contextmanager
def _writer(folder: str) -> Iterator[_Write]:
    """Writes a new event file.

    `tf.summary` will not do. After a full disk it keeps the broken writer as the process's default, and
    every later `fit` fails.
    """

    def write(step: int, summaries: Iterable[Summary]) -> None:
        for summary in summaries:
            file.write(Event(wall_time=time.time(), step=step, summary=summary).SerializeToString())
        file.flush()

    tf.io.gfile.makedirs(folder)
    with tf.io.TFRecordWriter(f"{folder}/events.out.tfevents.{time.time():.6f}") as file:
        file.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        yield write


def _escaped(text: str) -> str:
    """Markdown that shows `text` as it is, within a table's cell."""
    text = _MARKUP.sub(lambda mark: f"&#{ord(mark[0])};", text.encode(errors="replace").decode())
    return "<br>".join(re.split(r"[\r\n]+", text))


def _without_details(cell: str | Pieces, known: Collection[str]) -> str:
    """A text as Markdown, without the words that are not `known` or that a placeholder would replace."""
    pieces = [(cell, False)] if isinstance(cell, str) else cell
    text = "".join(piece for piece, _ in pieces)
    facts = Counter(words_in(html.unescape(text))) - Counter(words_in(Placeholders().apply(text)))
    facts.update(words_in(" ".join(filter(has_detail, text.split()))))
    characters = list(text)
    for found in _WORD.finditer(text):
        if (word := found[0].casefold()) in facts or word not in known:
            characters[found.start() : found.end()] = [_HIDDEN, *[""] * (len(found[0]) - 1)]
    shown, start = [], 0
    for piece, is_bold in pieces:
        part = _escaped("".join(characters[start : min(start + len(piece), _SHOWN_CHARACTERS)]))
        shown.append(f"<strong>{part}</strong>" if is_bold and part else part)
        start += len(piece)
    return "".join(shown) + " …" * (start > _SHOWN_CHARACTERS)


def _matrix(confusions: Confusions) -> Summary.Image:
    """The matrix as a picture. A cell is shaded by its share of all the answers to its true label."""
    from matplotlib.figure import Figure  # slow to load

    totals, errors = Counter[str](), Counter[str]()
    for true, given, count in confusions:
        totals[true] += count
        for name in (true, given):
            errors[name] += count * (true != given)
    names = sorted(name for name, _ in errors.most_common(_MATRIX_LABELS))
    places, shares = range(len(names)), np.zeros((len(names), len(names)))
    inches = 3.2 + 0.3 * len(names)
    figure = Figure(figsize=(inches, inches), layout="constrained")
    axes = figure.subplots()
    for true, given, count in confusions:
        if true in names and given in names:
            row, column = names.index(true), names.index(given)
            shares[row, column] = count / totals[true]
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour, size=9)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    cut = [name[:_LABEL_CHARACTERS] for name in names]
    axes.set_xticks(places, cut, rotation=90, parse_math=False)
    axes.set_yticks(places, cut, parse_math=False)
    title = f"The {len(names)} most confused of {len(errors)} labels" if len(names) < len(errors) else ""
    axes.set(xlabel="the model's label", ylabel="true label", title=title)
    with io.BytesIO() as png, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(png, format="png")
        width, height = figure.canvas.get_width_height()
        return Summary.Image(width=width, height=height, encoded_image_string=png.getvalue())
