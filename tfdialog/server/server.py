"""The embedded server, which opens the ports, loads the models, and at the end answers what is in flight."""

import asyncio
import contextlib
import os
import signal
import socket
import threading
from collections.abc import Coroutine, Iterable
from pathlib import Path
from typing import Any, Self

import uvloop

from tfdialog.errors import InputError
from tfdialog.server.config import METRICS_PATH, Batching, Labels, Limits, configure_models, read_models
from tfdialog.server.rest import BACKLOG, RestApi
from tfdialog.server.rpc import grpc_server
from tfdialog.server.service import Repository, Service


class Server:
    """Serves SavedModels over TF Serving's REST and gRPC protocol, from background threads.

    Entering the `with` block loads the models and opens the ports. Leaving it answers the
    requests in flight and closes them.

    Args:
        paths: Runs or TF Serving base folders. Each is served under its folder's name.
        host: The address to listen on.
        rest_api_port: The REST port. 0 picks a free one.
        port: The gRPC port. 0 picks a free one.
        labels: Names for versions, as `{"chat": {"stable": 2}}`.
        model_config_file: TF Serving's model config, in place of `paths` and `labels`. Edits take effect.
        batching: How requests are joined, or None to run each alone.
        limits: What one request may ask.
        metrics_path: Where Prometheus metrics are served, or None for nowhere.

    Example:
        >>> from tfdialog.client import Client
        >>> with Server(["runs/intent"], rest_api_port=0, port=0) as server:
        ...     Client(server.url).classify("intent", ["i lost my card"])[0].label
        'card'
    """

    url: str
    """Where REST and the playground are, such as `http://127.0.0.1:8501`."""
    grpc_address: str
    """Where gRPC is, such as `127.0.0.1:8500`."""

    def __init__(
        self,
        paths: Iterable[str | os.PathLike[str]] = (),
        *,
        host: str = "127.0.0.1",
        rest_api_port: int = 8501,
        port: int = 8500,
        labels: Labels | None = None,
        model_config_file: str | os.PathLike[str] | None = None,
        batching: Batching | None = Batching(),  # noqa: B008 - frozen
        limits: Limits = Limits(),  # noqa: B008 - frozen
        metrics_path: str | None = METRICS_PATH,
    ) -> None:
        paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        if model_config_file is None:
            models = configure_models(paths, labels or {})
            self._configure = lambda: models
        elif paths or labels:
            raise InputError("a model config file lists the models and labels itself: give no others")
        else:
            self._configure = lambda: read_models(Path(model_config_file))
        self._host, self._rest_port, self._grpc_port = host, rest_api_port, port
        self._batching, self._limits, self._metrics_path = batching, limits, metrics_path
        self._stopping = threading.Event()
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._stopping.clear()
        with contextlib.ExitStack() as cleanup:
            listener = cleanup.enter_context(self._listen())
            service = Service(Repository(self._configure), self._limits, self._batching)
            self._start_loop(cleanup)
            cleanup.callback(self._loop.call_soon_threadsafe, service.batcher.close)

            rpc = grpc_server(service, self._loop)
            try:
                grpc_port = rpc.add_insecure_port(_address(listener.getsockname()[0], self._grpc_port))
            except RuntimeError:
                raise InputError(f"cannot listen on {self._host} port {self._grpc_port} for gRPC") from None
            rpc.start()
            cleanup.callback(lambda: rpc.stop(self._limits.timeout_seconds).wait())

            api = RestApi(service, self._metrics_path)
            self._await(api.start(listener))
            cleanup.callback(lambda: self._await(api.stop()))
            cleanup.callback(rpc.stop, self._limits.timeout_seconds)  # No gRPC call starts while REST drains.

            watcher = threading.Thread(target=service.repository.watch, args=[self._stopping], daemon=True)
            watcher.start()
            cleanup.callback(watcher.join)

            host = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}.get(self._host, self._host)
            self.url = f"http://{_address(host, listener.getsockname()[1])}"
            self.grpc_address = _address(host, grpc_port)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._cleanup.close()

    def wait(self) -> None:
        """Blocks until Ctrl-C or SIGTERM, or, off the main thread, until the server is closed."""
        with contextlib.ExitStack() as restore, contextlib.suppress(KeyboardInterrupt):
            if threading.current_thread() is threading.main_thread():
                previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
                restore.callback(signal.signal, signal.SIGTERM, previous or signal.SIG_DFL)
            while not self._stopping.wait(0.2):  # A signal to another thread would not end an endless wait.
                pass

    def _listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self._host else socket.AF_INET
        try:
            return socket.create_server((self._host, self._rest_port), family=family, backlog=BACKLOG)
        except (OSError, OverflowError) as error:
            raise InputError(
                f"cannot listen on {self._host} port {self._rest_port} for REST: {error}"
            ) from None

    def _start_loop(self, cleanup: contextlib.ExitStack) -> None:
        self._loop = loop = uvloop.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, name="tfdialog-server", daemon=True)
        thread.start()
        cleanup.callback(loop.close)
        cleanup.callback(thread.join)
        cleanup.callback(loop.call_soon_threadsafe, loop.stop)

    def _await(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
