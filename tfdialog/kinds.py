"""The kinds of model, and the code that belongs to each."""

import pkgutil
from typing import Any, NamedTuple

from tfdialog.errors import InputError
from tfdialog.settings.base import Settings
from tfdialog.settings.chat import ChatSettings
from tfdialog.settings.intent import IntentSettings
from tfdialog.settings.tagger import TaggerSettings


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
        "tfdialog.pipeline.kinds.chat:ChatKind",
        "tfdialog.exporting.chat:signatures",
        main_metric="perplexity",
    ),
    "intent": KindEntry(
        IntentSettings, "tfdialog.pipeline.kinds.intent:IntentKind", "tfdialog.exporting.intent:signatures"
    ),
    "tagger": KindEntry(
        TaggerSettings, "tfdialog.pipeline.kinds.tagger:TaggerKind", "tfdialog.exporting.tagger:signatures"
    ),
}


def settings_class(kind: str) -> type[Settings]:
    if kind not in KINDS:
        raise InputError(f"There is no kind of model called {kind!r}. The kinds are {', '.join(KINDS)}.")
    return KINDS[kind].settings


def signatures_of(model: Any) -> dict[str, Any]:
    """A model's serving signatures, by name."""
    return pkgutil.resolve_name(KINDS[model.kind].signatures)(model)
