"""An embedded server that speaks TF Serving's REST and gRPC protocol for any SavedModel."""

from typing import TYPE_CHECKING, Any

from tfdialog.server.config import Batching, Limits

if TYPE_CHECKING:
    from tfdialog.server.server import Server

__all__ = ["Batching", "Limits", "Server"]


def __getattr__(name: str) -> Any:
    if name == "Server":  # It loads TensorFlow, which writing a deployment does not need.
        from tfdialog.server.server import Server

        return Server
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
