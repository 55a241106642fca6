"""`HRED`, `IntentClassifier` and `Tagger`. Importing this registers them for `keras.saving.load_model`."""

from tfdialog.models.hred import HRED
from tfdialog.models.intent import IntentClassifier
from tfdialog.models.tagger import Tagger

__all__ = ["HRED", "IntentClassifier", "Tagger"]
