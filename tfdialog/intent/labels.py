"""A classifier's classes and labels, and the labelled texts that it is fitted to."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfdialog.data.records import LABEL_JOINER, split_labels
from tfdialog.errors import InputError
from tfdialog.intent.targets import is_known, main_class, only, truth_of
from tfdialog.text.outputs import label_text
from tfdialog.text.words import is_blank, repair

FOLDS = 5
MOST_TEXTS = 50_000

_LONG_BYTES = 240  # about 40 words, which is more than a sentence or two
_BATCH_TEXTS, _BATCH_BYTES, _BYTES_TIMES_CLASSES = 512, 100_000, 30_000_000
_HELD_BATCHES = 32
_PASSES_OF_ENDLESS = 20  # a repeating dataset has shown all its texts long before this many passes


def count_labels(labels: Iterable[Any] | Mapping[Any, int]) -> tuple[tuple[str, ...], tuple[int, ...], bool]:
    """The labels as text, sorted, their counts, and whether some text has several or none.

    A missing label is not counted, as in `text_dataset`.
    """
    counts, multi_label = Counter[str](), False
    for label, count in (labels if isinstance(labels, Mapping) else Counter(map(label_text, labels))).items():
        multi_label |= LABEL_JOINER in (value := label_text(label))
        counts.update(dict.fromkeys(split_labels(value), max(int(count), 1)))
    if len(counts) < 2:
        raise InputError(f"A classifier needs two labels or more, but got {sorted(counts) or 'none'}.")
    return tuple(sorted(counts)), tuple(counts[label] for label in sorted(counts)), multi_label


def label_shares(labels: Iterable[str], counts: Sequence[int]) -> tuple[tuple[str, ...], np.ndarray]:
    """The distinct labels of classes with these counts, sorted, and each one's share of the texts."""
    totals: Counter[str] = Counter()
    for label, count in zip(labels, counts, strict=True):
        totals[label] += count
    names, merged, _ = count_labels(totals)
    return names, np.array(merged, np.float32) / np.float32(sum(merged))


def as_words(name: str) -> str:
    """A label's name as a text, such as "card arrival" for `card_arrival`. It is blank for one like `C17`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).strip().lower()
    return words if re.search(r"[^\W\d]{2}", words) else ""


def checked_labels(classes: Sequence[str], changes: Iterable[Sequence[str]]) -> dict[str, str]:
    """The label of each class, after the changes: (class, label) pairs, with a blank label to drop one."""
    label_of = {name: name for name in classes}
    for name, label in changes:
        if name not in label_of:
            raise InputError(f"answers.relabel names {name!r}, which is not one of the model's classes.")
        label_of[name] = label
    for name, label in label_of.items():
        if label_of.get(label, label) != label:
            raise InputError(
                f"{name!r} cannot be called {label!r}: another class had that name in training, so labelled "
                "data would be ambiguous. Choose another name, or train again."
            )
    return label_of


def by_label(values: tf.Tensor, label_of: Mapping[str, str], merge: Any = tf.reduce_logsumexp) -> tf.Tensor:
    """Values [N, classes] as [N, labels]. `merge` reduces the values of classes that have one label."""
    given = list(label_of.values())
    members: dict[str, list[int]] = {label: [] for label in sorted(set(given) - {""})}
    if given == list(members):
        return values
    for number, label in enumerate(given):
        members.get(label, []).append(number)
    size = max(map(len, members.values()))
    table = [numbers + [len(given)] * (size - len(numbers)) for numbers in members.values()]
    return merge(tf.gather(tf.pad(values, [[0, 0], [0, 1]], constant_values=-1e9), table, axis=1), 2)


class Labelled(NamedTuple):
    """Texts [N] as bytes, and their truth, in either form of `targets`."""

    text: np.ndarray
    truth: np.ndarray

    def take(self, rows: np.ndarray) -> "Labelled":
        return Labelled(self.text[rows], self.truth[rows])

    def plus(self, other: "Labelled") -> "Labelled":
        return Labelled(*map(np.concatenate, zip(self, other, strict=True)))

    def answerable_after(self, learned: "Labelled") -> "Labelled":
        """Without the texts of a class that `learned` lacks. With several labels, all texts stay."""
        return self.take(np.isin(self.truth, learned.truth)) if self.truth.ndim == 1 else self

    @property
    def are_long(self) -> bool:
        """Whether most texts are tickets or letters, rather than queries."""
        return bool(np.median(list(map(len, self.text))) > _LONG_BYTES)

    def distinct(self) -> "Labelled":
        """Without the copies that a repeating dataset gives."""
        rows = {(text, self.truth[row].tobytes()): row for row, text in enumerate(self.text)}
        return self.take(np.array(list(rows.values())))


def named_examples(classes: Sequence[str], like: np.ndarray) -> Labelled:
    """Each class's name `as_words`, as a text of that class, with its truth in the form of `like`."""
    text = np.array([as_words(name).encode() for name in classes], object)
    return Labelled(text, only(np.arange(len(text)), like)).take(text != b"")


