"""Prometheus metrics, under TF Serving's names where it has them, so that one dashboard fits both."""

import time

import prometheus_client as prometheus
from prometheus_client.registry import Collector

_MICROSECONDS = [round(10 * 1.8**power) for power in range(27)]  # 10 µs to 43 s


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)

        def histogram(name: str, meaning: str, labels: list[str], buckets: list[int]) -> prometheus.Histogram:
            return prometheus.Histogram(name, meaning, labels, registry=registry, buckets=buckets)

        self._requests = prometheus.Gauge(  # a Counter would add "_total" to the name
            ":tensorflow:serving:request_count",
            "Requests so far.",
            ["model_name", "status"],
            registry=registry,
        )
        self._request_latency = histogram(
            ":tensorflow:serving:request_latency",
            "Microseconds to answer a request.",
            ["model_name", "API", "entrypoint"],
            _MICROSECONDS,
        )
        self._runtime_latency = histogram(
            ":tensorflow:serving:runtime_latency",
            "Microseconds to run a batch.",
            ["model_name", "API", "runtime"],
            _MICROSECONDS,
        )
        self._batch_rows = histogram(
            "tfdialog_batch_rows", "Rows in a batch.", ["model_name"], [2**power for power in range(11)]
        )
        self.queued_rows = prometheus.Gauge(
            "tfdialog_queued_rows", "Rows that wait or run.", registry=registry
        )

    def register(self, collector: Collector) -> None:
        self._registry.register(collector)

    def count_request(self, model: str, status: str, api: str, entrypoint: str, started: float) -> None:
        self._requests.labels(model, status).inc()
        if status == "OK":
            self._request_latency.labels(model, api, entrypoint).observe(_microseconds_since(started))

    def count_batch(self, model: str, rows: int, started: float) -> None:
        self._runtime_latency.labels(model, "Predict", "TF1").observe(_microseconds_since(started))
        self._batch_rows.labels(model).observe(rows)

    def page(self) -> bytes:
        return prometheus.generate_latest(self._registry)


def _microseconds_since(started: float) -> float:
    return (time.perf_counter() - started) * 1e6
