"""Sample replies in TensorBoard."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tfdialog.chat.decoding.generator import ReplyGenerator
from tfdialog.nn.summaries import summaries_to

_SHOWN = 8


def log_replies(
    contexts: Sequence[str], attributes: Sequence[str], replies: Sequence[str], step: int
) -> None:
    """Writes the first few to the default summary writer, indented so that Markdown leaves them as text."""
    lines = []
    for context, picked, reply in list(zip(contexts, attributes, replies, strict=True))[:_SHOWN]:
        lines += [*(f"> {turn}" for turn in context.splitlines()), f"{reply}  [{picked}]", ""]
    tf.summary.text("replies", "\n".join(f"    {line}" for line in lines), step)


class SampleReplies(keras.callbacks.Callback):
    """Logs an HRED's replies to some contexts after each epoch."""

    def __init__(self, contexts: Sequence[str], log_dir: Path) -> None:
        super().__init__()
        self._contexts, self._log_dir = contexts[:_SHOWN], log_dir

    def on_train_begin(self, logs: Any = None) -> None:
        self._generator = ReplyGenerator(self.model, tuned=None)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        replies, attributes, _ = self._generator.replies(self._contexts)
        with summaries_to(self._log_dir):
            log_replies(self._contexts, attributes, replies, epoch)
