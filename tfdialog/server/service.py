"""What the REST and gRPC front ends serve: the loaded versions, kept in step with the folders on disk."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from grpc import StatusCode
from tensorflow_serving.apis.get_model_status_pb2 import ModelVersionStatus
from tensorflow_serving.config.model_server_config_pb2 import ModelConfig

from tfdialog.errors import InputError
from tfdialog.memory import release_memory
from tfdialog.server.batcher import Batcher
from tfdialog.server.config import Batching, Limits, log, wanted_versions
from tfdialog.server.devices import gpu_name
from tfdialog.server.metrics import AnswerCounts, Metrics
from tfdialog.server.servable import LoadError, RequestError, Servable, Signature, Tensors, load_servable
from tfdialog.work import CALL_WORK

_POLL_SECONDS = 0.5  # A folder is loaded once two polls in a row find the same files in it.
_GPU_CALL_WORK = 8 * CALL_WORK  # Small calls would leave a GPU idle.

_Fingerprint = frozenset[tuple[str, int, int, int]]


class _Model:
    """One model's versions.

    Requests read `loaded`, `labels` and `statuses` without a lock, so the watcher thread replaces those
    mappings and never edits them.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.loaded: dict[int, Servable] = {}
        self.labels: dict[str, int] = {}
        self.statuses: dict[int, ModelVersionStatus] = {}
        self._last_polled: dict[int, _Fingerprint] = {}
        self._last_tried: dict[int, _Fingerprint] = {}  # The files at the last load, even one that failed.

    def update(self, config: ModelConfig, starting: bool = False) -> None:
        """Loads what the policy asks for, and only then unloads the rest."""
        folders, count = wanted_versions(config)
        keep: list[int] = []
        still_changing = False
        for version, folder in folders.items():
            if len(keep) == count:
                break
            fingerprint = _fingerprint(folder)
            if fingerprint != self._last_tried.get(version):
                if starting or fingerprint == self._last_polled.get(version):
                    self._last_tried[version] = fingerprint
                    self._load(version, folder)
                else:
                    still_changing = True
            self._last_polled[version] = fingerprint
            if version in self.loaded:
                keep.append(version)
        if keep and not still_changing:
            self.labels = dict(config.version_labels)
            for version in self.loaded.keys() - keep:
                self.loaded = {number: kept for number, kept in self.loaded.items() if number != version}
                del self._last_tried[version]
                self._set_status(version, "END")
                log.info("%s: unloaded version %d", self.name, version)

    def _load(self, version: int, folder: Path) -> None:
        replacing = version in self.loaded  # The folder's content has changed under the same number.
        if not replacing:
            self._set_status(version, "LOADING")
        try:
            servable = load_servable(self.name, version, folder)
        except LoadError as error:
            log.warning("%s: passed over version %d: %s", self.name, version, error.cause)
            if not replacing:
                self._set_status(version, "END", "UNKNOWN", error.cause)
        else:
            self.loaded = {**self.loaded, version: servable}
            self._set_status(version, "AVAILABLE")
            log.info("%s: serving version %d", self.name, version)

    def _set_status(self, version: int, state: str, code: str = "OK", message: str = "") -> None:
        error = {"error_code": code, "error_message": message}
        status = ModelVersionStatus(version=version, state=state, status=error)
        self.statuses = {**self.statuses, version: status}


def _fingerprint(folder: Path) -> _Fingerprint:
    """Changes whenever a file in the folder is added, written or replaced."""
    stats = ((path, path.stat()) for path in folder.rglob("*") if path.is_file())
    return frozenset((str(path), stat.st_ino, stat.st_size, stat.st_mtime_ns) for path, stat in stats)


