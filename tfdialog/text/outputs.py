"""From Python strings to a signature's tensors, and from its outputs to one dict a row."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfdialog.data.records import join_labels
from tfdialog.errors import InputError
from tfdialog.pairs import split_pairs, unpadded_suggestions
from tfdialog.text.words import as_tensor

_BY_LABEL = ("probabilities", "belief")
_decode = np.frompyfunc(bytes.decode, 1, 1)


def answer_rows(
    signature: Callable[..., Mapping[str, tf.Tensor]],
    columns: Mapping[str, Sequence[str]],
    labels: Sequence[str] = (),
    batch_rows: int = 256,
) -> list[dict[str, Any]]:
    """Calls `signature` on batches of equally long columns, which are its arguments by name.

    Returns:
        One dict of Python values a row. Probabilities and beliefs come by their `labels`, attributes come by
        name, and padding is left out.
    """
    answers = []
    for start in range(0, max(map(len, columns.values())), batch_rows):
        batch = {name: as_tensor(values[start : start + batch_rows]) for name, values in columns.items()}
        outputs = {key: _as_lists(values) for key, values in sorted(signature(**batch).items())}
        for values in zip(*outputs.values(), strict=True):
            answers.append(_named(dict(zip(outputs, values, strict=True)), labels))
    return answers


def text_list(texts: Iterable[Any]) -> list[str]:
    """A list, a pandas column or an array of texts as a list. A blank cell is an empty text."""
    rows = row_list(texts)
    if nested := [row for row in rows if isinstance(row, list | tuple | Mapping | np.ndarray)]:
        raise InputError(f"Expected a text, but got {nested[0]!r:.60}.")
    return list(map(cell_text, rows))


def context_list(contexts: Iterable[Any]) -> list[str]:
    """As `text_list`, and a context may also be a list of turns, which are joined by newlines."""
    return [
        "\n".join(" ".join(turn.splitlines()) for turn in text_list(row))
        if isinstance(row, list | tuple | np.ndarray)
        else text_list([row])[0]
        for row in row_list(contexts)
    ]


def row_list(rows: Iterable[Any]) -> Sequence[Any]:
    """The rows by position. A pandas column is indexed by its labels, which a filter leaves out of order."""
    if isinstance(rows, str | bytes | Mapping) or hasattr(rows, "columns"):
        raise InputError(f"Expected a list, or one column of a table, but got a {type(rows).__name__}.")
    return rows if isinstance(rows, Sequence) else list(rows)


def cell_text(value: Any) -> str:
    """A cell of a table as text. pandas marks a blank one with None, NaN or its own NA."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None or type(value).__name__ == "NAType" or value != value else str(value)


def is_label_list(value: Any) -> bool:
    return isinstance(value, list | tuple | set | frozenset | np.ndarray)


def label_text(value: Any) -> str:
    """A label as text, or a list of labels as `join_labels` gives it."""
    return join_labels(map(cell_text, value)) if is_label_list(value) else cell_text(value)


def _as_lists(tensor: tf.Tensor) -> list[Any]:
    return (_decode(tensor.numpy()) if tensor.dtype == tf.string else tensor.numpy()).tolist()


def _named(row: dict[str, Any], labels: Sequence[str]) -> dict[str, Any]:
    """One row of a signature's outputs without its padding, and with labels and attributes by name."""
    given: dict[str, Any] = {"labels": [label for label in row["labels"] if label]} if "labels" in row else {}
    if "length" in row:
        if given:
            weights = zip(given["labels"], row["label_weights"], strict=False)
            given["label_weights"] = {label: values[: row["length"]] for label, values in weights}
        return {key: v[: row["length"]] if isinstance(v, list) else v for key, v in row.items()} | given
    row |= given
    for key in row.keys() & _BY_LABEL:
        row[key] = dict(zip(labels, row[key], strict=True))
    if "suggestions" in row:
        return unpadded_suggestions(row)
    if "attributes" in row:
        row["attributes"] = split_pairs(row["attributes"])
    if "candidates" in row:
        row["candidates"] = [text for text in row["candidates"] if text]
        row["candidate_scores"] = row["candidate_scores"][: len(row["candidates"])]
    return row
