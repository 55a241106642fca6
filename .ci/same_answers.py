"""Holds that exports answer alike in this TensorFlow and in another, such as the one in stock TF Serving.

    python .ci/same_answers.py OTHER_PYTHON EXPORT...

An EXPORT is a run, a base folder or one SavedModel. OTHER_PYTHON needs TensorFlow and tensorflow-text,
and not tfdialog: it runs this file with `--answer`, and the requests and answers travel as pickled lists.
"""

import pickle
import subprocess
import sys

import numpy as np
import tensorflow as tf
import tensorflow_text  # noqa: F401 - registers the ops that TF Serving links in

TOLERANCE = 1e-3


def answer() -> None:
    """Answers as TF Serving does: from the graph in a session, with no Python objects restored."""
    answers = {}
    for folder, requests in pickle.load(sys.stdin.buffer).items():
        with tf.compat.v1.Session(graph=tf.Graph()) as session:
            signatures = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def
            for name, inputs in requests.items():
                feeds = {signatures[name].inputs[key].name: values for key, values in inputs.items()}
                outputs = session.run({key: out.name for key, out in signatures[name].outputs.items()}, feeds)
                answers[folder, name] = {key: values.tolist() for key, values in outputs.items()}
    pickle.dump((tf.__version__, answers), sys.stdout.buffer)


def compare(other_python: str, *exports: str) -> bool:
    from tfdialog.runs.folder import find_saved_model
    from tfdialog.server.devices import agreement, sample_inputs
    from tfdialog.server.servable import load_servable

    requests, expected = {}, {}
    for folder in map(find_saved_model, exports):
        signatures = load_servable("", 0, folder).text_signatures()
        if not signatures:
            sys.exit(f"{folder} has no signature to compare")
        requests[str(folder)] = {}
        for name, signature in signatures.items():
            inputs = sample_inputs(signature)
            requests[str(folder)][name] = {key: values.tolist() for key, values in inputs.items()}
            expected[str(folder), name] = signature.run(inputs)

    command = [other_python, __file__, "--answer"]
    done = subprocess.run(command, input=pickle.dumps(requests), stdout=subprocess.PIPE, check=True)
    version, answers = pickle.loads(done.stdout)
    alike = []
    for (folder, name), ours in expected.items():
        theirs = {key: np.array(answers[folder, name][key], values.dtype) for key, values in ours.items()}
        found = agreement(ours, theirs)
        alike.append(found.same_rows == found.rows and found.largest_difference <= TOLERANCE)
        print(
            f"{folder} {name}: {found.same_rows} of {found.rows} answers are the same in TensorFlow "
            f"{tf.__version__} and {version}, with numbers up to {found.largest_difference:.1e} apart"
        )
    return all(alike)


if __name__ == "__main__":
    if sys.argv[1:] == ["--answer"]:
        answer()
    elif len(sys.argv) < 3:
        sys.exit(__doc__)
    elif not compare(*sys.argv[1:]):
        sys.exit("The answers differ.")
