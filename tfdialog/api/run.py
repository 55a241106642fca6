"""A published model: its answers, its figures, and its next export."""

import contextlib
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfdialog.chat.suggestions.reply_lists import common_replies
from tfdialog.data.options import ReadOptions
from tfdialog.data.sheets import check_replaceable, write_output
from tfdialog.errors import InputError
from tfdialog.inference.predictor import Predictor
from tfdialog.intent.kind import relabelling
from tfdialog.pipeline.evaluator import evaluate
from tfdialog.pipeline.pusher import Outcome
from tfdialog.pipeline.training import republish
from tfdialog.runs.folder import RunFolder, Version

PathLike = str | os.PathLike[str]
Source = PathLike | Iterable[Any]
"""A path, a data set's name, a pandas DataFrame, or a list of records."""
Pairs = Mapping[str, Any] | Sequence[str]
"""`{"text": "message"}`, or `["text=message"]` as on the command line."""


class Run:
    """One published version of a model. `train` and `load` return it.

    It stays at its version when the folder gets a newer one. `Run(path)` reads the model on first use, so
    that `report` needs no TensorFlow.

    Args:
        path: A run's folder. For `predict` and `description`, an exported folder will do.
        version: The version's number. The default is the published one.

    Attributes:
        folder: `path`.
        is_new: Whether the `train` or `export` call that returned this run published a new version.

    Example:
        >>> run = tfdialog.Run("runs/intent")
        >>> run.version, run.report["kind"], run.report["validation"]["accuracy"] > 0.5
        (1, 'intent', True)
    """

    def __init__(self, path: PathLike, version: int | None = None) -> None:
        self.folder, self.is_new = Path(path), False
        self._number = version
        if version is None:
            with contextlib.suppress(InputError):  # an export has no versions, and other faults show on use
                self._number = RunFolder.open(path).published().number

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, version={self._number})"

    @property
    def version(self) -> int:
        """The version's number."""
        return self._version.number

    @property
    def report(self) -> dict[str, Any]:
        """The content of report.json: the `validation` and `test` metrics, the settings and the checks."""
        return self._version.report

    @property
    def description(self) -> dict[str, Any]:
        """What the `describe` signature says: kind, labels or attributes, defaults and limits."""
        return self._predictor.description

    def predict(
        self,
        texts: Iterable[Any],
        signature: str = "serving_default",
        *,
        suggest: bool = False,
        **inputs: str | Sequence[str],
    ) -> list[dict[str, Any]]:
        """Answers texts with the exported model, as a server would.

        Args:
            texts: A list or a pandas column. A chat or tagger model's row is a context: a list of turns, or
                its turns joined by newlines.
            signature: Also `generate` for chat, or `explain` for intent. By default, a chat model with
                approved replies gives the best of them, or a blank one if it abstains.
            suggest: Short for the signature `suggest`, which a chat model with approved replies has.
            **inputs: The signature's other inputs, such as `attributes="act=question"`. Each is one string,
                or one for each row. They default to blank.

        Returns:
            A dict for each row, with the signature's keys. Probabilities, beliefs and attributes come by
            name, and padding is left out.

        Example:
            >>> (answer,) = tfdialog.load("runs/intent").predict(["i lost my card"])
            >>> answer["label"], sorted(answer["probabilities"])
            ('card', ['card', 'refund'])
        """
        if suggest and signature not in ("serving_default", "suggest"):
            raise InputError(f"Give suggest=True or the signature {signature}, not both.")
        return self._predictor.predict(texts, "suggest" if suggest else signature, **inputs)

    def replies(self, out: PathLike | None = None, *, force: bool = False) -> list[dict[str, Any]]:
        """The common replies in a chat model's training data, as `tfdialog replies` lists them.

        Args:
            out: A .csv, .tsv, .xlsx or .jsonl sheet to write them to, which `export` can then publish.
            force: Whether to replace `out` even if a person may have edited it.

        Returns:
            For each reply, commonest first, its `text` with placeholders, its `count` and its attributes.

        Example:
            >>> tfdialog.Run("runs/support").replies()[0]
            {'text': 'Have a nice day.', 'count': 72, 'act': 'goodbye'}
        """
        check_replaceable(Path(out) if out else None, force)
        rows = common_replies(self._version)
        if out:
            write_output(Path(out), list(rows[0]), rows, force)
        return rows

    def evaluate(
        self,
        data: Source,
        *,
        split: str | None = None,
        vectors: PathLike | None = None,
        out_of_scope: str | None = None,
        column: Pairs = (),
        where: Pairs = (),
        no_header: bool = False,
        no_quoting: bool = False,
        encoding: str = "",
        separator: str = "",
        label_separator: str = "",
    ) -> dict[str, Any]:
        """Measures the model on labelled data, as `tfdialog evaluate` does.

        Args:
            data: As for `train`. So are `column`, `where` and the other arguments that say how to read it.
            split: The part to use. The default is `test`, else `validation`, else all of the data.
            vectors: Word vectors for chat's embedding metrics. The default is the file that training used.
            out_of_scope: For intent, the label of the rows that belong to no class. The default is the run's.

        Returns:
            What `tfdialog evaluate --json` prints: the metrics by name. For an intent model or a tagger it
            also has `classes`, `confusions`, `unknown_labels` (the count of each label that the model lacks),
            `accuracy_on_known` and `abstained_on_unknown`.

        Example:
            >>> rows = [{"text": "my card is lost", "label": "card"}, {"text": "hello", "label": "greet"}]
            >>> result = tfdialog.Run("runs/intent").evaluate(rows)
            >>> result["accuracy"], result["accuracy_on_known"], result["unknown_labels"]
            (0.5, 1.0, {'greet': 1})
        """
        options = ReadOptions(
            as_items(column), as_items(where), no_header, no_quoting, encoding, separator, label_separator
        )
        changes = out_of_scope_setting(self._version.kind, out_of_scope)
        return evaluate(self._version, data, options, split, Path(vectors) if vectors else None, changes)

    def export(
        self,
        *,
        rename: Pairs = (),
        drop_label: str | Sequence[str] = (),
        replies: PathLike | None = None,
        validation: Source | None = None,
        out_of_scope: str | None = None,
        set: Mapping[str, Any] | None = None,
        column: Pairs = (),
        where: Pairs = (),
        no_header: bool = False,
        no_quoting: bool = False,
        encoding: str = "",
        separator: str = "",
        label_separator: str = "",
    ) -> "Run":
        """Publishes these weights as the run's next version, without training, as `tfdialog export` does.

        Args:
            rename: An intent model's new label for each old one. Labels that get the same one are merged.
            drop_label: Labels that an intent model is no longer to give.
            replies: A sheet of the replies that a chat model may give, or the word `mined` or `none`.
            validation: For intent, a labelled random sample of live traffic, to which the calibration and the
                threshold are fitted. The run keeps it until it is given another, or the word `none`.
            out_of_scope: For intent, the label of the rows that belong to no class. The run remembers it.
            set: Changes to the `answers` and `bless` settings, by dotted key.
            column: As for `train`, for reading `validation`. So are `where` and the arguments after it.

        Returns:
            The version that is published now. If nothing has changed, it is the same one.

        Example:
            >>> tfdialog.Run("runs/intent").export(set={"answers.coverage": 0.8}).version
            2
        """
        options = ReadOptions(
            as_items(column), as_items(where), no_header, no_quoting, encoding, separator, label_separator
        )
        if validation is None and options != ReadOptions():
            raise InputError("The flags that say how to read a file need one: give --validation FILE.")
        changes = dict(set or {}) | out_of_scope_setting(self._version.kind, out_of_scope)
        if rename or drop_label:
            changes["answers.relabel"] = relabelling(self._version, as_items(rename), as_items(drop_label))
        return run_of(republish(self._version, changes, str(replies or ""), validation, options))

    @property
    def _version(self) -> Version:
        run = RunFolder.open(self.folder)
        return run.published() if self._number is None else run.version(self._number)

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.folder if self._number is None else self._version.saved_model)