def labelled_texts(
    batches: Iterable[tuple[tf.Tensor, tf.Tensor]],
    labels: Sequence[str],
    most: int = MOST_TEXTS,
    multi_label: bool = False,
) -> Labelled:
    """About `most` texts that have words and a known label. They are sorted, so shuffling changes nothing."""
    pairs: list[tuple[bytes, str]] = []
    endless = isinstance(batches, tf.data.Dataset) and batches.cardinality() == tf.data.INFINITE_CARDINALITY
    distinct: set[bytes] = set()
    for text, label in batches:
        values = np.array([value.decode(errors="replace") for value in label.numpy()], object)
        if not multi_label and any(len(split_labels(value)) > 1 for value in values):
            raise InputError("A text has several labels, but the model was built from single labels.")
        usable = (
            ~is_blank(repair(text)).numpy() & (values != "") & is_known(truth_of(values, labels, multi_label))
        )
        pairs += zip(text.numpy()[usable], values[usable], strict=True)
        distinct.update(text.numpy() if endless else ())
        if len(pairs) >= (min(most, _PASSES_OF_ENDLESS * len(distinct)) if endless else most):
            break
    if not pairs:
        raise InputError("No text of the dataset has both words and one of the model's labels.")
    texts, values = np.array(sorted(pairs), object).T
    return Labelled(texts, truth_of(values, labels, multi_label))


def assign_folds(texts: Labelled, seed: int) -> np.ndarray:
    """Each row's fold [N]. Every class is dealt out evenly, and copies of a text stay together."""
    keys = [b" ".join(text.decode(errors="replace").casefold().encode().split()) for text in texts.text]
    hashes = (hashlib.sha256(b"%d %s" % (seed, key)).digest() for key in keys)
    drawn = sorted(zip(main_class(texts.truth), hashes, keys, strict=True))
    distinct = dict.fromkeys(key for _, _, key in drawn)
    fold = {key: number % FOLDS for number, key in enumerate(distinct)}
    return np.array([fold[key] for key in keys])


def batch_rows(text: np.ndarray, classes: int = 1) -> list[np.ndarray]:
    """The rows of texts [N] in consecutive batches, whose size in bytes bounds the memory that they take."""
    sizes = np.array(list(map(len, text))) / min(_BATCH_BYTES, _BYTES_TIMES_CLASSES / classes)
    batch = np.cumsum(np.maximum(sizes, 1 / _BATCH_TEXTS)).astype(int)
    return [np.flatnonzero(batch == number) for number in np.unique(batch)]


class ReadBatches(Sequence[Any]):
    """What `read` makes of each of the texts' `batch_rows`.

    That takes 50 times the texts' own memory, so only the first batches are held, and the rest read anew.
    """

    def __init__(self, text: np.ndarray, read: Callable[[np.ndarray], Any]) -> None:
        self._batches, self._read = [text[rows] for rows in batch_rows(text)], read
        self._held = list(map(read, self._batches[:_HELD_BATCHES]))

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        return self._held[index] if index < len(self._held) else self._read(self._batches[index])


def first_rows(text: np.ndarray, most_bytes: int) -> np.ndarray:
    """The rows of the first texts that hold `most_bytes` together. There is at least one."""
    return np.arange(max(int(np.searchsorted(np.cumsum(list(map(len, text))), most_bytes)), 1))
