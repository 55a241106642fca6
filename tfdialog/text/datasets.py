"""Batches of raw strings for `model.fit`, which takes no lists of strings.

Rows are fetched by index as they are needed, so a corpus on disk is never held in memory. Each
dataset is finite, knows its length, and is reshuffled every epoch from its seed.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfdialog.data.records import LABEL, Dialog, Turn
from tfdialog.errors import InputError
from tfdialog.text.outputs import cell_text, label_text, row_list

DialogLike = Dialog | Sequence[str | Mapping[str, Any]]

PIECE_TURNS = 16
"""A longer dialog is learned in pieces of this many turns, each after the turns that are its context."""


def text_dataset(
    texts: Any,
    labels: Sequence[Any] | None = None,
    *,
    batch_size: int = 64,
    shuffle: bool = True,
    seed: int = 0,
) -> tf.data.Dataset:
    """Batches `(text [B], label [B])` for an `IntentClassifier`.

    Args:
        texts: Strings, as a list or a pandas column. Or a DataFrame or a list of dicts, with the column
            `text` and, unless `labels` is given, `label` or `labels`.
        labels: For each text, its label or a list of its labels. An empty list means that none applies, and
            a blank or `None` means unlabelled.
        batch_size: Texts in a batch.
        shuffle: Whether each epoch has a new order.
        seed: Fixes those orders.

    Returns:
        A finite dataset that knows its length.

    Example:
        >>> from tfdialog import text_dataset
        >>> ((texts, labels),) = text_dataset(["hi there", "see you"], ["greet", "bye"], shuffle=False)
        >>> labels.numpy().tolist()
        [b'greet', b'bye']
    """
    rows = row_list(texts.to_dict("records") if hasattr(texts, "columns") else texts)
    given = None if labels is None else row_list(labels)
    if given is not None and len(given) != len(rows):
        raise InputError(f"There are {len(rows)} texts but {len(given)} labels.")
    column = LABEL
    if rows and isinstance(rows[0], Mapping):
        column = "labels" if "labels" in rows[0] and LABEL not in rows[0] else LABEL
        needed = ("text",) if given else ("text", column)
        if missing := [name for name in needed if name not in rows[0]]:
            raise InputError(
                f"The table has no column {missing[0]!r}, only {', '.join(map(repr, rows[0]))}. "
                "Pass its columns of texts and labels: text_dataset(frame['message'], frame['intent'])."
            )

    def pair(index: int) -> tuple[bytes, bytes]:
        row = rows[index]
        if isinstance(row, Dialog):
            turn = row.turns[-1]
        else:
            turn = _as_turn(row) if isinstance(row, Mapping) else Turn(row)
        label = turn.labels.get(column) if given is None else given[index]
        return _encoded(turn.text), _encoded(label_text(label))

    def batch(indices: np.ndarray) -> list[np.ndarray]:
        return [np.array(column, object) for column in zip(*map(pair, indices.tolist()), strict=True)]

    spec = (tf.TensorSpec([None], tf.string),) * 2
    return _batches(len(rows), batch, spec, batch_size, shuffle, seed)


def dialog_dataset(
    dialogs: Sequence[DialogLike],
    *,
    batch_size: int = 16,
    shuffle: bool = True,
    seed: int = 0,
    context_turns: int = 2,
    reply_as: str | None = None,
) -> tf.data.Dataset:
    """Batches of dialogs for an `HRED` or a `Tagger`.

    A batch is a dict of [dialogs, turns] tensors: `text`, `labels` (a dict by attribute; blank is
    unlabelled), `real` (false for padding) and `target` (whether the turn is learned).

    Args:
        dialogs: Each a list of turns. A turn is a string, or a dict of `text`, any attributes, and
            optionally `speaker`.
        batch_size: Dialogs in a batch. A dialog of over 16 turns counts once for each 16.
        shuffle: Whether each epoch has a new order.
        seed: Fixes those orders.
        context_turns: How far the model looks back, so that a long dialog is cut without loss.
        reply_as: Learn only this speaker's turns. The others remain as context.

    Returns:
        A finite dataset that knows its length.

    Example:
        >>> from tfdialog import dialog_dataset
        >>> (batch,) = dialog_dataset([[{"text": "Tea?", "act": "question"}, "Yes, please."]])
        >>> batch["labels"]["act"].numpy().tolist()
        [[b'question', b'']]
    """
    rows = row_list(dialogs)
    names: set[str] = set()
    found = []
    for index in range(len(rows)):
        turns = as_turns(rows[index])
        names.update(name for turn in turns for name in turn.labels)
        for start in range(0, len(turns), PIECE_TURNS):
            if any(reply_as in (None, turn.speaker) for turn in turns[start : start + PIECE_TURNS]):
                found.append((index, start))
    if reply_as is not None and not found:
        raise InputError(f"No turn is spoken by {reply_as!r}.")
    pieces = np.array(found)

    def batch(indices: np.ndarray) -> list[np.ndarray]:
        chosen = []
        for index, start in pieces[indices].tolist():
            lead = min(start, context_turns)
            chosen.append((as_turns(rows[index])[start - lead : start + PIECE_TURNS], lead))
        return tf.nest.flatten(_dialog_batch(chosen, names, reply_as))

    strings, flags = tf.TensorSpec([None, None], tf.string), tf.TensorSpec([None, None], tf.bool)
    spec = {"text": strings, "labels": dict.fromkeys(sorted(names), strings), "real": flags, "target": flags}
    dataset = _batches(len(pieces), batch, spec, batch_size, shuffle, seed)
    dataset.source_dialogs = rows
    return dataset


def source_dialogs(dataset: tf.data.Dataset) -> Iterator[Dialog]:
    """The texts of each `dialog_dataset` that `dataset` was made from.

    Reading its batches would not do: they hold pieces of dialogs, may never end, and use up a shuffle.
    """
    for row in getattr(dataset, "source_dialogs", ()):
        yield Dialog(tuple(Turn(cell_text(turn.text)) for turn in as_turns(row)))
    for source in dataset._inputs():
        yield from source_dialogs(source)


def whole_dialogs(dialogs: Sequence[DialogLike], batch_size: int) -> tf.data.Dataset:
    """Batches for `predict`: one row for each dialog, in order, and all padded to the longest."""
    pieces = [(as_turns(dialog), 0) for dialog in row_list(dialogs)]
    names = {name for turns, _ in pieces for turn in turns for name in turn.labels}
    return tf.data.Dataset.from_tensor_slices(_dialog_batch(pieces, names, None)).batch(batch_size)


def as_turns(dialog: DialogLike) -> Sequence[Turn]:
    """A dialog's turns, however the caller wrote them."""
    if isinstance(dialog, Dialog):
        return dialog.turns
    if isinstance(dialog, str | Mapping):
        raise InputError(f"A dialog is a list of turns, not {dialog!r:.60}.")
    return [_as_turn(turn) for turn in dialog]


