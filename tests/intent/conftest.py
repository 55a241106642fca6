import hashlib
from pathlib import Path

import pytest
import tensorflow as tf


@pytest.fixture(scope="module", autouse=True)
def each_export_is_loaded_once():
    """Every command loads its run's SavedModel anew, which takes seconds. Here equal ones are shared."""
    load, loaded = tf.saved_model.load, {}

    def shared(folder):
        files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
        key = tuple(hashlib.sha256(path.read_bytes()).digest() for path in files)
        if key not in loaded:
            loaded[key] = load(folder)
        return loaded[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tf.saved_model, "load", shared)
        yield
