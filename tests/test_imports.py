import subprocess
import sys

import pytest

import tfdialog


def run(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-2000:]


def test_the_package_the_data_the_client_and_every_commands_help_load_no_tensorflow():
    run(
        "import sys, tfdialog, tfdialog.data.corpus, tfdialog.client\n"
        "from tfdialog.cli.main import COMMANDS, cli\n"
        "for name in COMMANDS: cli.main([name, '--help'], standalone_mode=False)\n"
        "assert 'tensorflow' not in sys.modules"
    )


@pytest.mark.parametrize("first", ["import keras, tensorflow as tf; tf.keras.layers", "pass"])
def test_either_import_order_leaves_tf_keras_alone(first):
    run(
        f"{first}\n"
        "import os, tfdialog.opinions, tfdialog.nn.reinforce, keras, tensorflow as tf\n"
        "assert tf.keras.Model is keras.Model and keras.__version__ >= '3'\n"
        "assert 'TF_USE_LEGACY_KERAS' not in os.environ"
    )


def test_every_public_name_is_there_and_documented():
    assert all(getattr(tfdialog, name).__doc__ for name in tfdialog.__all__)
