"""Prometheus metrics, under TF Serving's names where it has them, so that one dashboard fits both.

The counts of a classifier's answers show when its traffic drifts from its training data.
"""

import collections
import contextlib
import functools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from tfdialog.errors import InputError
from tfdialog.runs.folder import RunFolder

_MICROSECONDS = [round(10 * 1.8**power) for power in range(27)]  # 10 µs to 43 s
_ROW_BUCKETS = [2**power for power in range(11)]
_VACUITY_BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, np.inf)


class AnswerCounts:
    """What one loaded version has answered. Only the labels that it declares are kept, so no text is."""

    def __init__(self, model: str, version: int, labels: Iterable[str], saved_model: Path) -> None:
        self.series = [model, str(version)]
        self.validation_abstention_rate = _validation_abstention_rate(saved_model)
        self.by_label: collections.Counter[str] = collections.Counter()
        self.abstentions = 0
        self.vacuity_buckets = np.zeros(len(_VACUITY_BUCKETS), np.int64)
        self.vacuity_sum = 0.0
        self._labels = {label.encode(): label for label in labels}

    def add(self, outputs: Mapping[str, np.ndarray]) -> None:
        """Counts the rows of one request, except those with an `error`."""
        answered = valid = outputs["error"] == b""
        if {"abstain", "vacuity"} <= outputs.keys():  # A tagger has neither.
            answered = valid & ~outputs["abstain"]
            self.abstentions += int(valid.sum() - answered.sum())
            vacuity = np.nan_to_num(outputs["vacuity"][valid], nan=1.0)
            np.add.at(self.vacuity_buckets, np.searchsorted(_VACUITY_BUCKETS, vacuity), 1)
            self.vacuity_sum += float(vacuity.sum())
        self.by_label.update(self._labels.get(label, "") for label in outputs["label"][answered])
        if (
            "labels" in outputs and outputs["labels"].ndim == 2
        ):  # `label` is the first, and blank if none applies
            further = outputs["labels"][answered, 1:].ravel()
            self.by_label.update(self._labels.get(label, "") for label in further[further != b""])


class Metrics(Collector):
    """One server's metrics. `answer_counts` lists the loaded versions, so the series of others end."""

    def __init__(self, answer_counts: Callable[[], Iterable[AnswerCounts]]) -> None:
        self._answer_counts = answer_counts
        self.registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self.registry)
        gauge = functools.partial(prometheus.Gauge, registry=self.registry)
        histogram = functools.partial(prometheus.Histogram, registry=self.registry, buckets=_MICROSECONDS)
        stock, keys = ":tensorflow:serving:", ["model_name", "API"]
        # A Counter would add "_total" to the name.
        self._requests = gauge(f"{stock}request_count", "Requests so far.", ["model_name", "status"])
        self._request_latency = histogram(
            f"{stock}request_latency", "Microseconds to answer a request.", [*keys, "entrypoint"]
        )
        self._runtime_latency = histogram(
            f"{stock}runtime_latency", "Microseconds to run a batch.", [*keys, "runtime"]
        )
        self._batch_rows = histogram(
            "tfdialog_batch_rows", "Rows in a batch.", ["model_name"], buckets=_ROW_BUCKETS
        )
        self.queued_rows = gauge("tfdialog_queued_rows", "Rows that wait or run.")
        self.registry.register(self)

    def count_request(self, model: str, status: str, api: str, entrypoint: str, started: float) -> None:
        self._requests.labels(model, status).inc()
        if status == "OK":
            microseconds = (time.perf_counter() - started) * 1e6
            self._request_latency.labels(model, api, entrypoint).observe(microseconds)

    def count_batch(self, model: str, rows: int, started: float) -> None:
        self._runtime_latency.labels(model, "Predict", "TF1").observe((time.perf_counter() - started) * 1e6)
        self._batch_rows.labels(model).observe(rows)

    def collect(self) -> Iterator[Metric]:
        """The series of the answer counts. The registry calls this for each page."""
        keys = ["model_name", "version"]
        answers = CounterMetricFamily("tfdialog_answers", "Rows given a label.", labels=[*keys, "label"])
        abstentions = CounterMetricFamily("tfdialog_abstentions", "Rows abstained on.", labels=keys)
        vacuity = HistogramMetricFamily("tfdialog_vacuity", "The vacuity of each row.", labels=keys)
        validation = GaugeMetricFamily(
            "tfdialog_validation_abstention_rate", "The share of validation texts abstained on.", labels=keys
        )
        bounds = [*map(str, _VACUITY_BUCKETS[:-1]), "+Inf"]
        for counts in self._answer_counts():
            for label, count in counts.by_label.items():
                answers.add_metric([*counts.series, label], count)
            abstentions.add_metric(counts.series, counts.abstentions)
            buckets = list(zip(bounds, counts.vacuity_buckets.cumsum().tolist(), strict=True))
            vacuity.add_metric(counts.series, buckets, counts.vacuity_sum)
            if counts.validation_abstention_rate is not None:
                validation.add_metric(counts.series, counts.validation_abstention_rate)
        yield from (answers, abstentions, vacuity, validation)


def _validation_abstention_rate(saved_model: Path) -> float | None:
    """Reads the version's report. An export that is served apart from its run has none."""
    folder = saved_model.resolve()
    with contextlib.suppress(InputError, OSError, KeyError):
        for version in RunFolder.open(folder.parent.parent).versions:
            if version.saved_model.resolve() == folder:
                return 1 - version.report["validation"]["coverage"]
    return None
