"""The moment at which TensorFlow is first needed.

Importing it takes seconds, so all input is checked before. The command line imports it with its start-up
lines hidden. A library must not redirect its user's stderr, so in Python the next `import` loads it as usual.
"""

import gc
import logging
import os
import sys
import tempfile

quiet = False
"""Whether the start-up lines are hidden. Only the command line sets it."""


def start_tensorflow() -> None:
    """Call this before importing any module that imports TensorFlow."""
    if quiet:
        import_tensorflow()


def leave_cores_for_two_batches() -> None:
    """Two batches run side by side, each on a thread of its own. Threads that share an op get the rest."""
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(max((os.cpu_count() or 1) - 2, 1)))


def import_tensorflow() -> None:
    """No environment variable hides all lines, so stderr is held back. It is shown if the import fails."""
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    sys.stderr.flush()
    stderr = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        gc.disable()  # The imports make half a million lasting objects, which no collection need ever visit.
        try:
            import tensorflow as tf
            import tensorflow_text  # noqa: F401  (registers the ops that exports use)

            tf.config.list_physical_devices()  # the search for GPUs logs too
        except Exception:
            held.seek(0)
            os.write(stderr, held.read())
            raise
        finally:
            gc.freeze()
            gc.enable()
            sys.stderr.flush()
            os.dup2(stderr, 2)
            os.close(stderr)
    for name in ("tensorflow", "absl"):  # a filter, since later imports set the level anew
        logging.getLogger(name).addFilter(lambda record: record.levelno >= logging.ERROR)
