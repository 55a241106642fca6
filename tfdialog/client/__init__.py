"""A typed client for `tfdialog serve` and stock TF Serving. Over REST it loads no TensorFlow."""

from tfdialog.client.answers import Explanation, Intent, Reply, Suggestions, Tag, VersionStatus, Word
from tfdialog.client.client import Client, Conversation
from tfdialog.client.errors import InvalidRequest, NotFound, ServingError, Timeout, Unavailable

__all__ = [
    "Client",
    "Conversation",
    "Explanation",
    "Intent",
    "InvalidRequest",
    "NotFound",
    "Reply",
    "ServingError",
    "Suggestions",
    "Tag",
    "Timeout",
    "Unavailable",
    "VersionStatus",
    "Word",
]