def _as_turn(turn: str | Mapping[str, Any]) -> Turn:
    if isinstance(turn, str):
        return Turn(turn)
    if "text" not in turn:
        raise InputError(f"A turn needs the key 'text'; this one has {', '.join(map(repr, turn))}.")
    labels = {name: value for name, value in turn.items() if name not in ("text", "speaker")}
    return Turn(turn["text"], labels, turn.get("speaker", ""))


def _dialog_batch(
    pieces: Sequence[tuple[Sequence[Turn], int]], names: Iterable[str], reply_as: str | None
) -> dict[str, Any]:
    """The arrays of one batch. Each piece is its turns, and how many of the first are only context."""
    shape = len(pieces), max(len(turns) for turns, _ in pieces)
    text, real, target = np.full(shape, b"", object), np.zeros(shape, bool), np.zeros(shape, bool)
    labels = {name: text.copy() for name in names}
    for row, (turns, lead) in enumerate(pieces):
        for column, turn in enumerate(turns):
            text[row, column], real[row, column] = _encoded(turn.text), True
            target[row, column] = column >= lead and reply_as in (None, turn.speaker)
            for name, value in turn.labels.items():
                labels[name][row, column] = _encoded(value)
    return {"text": text, "labels": labels, "real": real, "target": target}


def _encoded(value: Any) -> bytes:
    return cell_text(value).encode(errors="replace")


def _batches(
    count: int,
    fetch: Callable[[np.ndarray], list[np.ndarray]],
    spec: Any,
    batch_size: int,
    shuffle: bool,
    seed: int,
) -> tf.data.Dataset:
    """Batches of `count` rows. `fetch` gives the flattened arrays of `spec` for the rows' numbers."""
    if not count:
        raise InputError("There are no rows to make a dataset of.")
    flat = tf.nest.flatten(spec)

    def load(indices: tf.Tensor) -> Any:
        values = tf.numpy_function(fetch, [indices], [part.dtype for part in flat], stateful=False)
        shaped = [tf.ensure_shape(value, part.shape) for value, part in zip(values, flat, strict=True)]
        return tf.nest.pack_sequence_as(spec, shaped)

    indices = tf.data.Dataset.range(count)
    if shuffle:
        indices = indices.shuffle(count, seed=seed)
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return indices.batch(batch_size).map(load).prefetch(2).with_options(options)
