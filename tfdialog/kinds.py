"""The table of the kinds of model. A kind's code is imported only when it is used."""

import pkgutil
from typing import Any, Literal

from tfdialog.errors import InputError

Part = Literal["settings", "kind", "steps", "signatures"]
"""A kind's subclasses of `Settings`, `Kind` and `Steps`, and the function that gives a model's signatures.

The first two load no TensorFlow.
"""

KINDS: dict[str, dict[Part, str]] = {
    "chat": {
        "settings": "tfdialog.chat.settings:ChatSettings",
        "kind": "tfdialog.chat.kind:ChatKind",
        "steps": "tfdialog.chat.steps:ChatSteps",
        "signatures": "tfdialog.chat.signatures:signatures",
    },
    "intent": {
        "settings": "tfdialog.intent.settings:IntentSettings",
        "kind": "tfdialog.intent.kind:IntentKind",
        "steps": "tfdialog.intent.steps:IntentSteps",
        "signatures": "tfdialog.intent.signatures:signatures",
    },
    "tagger": {
        "settings": "tfdialog.tagger.settings:TaggerSettings",
        "kind": "tfdialog.tagger.kind:TaggerKind",
        "steps": "tfdialog.tagger.steps:TaggerSteps",
        "signatures": "tfdialog.tagger.model:signatures",
    },
}


def part_of(kind: str, part: Part) -> Any:
    """Imports one part of the kind that is called `kind`."""
    if kind not in KINDS:
        raise InputError(f"There is no kind of model called {kind!r}. The kinds are {', '.join(KINDS)}.")
    return pkgutil.resolve_name(KINDS[kind][part])