def load(path: PathLike) -> Run:
    """Opens a model and loads it now.

    Args:
        path: A run, a TF Serving base folder, or one SavedModel. Of several versions it takes the highest.

    Returns:
        The run. Of a bare export, only `predict` and `description` work.

    Example:
        >>> tfdialog.load("runs/intent").description["labels"]
        ['card', 'refund']
    """
    run = Run(path)
    _ = run.description  # a missing or damaged model raises here, not at the first prediction
    return run


def run_of(outcome: Outcome) -> Run:
    run = Run(outcome.version.run, outcome.version.number)
    run.is_new = outcome.is_new
    return run


def out_of_scope_setting(kind: str, label: object) -> dict[str, str]:
    """The setting that `--out-of-scope` stands for, if it was given. A blank label ends an earlier one."""
    if label is not None and kind != "intent":
        raise InputError("--out-of-scope is for intent models.")
    return {} if label is None else {"answers.out_of_scope": str(label).strip()}


def as_items(pairs: Pairs) -> tuple[str, ...]:
    """The pairs as the command line's `NAME=VALUE` items."""
    if not isinstance(pairs, Mapping):
        return (pairs,) if isinstance(pairs, str) else tuple(pairs)
    listed = {name: value if isinstance(value, list | tuple) else [value] for name, value in pairs.items()}
    return tuple(f"{name}={value}" for name, values in listed.items() for value in values)
