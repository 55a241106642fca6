"""Answers from an exported model, in this process."""

import functools
import json
import os
from collections.abc import Iterable, Sequence
from typing import Any

from tfdialog.errors import InputError
from tfdialog.runs.folder import find_saved_model
from tfdialog.runs.storage import find_damage
from tfdialog.startup import start_tensorflow

_EXPORT_AGAIN = "If it is part of a run, `tfdialog export RUN` publishes it again."


class Predictor:
    """A SavedModel that answers in plain Python values.

    Args:
        path: A run, a TF Serving base folder, or one SavedModel.

    Attributes:
        description: What the `describe` signature says: kind, labels or attributes, defaults and limits.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        saved_model = find_saved_model(path)
        if damage := find_damage(saved_model):
            raise InputError(f"{damage}. {_EXPORT_AGAIN}")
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
            raise InputError(
                f"{saved_model} is damaged, or is no export of tfdialog: {cause}. {_EXPORT_AGAIN}"
            ) from error

    def predict(
        self, texts: Iterable[Any], signature: str = "serving_default", **inputs: str | Sequence[str]
    ) -> list[dict[str, Any]]:
        """One dict for each text or context. `Run.predict` documents the arguments."""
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
        return answer_rows(function, columns, self.description.get("labels", ()))


@functools.cache
def cached_predictor(saved_model: str) -> Predictor:
    """The model at an absolute path, loaded once in each process."""
    return Predictor(saved_model)


def context_at(turns: Sequence[str], index: int, length: int) -> str:
    """A model's `context` input of up to `length` turns, one on each line, that ends with turn `index`."""
    return "\n".join(" ".join(turn.splitlines()) for turn in turns[max(index + 1 - length, 0) : index + 1])
