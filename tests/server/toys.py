"""Tiny SavedModels whose answers can be worked out by eye, and a bare HTTP call."""

import http.client
import json
import shutil
import time
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import tensorflow as tf
from prometheus_client.parser import text_string_to_metric_families
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from tfdialog.nn.export import describe, signature

METRICS = "/monitoring/prometheus/metrics"
TEXT = tf.TensorSpec([None], tf.string)
AWKWARD_NAME = '<b>"é" & 100%?#'
TAGS = ["short", "<img src=x>"]


class Echo(tf.Module):
    """Returns its input, and the `number` it was saved with, which stands for its version."""

    def __init__(self, number):
        self.number = tf.Variable(number, dtype=tf.int64)

    @tf.function(input_signature=[TEXT])
    def serving_default(self, text):
        return {
            "echo": text,
            "length": tf.strings.length(text),
            "number": tf.fill(tf.shape(text), self.number),
        }

    @tf.function(input_signature=[TEXT, tf.TensorSpec([None, None], tf.float32)])
    def pair(self, text, values):
        return {"text_bytes": text, "doubled": values * 2}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)])
    def is_even(self, value):
        return {"even": value % 2 == 0}

    @tf.function(input_signature=[TEXT])
    def parse(self, text):
        """Fails as a whole if one row is no number."""
        return {"value": tf.strings.to_number(text)}

    @tf.function(input_signature=[TEXT])
    def distinct(self, text):
        """Looks as if it could be batched, but has not one output row for each input row."""
        return {"distinct": tf.unique(text).y}

    @tf.function(input_signature=[tf.TensorSpec([], tf.float32)])
    def negate(self, value):
        return {"negated": -value}

    @tf.function(input_signature=[tf.TensorSpec([None, 1], tf.float32)])
    def halve(self, value):
        """Declares rows of shape [1], but its graph takes any shape."""
        return {"half": value / 2}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float64)])
    def slow(self, seconds):
        """Takes as long as its slowest row says, and tells how many rows shared the call."""
        until = tf.timestamp() + tf.reduce_max(seconds)
        while tf.timestamp() < until:
            pass
        return {"rows": tf.fill(tf.shape(seconds), tf.size(seconds))}


def save_echo(folder, number):
    model = Echo(number)
    names = ("serving_default", "pair", "is_even", "parse", "distinct", "negate", "halve", "slow")
    tf.saved_model.save(model, str(folder), {name: getattr(model, name) for name in names})
    return folder


def save_intent(folder):
    """An intent model's answers, by a rule: a text is its own label, and its vacuity is its length / 16."""

    @signature("text")
    def serving_default(text):
        vacuity = tf.cast(tf.strings.length(text), tf.float32) / 16
        error = tf.where(text == "", "No text.", "")
        return {"label": text, "vacuity": vacuity, "abstain": vacuity > 0.5, "error": error}

    description = describe({"kind": "intent", "labels": ["a", "bill"]})
    signatures = {"serving_default": serving_default, "explain": serving_default, "describe": description}
    tf.saved_model.save(tf.Module(), str(folder), signatures)
    return folder


def save_slow_reader(folder):
    """It says that it has an encoder, takes a tenth of a second a call, and gives each text's length."""

    @tf.function(input_signature=[TEXT])
    def serving_default(text):
        until = tf.timestamp() + 0.1
        while tf.timestamp() < until:
            pass
        return {"length": tf.strings.length(text)}

    description = describe({"kind": "intent", "encoder": {"name": "é"}, "limits": {"max_tokens": 4096}})
    tf.saved_model.save(
        tf.Module(), str(folder), {"serving_default": serving_default, "describe": description}
    )


def save_tagger(folder):
    """A tagger's signatures, by a rule: a context of ten bytes or more gets the second tag."""

    @signature("context")
    def serving_default(context):
        is_long = tf.strings.length(context) >= 10
        probabilities = tf.where(is_long[:, None], [[0.25, 0.75]], [[0.9, 0.1]])
        return {
            "label": tf.where(is_long, TAGS[1], TAGS[0]),
            "confidence": tf.reduce_max(probabilities, 1),
            "probabilities": probabilities,
            "error": tf.where(context == "", "No turn.", ""),
            "truncated": tf.zeros_like(is_long),
        }

    signatures = {
        "serving_default": serving_default,
        "describe": describe({"kind": "tagger", "labels": TAGS}),
    }
    tf.saved_model.save(tf.Module(), str(folder), signatures)


def write_warmup(folder, signature, texts):
    log = PredictionLog()
    log.predict_log.request.model_spec.signature_name = signature
    log.predict_log.request.inputs["text"].CopyFrom(tf.make_tensor_proto(texts))
    (folder / "assets.extra").mkdir(exist_ok=True)
    path = folder / "assets.extra/tf_serving_warmup_requests"
    with tf.io.TFRecordWriter(str(path)) as writer:
        writer.write(log.SerializeToString())
    return path


def publish(export, base, version):
    """Copies, then renames, as a careful publisher does."""
    shutil.copytree(export, base / "incoming")
    return (base / "incoming").rename(base / str(version))


class Answer(NamedTuple):
    status: int
    body: Any


def call(url, path, body=None, method=None, headers=None):
    """Sends `path` and, if it is bytes or an iterator of them, `body` exactly as given."""
    data = json.dumps(body).encode() if isinstance(body, dict | list) else body
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    try:
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        response = connection.getresponse()
        text = response.read().decode(errors="replace")
        is_json = "json" in response.getheader("Content-Type", "")
        return Answer(response.status, json.loads(text) if is_json else text)
    finally:
        connection.close()


def predict(url, model="echo", signature=None, **body):
    return call(
        url, f"/v1/models/{model}:predict", {"signature_name": signature, **body} if signature else body
    )


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def samples(server, name, *keys):
    """The values of a metric's series, by the values of these keys."""
    families = text_string_to_metric_families(call(server.url, METRICS).body)
    found = (sample for family in families for sample in family.samples if sample.name == name)
    return {"/".join(sample.labels[key] for key in keys): sample.value for sample in found}


def metric(url, series):
    """The value of the first series on the metrics page that starts with `series`, or 0."""
    lines = call(url, METRICS).body.splitlines()
    return next((float(line.split()[-1]) for line in lines if line.startswith(series)), 0)
