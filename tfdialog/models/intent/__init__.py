"""The intent model. Stored `.keras` files name this package as the home of its class."""

from tfdialog.models.intent.classifier import IntentClassifier

__all__ = ["IntentClassifier"]
