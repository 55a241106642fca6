"""Small conversation models that people can steer and understand.

The public names are those in `__all__`, here and in the modules `client`, `models`, `opinions`, `rewards` and
`server`. They keep working in every later release. TensorFlow is loaded by the first name that needs it.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfdialog import client, opinions, rewards
    from tfdialog.api.run import Run, load
    from tfdialog.api.training import train, tune_policy
    from tfdialog.errors import InputError, RunFailure
    from tfdialog.intent.keep_mask import KeepMaskCell
    from tfdialog.models import HRED, IntentClassifier, Tagger
    from tfdialog.nn.export import export
    from tfdialog.text.datasets import dialog_dataset, text_dataset
    from tfdialog.text.tokenizer import Tokenizer

__all__ = [
    "HRED",
    "InputError",
    "IntentClassifier",
    "KeepMaskCell",
    "Run",
    "RunFailure",
    "Tagger",
    "Tokenizer",
    "client",
    "dialog_dataset",
    "export",
    "load",
    "opinions",
    "rewards",
    "text_dataset",
    "train",
    "tune_policy",
]

_MODULES = {
    "HRED": "models",
    "InputError": "errors",
    "IntentClassifier": "models",
    "KeepMaskCell": "intent.keep_mask",
    "Run": "api.run",
    "RunFailure": "errors",
    "Tagger": "models",
    "Tokenizer": "text.tokenizer",
    "dialog_dataset": "text.datasets",
    "export": "nn.export",
    "load": "api.run",
    "text_dataset": "text.datasets",
    "train": "api.training",
    "tune_policy": "api.training",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
