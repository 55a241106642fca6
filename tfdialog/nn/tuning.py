"""Policy tuning with TF-Agents, which nothing else imports."""

import importlib.util
import os
from pathlib import Path

from tfdialog.errors import InputError

Folder = str | os.PathLike[str] | None


def checkpoint_file(folder: Folder) -> Path | None:
    """Where tuning keeps its state, if it was given a folder for that."""
    return Path(folder, "tuning.npz") if folder else None


def require_agents() -> None:
    """Refuses early where TF-Agents' pins kept pip from installing it."""
    if importlib.util.find_spec("tf_agents") is None:
        raise InputError("Tuning a policy needs TF-Agents. Run: pip install --no-deps tf-agents==0.19.0")
