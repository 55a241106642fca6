"""How a model passes from one step to the next."""

from pathlib import Path

import keras

import tfdialog.models  # noqa: F401  (registers the classes)


def load_model(path: Path, seed: int) -> keras.Model:
    """Loads a `.keras` file, uncompiled, after seeding: a step gives the same whatever ran before it."""
    keras.utils.set_random_seed(seed)
    return keras.saving.load_model(path, compile=False)
