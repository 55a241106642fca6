"""`HRED`, `IntentClassifier` and `Tagger`. Importing this registers them for `keras.saving.load_model`."""

from tfdialog.chat.model import HRED
from tfdialog.intent.model import IntentClassifier
from tfdialog.tagger.model import Tagger

__all__ = ["HRED", "IntentClassifier", "Tagger"]
