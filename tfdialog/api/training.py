"""Training from Python: a whole run with `train`, or a Keras model's REINFORCE stage with `tune_policy`."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfdialog.api.run import Pairs, PathLike, Run, Source, as_items, out_of_scope_setting, run_of
from tfdialog.data.options import ReadOptions
from tfdialog.data.sources import as_json_lines
from tfdialog.errors import InputError
from tfdialog.kinds import part_of
from tfdialog.pipeline.training import run_pipeline
from tfdialog.runs.recipe import TrainStep
from tfdialog.settings.parsing import flatten

if TYPE_CHECKING:
    import tensorflow as tf

    from tfdialog.nn.model import TextModel


def train(
    kind: str,
    data: Source,
    out: PathLike,
    *,
    validation: Source | None = None,
    test: Source | None = None,
    vectors: PathLike | None = None,
    encoder: PathLike | None = None,
    unlabelled: Source | None = None,
    teacher: PathLike | Run | None = None,
    init_from: PathLike | Run | None = None,
    out_of_scope: str | None = None,
    reply_as: str | None = None,
    placeholders: bool | None = None,
    no_placeholders: bool = False,
    replies: PathLike | None = None,
    set: Mapping[str, Any] | None = None,
    column: Pairs = (),
    where: Pairs = (),
    no_header: bool = False,
    no_quoting: bool = False,
    encoding: str = "",
    separator: str = "",
    label_separator: str = "",
) -> Run:
    """Trains, evaluates and publishes a model, as `tfdialog train` does.

    Called again, it resumes where it was stopped and skips what has not changed. The run keeps its
    approved replies, its renamed and dropped labels, its `answers` settings, its `bless` thresholds and the
    traffic of `export`.

    Args:
        kind: `chat`, `intent` or `tagger`.
        data: A file, a folder, a zip, a data set's name, a pandas DataFrame, or a list of records. A record
            is a dict like a line of JSON Lines, or a dialog as a list of turns.
        out: The run's folder.
        validation: Validation data, in place of the corpus's own part or a share of it.
        test: The same for test data.
        vectors: A file of word vectors to start from.
        encoder: A pretrained sentence encoder: `minilm`, `multilingual`, a name on the Hugging Face hub, a
            folder, or `none`. The default for intent, and for chat with `reply_as`, is `auto`, which picks
            by the texts' language.
        unlabelled: For intent, texts without labels, from which a model with an encoder or a teacher learns.
        teacher: For intent, a run whose opinions of the `unlabelled` texts the model learns.
        init_from: A run whose published model is trained further.
        out_of_scope: For intent, the label of the rows that belong to no class. The run remembers it.
        reply_as: For chat, the speaker whose replies are learned.
        placeholders: For chat, write the facts in a reply as placeholders, such as `{amount}`. With
            `reply_as`, that is the default.
        no_placeholders: Learn and write the facts as they stand, as does `placeholders=False`.
        replies: For chat, a sheet of the replies that the model may give, or the word `mined` or `none`.
            With a list, no decoder is trained unless `set` or another argument asks for one.
        set: Changes to the settings, by dotted key, such as `{"fit.epochs": 3}`.
        column: The column of each role, such as `{"text": "message", "attribute": ["act", "mood"]}`.
        where: The values that a row must have, such as `{"language": "en"}`.
        no_header: The first row is data, and the columns are numbered from 1.
        no_quoting: Quotes are plain text, and a line is a row.
        encoding: A file's encoding, if the guess is wrong.
        separator: What separates a table's cells, if the guess is wrong.
        label_separator: What separates the labels in a cell that holds several. The run remembers it.

    Returns:
        The published version.

    Raises:
        InputError: The data or settings cannot be used. The run is left as it was.
        RunFailure: The loss was not finite, the model was not blessed, the disk is full or the run is in use.

    Example:
        >>> rows = [{"text": f"i lost card {n}", "label": "card"} for n in range(20)]
        >>> rows += [{"text": f"refund order {n}", "label": "refund"} for n in range(20)]
        >>> run = tfdialog.train("intent", rows, "runs/intent", encoder="none", set={"rl.steps": 0})
        >>> run.predict(["i lost my card"])[0]["label"]
        'card'
    """
    settings = dict(set or {}) | out_of_scope_setting(kind, out_of_scope)
    if reply_as is not None:
        if kind != "chat":
            raise InputError("--reply-as is for chat models.")
        settings["data.reply_as"] = reply_as
    if kind != "chat" and (placeholders or no_placeholders):
        flag = "--no-placeholders" if no_placeholders else "--placeholders"
        raise InputError(f"{flag} is for chat models.")
    if placeholders and no_placeholders:
        raise InputError("Give --placeholders or --no-placeholders, not both.")
    if kind == "chat" and (no_placeholders or placeholders is not None):
        settings["data.placeholders"] = bool(placeholders)
    sources = {"data": data, "validation": validation, "test": test, "unlabelled": unlabelled}
    paths: dict[str, Any] = {"data": ""}
    records = {}
    for name, source in sources.items():
        if isinstance(source, str | os.PathLike):
            paths[name] = os.fspath(source)
        elif source is not None or name == "data":
            records[name] = as_json_lines(source)
    has_default = kind != "chat" or flatten(settings).get("data.reply_as")
    step = TrainStep(
        kind,
        **paths,
        vectors=os.fspath(vectors or ""),
        encoder=os.fspath(encoder or (part_of(kind, "kind").default_encoder if has_default else "")),
        replies=os.fspath(replies or ""),
        teacher=_folder_of(teacher),
        init_from=_folder_of(init_from),
        reading=ReadOptions(
            as_items(column), as_items(where), no_header, no_quoting, encoding, separator, label_separator
        ),
        settings=settings,
    )
    try:
        outcome = run_pipeline(step, Path(out), records=records)
    except InputError as error:
        # The file in which the run kept the records has been removed, so the message names the argument.
        kept = re.escape(str(Path(out, "artifacts"))) + r"/records-\w+/(\w+)\.jsonl"
        error.args = (re.sub(kept, r"`\1`", str(error)),)
        raise
    return run_of(outcome) if outcome else Run(out)


def _folder_of(run: PathLike | Run | None) -> str:
    """The pipeline reads a run's published version, so a `Run` that stands for another is refused."""
    if not isinstance(run, Run):
        return os.fspath(run or "")
    if (published := Run(run.folder).version) != run.version:
        raise InputError(f"Only the published version of {run.folder} can be used, which is {published}.")
    return os.fspath(run.folder)


