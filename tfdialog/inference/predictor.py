"""Answers from an exported model, in this process."""

import functools
import json
import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from tfdialog.errors import InputError
from tfdialog.inference.batches import CALL_ROWS
from tfdialog.progress import say
from tfdialog.runs.folder import find_saved_model
from tfdialog.runs.storage import find_damage
from tfdialog.startup import start_tensorflow
from tfdialog.work import CALL_WORK, Workload, slices

_EXPLAINED_ROWS = 128  # Each is padded to thousands of numbers.


class Predictor:
    """A SavedModel that answers in plain Python values.

    Args:
        path: A run, a TF Serving base folder, or one SavedModel.

    Attributes:
        description: What the `describe` signature says: kind, labels or attributes, defaults and limits.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        saved_model = find_saved_model(path)
        try:
            damage = find_damage(saved_model)
        except FileNotFoundError as error:
            damage = f"{error.filename} is missing"
        if damage:
            raise _unusable(saved_model, damage)
        start_tensorflow()
        import tensorflow as tf
        import tensorflow_text  # noqa: F401  (registers the ops that exports use)

        try:
            self._loaded = tf.saved_model.load(str(saved_model))
            described = self._loaded.signatures["describe"](input=tf.constant([""]))
            self.description: dict[str, Any] = json.loads(described["description"].numpy()[0])
        except MemoryError:
            raise
        except Exception as error:  # TensorFlow raises half a dozen kinds, depending on where a file ends
            cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            problem = f"{saved_model} is damaged, or is no export of tfdialog: {cause}"
            raise _unusable(saved_model, problem) from error

    def predict(
        self,
        texts: Iterable[Any],
        signature: str = "serving_default",
        *,
        only: Collection[str] = (),
        **inputs: str | Sequence[str],
    ) -> list[dict[str, Any]]:
        """One dict for each text or context. `Run.predict` documents all but `only`, the outputs to give."""
        from tfdialog.text.outputs import answer_rows, context_list, text_list

        if isinstance(texts, str):
            raise InputError("predict takes a list of texts, not one string.")
        names = sorted(set(self._loaded.signatures) - {"describe"})
        if signature == "suggest" and signature not in names:
            raise InputError("Only a chat model with approved replies can suggest. Export it with --replies.")
        if signature not in names:
            raise InputError(f"This model has no signature {signature!r}. It has: {', '.join(names)}.")
        function = self._loaded.signatures[signature]
        wanted = function.structured_input_signature[1]
        main = "text" if "text" in wanted else "context"
        if unknown := [name for name in inputs if name not in wanted or name == main]:
            raise InputError(f"The signature {signature} takes no input {unknown[0]!r} beside the texts.")
        rows = text_list(texts) if main == "text" else context_list(texts)
        columns = {}
        for name, given in (dict.fromkeys(wanted, "") | inputs | {main: rows}).items():
            columns[name] = [given] * len(rows) if isinstance(given, str) else list(given)
            if len(columns[name]) != len(rows):
                raise InputError(f"There are {len(rows)} texts but {len(columns[name])} of {name}.")

        def call(**tensors: Any) -> dict[str, Any]:
            return {key: values for key, values in function(**tensors).items() if not only or key in only}

        answers, most_rows = [], _EXPLAINED_ROWS if signature == "explain" else CALL_ROWS
        for part in slices(Workload.of(self.description, signature).rows(columns), CALL_WORK, most_rows):
            batch = {name: column[part] for name, column in columns.items()}
            answers += answer_rows(call, batch, self.description.get("labels", ()), most_rows)
        return answers


def _unusable(saved_model: Path, problem: str) -> InputError:
    if not saved_model.exists():
        return InputError(f"{saved_model} was withdrawn or removed while it was being loaded. Try again.")
    return InputError(f"{problem}. If it is part of a run, `tfdialog export RUN` publishes it again.")


@functools.cache
def cached_predictor(saved_model: str) -> Predictor:
    """The model at an absolute path, loaded once in each process."""
    return Predictor(saved_model)


def load_published(path: Path) -> Path:
    """Loads `path`'s model as a `cached_predictor`, and returns its folder. It follows a rollback."""
    while True:
        saved_model = find_saved_model(path).resolve()
        try:
            cached_predictor(str(saved_model))
            return saved_model
        except InputError:
            if saved_model.exists() or not path.exists():
                raise
            say(f"warning: version {saved_model.name} was withdrawn just now, so the one before it answers.")


def context_at(turns: Sequence[str], index: int, length: int) -> str:
    """A model's `context` input of up to `length` turns, one on each line, that ends with turn `index`."""
    return "\n".join(" ".join(turn.splitlines()) for turn in turns[max(index + 1 - length, 0) : index + 1])
