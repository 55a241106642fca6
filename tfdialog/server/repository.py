"""Which versions are loaded, kept in step with the folders on disk."""

import dataclasses
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from grpc import StatusCode
from tensorflow_serving.apis.get_model_status_pb2 import ModelVersionStatus
from tensorflow_serving.config.model_server_config_pb2 import ModelConfig

from tfdialog.errors import InputError
from tfdialog.server.config import log
from tfdialog.server.drift import AnswerCounts
from tfdialog.server.errors import RequestError
from tfdialog.server.folders import wanted_versions
from tfdialog.server.servable import LoadError, Servable, load_servable

_POLL_SECONDS = 0.5  # A folder is loaded once two polls in a row find the same files in it.

_Fingerprint = frozenset[tuple[str, int, int, int]]


@dataclasses.dataclass
class _Model:
    """One model's versions.

    Requests read `loaded`, `labels` and `statuses` without a lock, so the watcher thread replaces those
    mappings and never edits them.
    """

    loaded: Mapping[int, Servable] = dataclasses.field(default_factory=dict)
    labels: Mapping[str, int] = dataclasses.field(default_factory=dict)
    statuses: Mapping[int, ModelVersionStatus] = dataclasses.field(default_factory=dict)
    last_polled: dict[int, _Fingerprint] = dataclasses.field(default_factory=dict)
    last_loaded: dict[int, _Fingerprint] = dataclasses.field(default_factory=dict)  # Or failed to load.

    def set_status(self, version: int, state: str, code: str = "OK", message: str = "") -> None:
        status = {"error_code": code, "error_message": message}
        self.statuses = {
            **self.statuses,
            version: ModelVersionStatus(version=version, state=state, status=status),
        }


class Repository:
    """The served models. A name is only ever a key here: no request makes a path."""

    def __init__(self, configure: Callable[[], list[ModelConfig]]) -> None:
        self._configure = configure
        self._models: Mapping[str, _Model] = {}
        self._warnings: set[str] = set()
        for config in configure():
            try:
                model = self._update(config, starting=True)
            except OSError as error:
                raise InputError(f"{config.base_path}: {error.strerror}") from None
            if not model.loaded:
                causes = "".join(
                    f"\nversion {v}: {s.status.error_message}" for v, s in model.statuses.items()
                )
                raise InputError(f"{config.base_path} has no version that loads{causes}")

    @property
    def names(self) -> list[str]:
        return list(self._models)

    def __contains__(self, name: str) -> bool:
        return name in self._models

    def find(self, name: str, version: int | None = None, label: str | None = None) -> Servable:
        model = self._models.get(name) or _Model()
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
        statuses = (self._models.get(name) or _Model()).statuses
        found = [statuses[number] for number in sorted(statuses, reverse=True) if version in (None, number)]
        if not found:
            what = "any versions" if version is None else f"version {version}"
            raise RequestError(f"Could not find {what} of model {name}", StatusCode.NOT_FOUND)
        return found

    def answer_counts(self) -> list[AnswerCounts]:
        servables = (servable for model in self._models.values() for servable in model.loaded.values())
        return [servable.answer_counts for servable in servables if servable.answer_counts]

    def watch(self, stop: threading.Event) -> None:
        while not stop.wait(_POLL_SECONDS):
            self.poll()

    def poll(self) -> None:
        """Reads the config and the folders once. Whatever cannot be read leaves things as they are."""
        warnings = set()
        try:
            configs = self._configure()
        except InputError as error:
            warnings.add(str(error))
        else:
            for config in configs:
                try:
                    self._update(config)
                except OSError as error:
                    warnings.add(f"{config.name}: {error}")
            self._models = {config.name: self._models[config.name] for config in configs}
        for warning in warnings - self._warnings:
            log.warning("%s; serving on as before", warning)
        self._warnings = warnings

    def _update(self, config: ModelConfig, starting: bool = False) -> _Model:
        """Loads what the policy asks for, and only then unloads the rest."""
        model = self._models.get(config.name) or _Model()
        self._models = {**self._models, config.name: model}
        folders, count = wanted_versions(config)
        keep: list[int] = []
        still_changing = False
        for version, folder in folders.items():
            if len(keep) == count:
                break
            fingerprint = _fingerprint(folder)
            if fingerprint != model.last_loaded.get(version):
                if starting or fingerprint == model.last_polled.get(version):
                    model.last_loaded[version] = fingerprint
                    self._load(model, config.name, version, folder)
                else:
                    still_changing = True
            model.last_polled[version] = fingerprint
            if version in model.loaded:
                keep.append(version)
        if keep and not still_changing:
            model.labels = dict(config.version_labels)
            for version in model.loaded.keys() - keep:
                model.loaded = {number: kept for number, kept in model.loaded.items() if number != version}
                del model.last_loaded[version]
                model.set_status(version, "END")
                log.info("%s: unloaded version %d", config.name, version)
        return model

    @staticmethod
    def _load(model: _Model, name: str, version: int, folder: Path) -> None:
        replacing = version in model.loaded  # The folder's content has changed under the same number.
        if not replacing:
            model.set_status(version, "LOADING")
        try:
            servable = load_servable(name, version, folder)
        except LoadError as error:
            log.warning("%s: passed over version %d: %s", name, version, error.cause)
            if not replacing:
                model.set_status(version, "END", "UNKNOWN", error.cause)
        else:
            model.loaded = {**model.loaded, version: servable}
            model.set_status(version, "AVAILABLE")
            log.info("%s: serving version %d", name, version)


def _fingerprint(folder: Path) -> _Fingerprint:
    """Changes whenever a file in the folder is added, written or replaced."""
    stats = ((path, path.stat()) for path in folder.rglob("*") if path.is_file())
    return frozenset((str(path), stat.st_ino, stat.st_size, stat.st_mtime_ns) for path, stat in stats)
