"""The kinds of model, and the code that belongs to each."""

import pkgutil
from typing import Any, NamedTuple

from tfdialog.chat.settings import ChatSettings
from tfdialog.errors import InputError
from tfdialog.intent.settings import IntentSettings
from tfdialog.settings.base import Settings
from tfdialog.tagger.settings import TaggerSettings


class KindEntry(NamedTuple):
    """One kind of model. Code that needs TensorFlow is named as `module:name`, and imported on first use.

    Attributes:
        settings: The class of its settings.
        pipeline: Its subclass of `pipeline.kinds.base.Kind`, which builds, tunes and evaluates it.
        signatures: The function that gives a model's serving signatures.
        main_metric: The metric of its report that a recipe's summary shows by default.
    """

    settings: type[Settings]
    pipeline: str
    signatures: str
    main_metric: str = "accuracy"


KINDS = {
    "chat": KindEntry(
        ChatSettings,
        "tfdialog.chat.steps:ChatKind",
        "tfdialog.chat.signatures:signatures",
        main_metric="perplexity",
    ),
    "intent": KindEntry(
        IntentSettings, "tfdialog.intent.steps:IntentKind", "tfdialog.intent.signatures:signatures"
    ),
    "tagger": KindEntry(
        TaggerSettings, "tfdialog.tagger.steps:TaggerKind", "tfdialog.tagger.signatures:signatures"
    ),
}


def settings_class(kind: str) -> type[Settings]:
    if kind not in KINDS:
        raise InputError(f"There is no kind of model called {kind!r}. The kinds are {', '.join(KINDS)}.")
    return KINDS[kind].settings


def signatures_of(model: Any) -> dict[str, Any]:
    """A model's serving signatures, by name."""
    return pkgutil.resolve_name(KINDS[model.kind].signatures)(model)
