"""The REINFORCE stage of a Keras script."""

import os
from typing import Any

import tensorflow as tf

from tfdialog.errors import InputError
from tfdialog.nn.model import TextModel
from tfdialog.nn.tuning import require_agents


def tune_policy(
    model: TextModel,
    dataset: tf.data.Dataset,
    *,
    validation: tf.data.Dataset | None = None,
    log_dir: str | os.PathLike[str] | None = None,
    checkpoint_dir: str | os.PathLike[str] | None = None,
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
        >>> from tfdialog import HRED, Tokenizer, dialog_dataset, tune_policy
        >>> model = HRED(Tokenizer(["tea", "?"]), {"act": ["inform", "question"]}, units=8)
        >>> def asks(contexts, replies):
        ...     return [reply.endswith("?") for reply in replies]
        >>> found = tune_policy(model, dialog_dataset([["Tea?", "Tea."]]), rewards={asks: 1.0}, steps=1)
        >>> found["reward"] >= found["supervised_reward"]
        True
    """
    require_agents()
    places = {"validation": validation, "log_dir": log_dir, "checkpoint_dir": checkpoint_dir}
    tune: Any
    match getattr(model, "kind", None):
        case "chat":
            from tfdialog.chat.policy import tune_on_batches as tune
        case "intent":
            from tfdialog.intent.policy import tune_word_policy as tune
        case _:
            raise InputError(f"tune_policy takes an HRED or an IntentClassifier, not {type(model).__name__}.")
    return tune(model, dataset, **places, **settings)