class Repository:
    """The served models. A name is only ever a key here: no request makes a path."""

    def __init__(self, configure: Callable[[], list[ModelConfig]]) -> None:
        self._configure = configure
        self.models: dict[str, _Model] = {}
        self._warnings: set[str] = set()
        for config in configure():
            model = self.models[config.name] = _Model(config.name)
            try:
                model.update(config, starting=True)
            except OSError as error:
                raise InputError(f"{config.base_path}: {error.strerror}") from None
            if not model.loaded:
                causes = (f"\nversion {s.version}: {s.status.error_message}" for s in model.statuses.values())
                raise InputError(f"{config.base_path} has no version that loads{''.join(causes)}")

    def find(self, name: str, version: int | None = None, label: str | None = None) -> Servable:
        model = self._model(name)
        loaded = model.loaded
        if label is not None:
            version = model.labels.get(label)
            if version is None:
                raise RequestError(f"Unrecognized servable version label: {label}")
        servable = loaded.get(max(loaded, default=0) if version is None else version)
        if servable is None:
            wanted = f"Latest({name})" if version is None else f"Specific({name}, {version})"
            raise RequestError(f"Servable not found for request: {wanted}", StatusCode.NOT_FOUND)
        return servable

    def statuses(self, name: str, version: int | None = None) -> list[ModelVersionStatus]:
        statuses = self._model(name).statuses
        found = [statuses[number] for number in sorted(statuses, reverse=True) if version in (None, number)]
        if not found:
            what = "any versions" if version is None else f"version {version}"
            raise RequestError(f"Could not find {what} of model {name}", StatusCode.NOT_FOUND)
        return found

    def answer_counts(self) -> list[AnswerCounts]:
        servables = (servable for model in self.models.values() for servable in model.loaded.values())
        signatures = (signature for servable in servables for signature in servable.signatures.values())
        return [signature.answer_counts for signature in signatures if signature.answer_counts]

    def watch(self, stop: threading.Event) -> None:
        while not stop.wait(_POLL_SECONDS):
            self.poll()
            release_memory()

    def poll(self) -> None:
        """Reads the config and the folders once. Whatever cannot be read leaves things as they are."""
        warnings = set()
        try:
            configs = self._configure()
        except InputError as error:
            warnings.add(str(error))
        else:
            for config in configs:
                self.models = {**self.models, config.name: self._model(config.name)}
                try:
                    self.models[config.name].update(config)
                except OSError as error:
                    warnings.add(f"{config.name}: {error}")
            self.models = {config.name: self.models[config.name] for config in configs}
        for warning in warnings - self._warnings:
            log.warning("%s; serving on as before", warning)
        self._warnings = warnings

    def _model(self, name: str) -> _Model:
        """The model of that name, or one with no versions."""
        return self.models.get(name) or _Model(name)


class Service:
    """The path of a request, whichever its protocol: the limits, the batcher and the metrics."""

    def __init__(self, repository: Repository, limits: Limits, batching: Batching | None) -> None:
        self.repository, self.limits = repository, limits
        self.metrics = Metrics(repository.answer_counts)
        self.batcher = Batcher(
            batching, self.metrics, limits.max_work, _GPU_CALL_WORK if gpu_name() else CALL_WORK
        )

    async def predict(self, signature: Signature, inputs: Tensors, timeout: asyncio.Timeout) -> Tensors:
        """Each answered slice renews the `timeout`, so that a slow machine does not waste a large request."""

        def renew() -> None:
            if not timeout.expired():
                timeout.reschedule(asyncio.get_running_loop().time() + self.limits.timeout_seconds)

        signature.check_texts(inputs, self.limits.max_text_bytes)
        outputs = await self.batcher.run(signature, inputs, renew)
        if signature.answer_counts:
            signature.answer_counts.add(outputs)
        return outputs

    @contextlib.contextmanager
    def request(self, model: str, api: str, entrypoint: str) -> Iterator[None]:
        """Counts a request, and lets no error out but a `RequestError` or its cancellation."""
        started, code = time.perf_counter(), StatusCode.OK
        try:
            yield
        except RequestError as error:
            code = error.code
            raise
        except TimeoutError:
            code = StatusCode.DEADLINE_EXCEEDED
            raise RequestError("Timed out waiting for an answer", code) from None
        except asyncio.CancelledError:
            code = StatusCode.CANCELLED
            raise
        except Exception as error:
            code = StatusCode.INTERNAL
            log.exception("request to %s failed", model)
            raise RequestError(f"Internal error: {type(error).__name__}", code) from None
        finally:
            known = model if model in self.repository.models else ""  # Other names would add time series.
            self.metrics.count_request(known, code.name, api, entrypoint, started)