def tune_policy(
    model: "TextModel",
    dataset: "tf.data.Dataset",
    *,
    validation: "tf.data.Dataset | None" = None,
    log_dir: PathLike | None = None,
    checkpoint_dir: PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Tunes a fitted model's policy in place: an `HRED`'s attributes, or an `IntentClassifier`'s words.

    Args:
        model: The model, after `fit`.
        dataset: The batches that it was fitted on.
        validation: Batches on which the policy is chosen.
        log_dir: A folder for TensorBoard.
        checkpoint_dir: A folder from which an interrupted call, made again, goes on.
        **settings: A run's `rl` settings. For chat, `rewards` may also have functions as keys.

    Returns:
        What was measured, by name.

    Example:
        This model has learned to say "Tea." more often than "Tea?". It is then rewarded for asking.

        >>> import keras
        >>> from tfdialog import HRED, Tokenizer, dialog_dataset, tune_policy
        >>> keras.utils.set_random_seed(0)
        >>> tells = ["Hi.", {"text": "Tea.", "act": "inform"}]
        >>> asks = ["Hi.", {"text": "Tea?", "act": "question"}]
        >>> dataset = dialog_dataset([tells, tells, asks] * 400)
        >>> model = HRED(Tokenizer(["hi", "tea", ".", "?"]), {"act": ["inform", "question"]}, units=8)
        >>> model.compile(keras.optimizers.Adam(0.02))
        >>> _ = model.fit(dataset, epochs=2, verbose=0)
        >>> def is_question(contexts, replies):
        ...     return [reply.endswith("?") for reply in replies]
        >>> settings = {"rewards": {is_question: 1.0}, "steps": 10, "learning_rate": 0.02}
        >>> found = tune_policy(model, dataset, validation=dialog_dataset([asks]), **settings)
        >>> found["supervised_reward"], found["reward"]
        (0.0, 1.0)
    """
    from tfdialog.nn.tuning import require_agents

    require_agents()
    tune: Any
    match getattr(model, "kind", None):
        case "chat":
            from tfdialog.chat.policy import tune_on_batches as tune
        case "intent":
            from tfdialog.intent.policy import tune_word_policy as tune
        case _:
            raise InputError(f"tune_policy takes an HRED or an IntentClassifier, not {type(model).__name__}.")
    return tune(
        model, dataset, validation=validation, log_dir=log_dir, checkpoint_dir=checkpoint_dir, **settings
    )
