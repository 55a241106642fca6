"""TF Serving's REST API on aiohttp, with the metrics and the playground beside it.

Unlike stock TF Serving, it takes bodies in deflate as well as gzip. It refuses an integer outside an 8- or
16-bit type, and texts that are nested deeper than the signature says, or bare where it declares a list.
"""

import asyncio
import base64
import gc
import html
import json
import logging
import re
import reprlib
import socket
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import orjson
import tensorflow as tf
from aiohttp import web
from aiohttp.http import HttpProcessingError
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from grpc import StatusCode
from prometheus_client import generate_latest

from tfdialog.data.tables.table import nesting_depth
from tfdialog.server.servable import RequestError, Tensors
from tfdialog.server.service import Service

BACKLOG = 1024

_MODEL = r"/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>[^/:]+))?"
_ROUTES = {
    "POST": re.compile(_MODEL + ":(?P<api>predict|classify|regress)", re.IGNORECASE),
    "GET": re.compile(_MODEL + "(?:/(?P<api>metadata))?", re.IGNORECASE),
}
_HTTP_STATUS = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.FAILED_PRECONDITION: 400,
    StatusCode.OUT_OF_RANGE: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.ALREADY_EXISTS: 409,
    StatusCode.ABORTED: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.CANCELLED: 499,
    StatusCode.UNIMPLEMENTED: 501,
    StatusCode.UNAVAILABLE: 503,
    StatusCode.DEADLINE_EXCEEDED: 504,
}

_PLAYGROUND = Path(__file__).with_name("playground")
_PLAYGROUND_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_PLAYGROUND_FILES = {
    "/" if file.name == "index.html" else f"/{file.name}": file
    for file in _PLAYGROUND.iterdir()
    if file.suffix in _PLAYGROUND_TYPES
}
_PLAYGROUND_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}

_DECODER = json.JSONDecoder()  # Unlike orjson, it reads NaN, Infinity and text that is not UTF-8.
_JSON_TYPES: dict[str, set[type]] = {"f": {int, float}, "i": {int}, "u": {int}, "b": {bool}}
"""The Python types that may fill a tensor of each NumPy kind."""
_TOO_DEEP = "JSON Parse error: nested deeper than the limit of {}"


def _is_servers_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for malformed HTTP, although the client is told of it with a 400."""
    _, error, _ = record.exc_info or (None, None, None)
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


_http_log = logging.getLogger("tfdialog.server.http")
_http_log.addFilter(_is_servers_fault)


class RestApi:
    """A low-level aiohttp server, since two patterns need no router. Its methods belong to one event loop."""

    def __init__(self, service: Service, metrics_path: str | None) -> None:
        self._service, self._metrics_path = service, metrics_path
        self._in_flight = 0
        self._draining = False

    async def start(self, listener: socket.socket) -> None:
        server = web.Server(
            self._handle,
            access_log=None,
            logger=_http_log,
            handler_cancellation=True,
            keepalive_timeout=self._service.limits.idle_seconds,
            auto_decompress=False,  # `_decompress` does it, within the size limit.
        )
        self._runner = web.ServerRunner(server, shutdown_timeout=5)
        await self._runner.setup()
        self._site = web.SockSite(self._runner, listener, backlog=BACKLOG)
        await self._site.start()

    async def stop(self) -> None:
        """Answers the requests in flight first, since aiohttp's own shutdown would cut uploads short."""
        await self._site.stop()
        self._draining = True
        while self._in_flight:
            await asyncio.sleep(0.01)
        await self._runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        self._in_flight += 1
        try:
            response = await self._route(request)
        except RequestError as error:
            response = _json({"error": error.message}, _HTTP_STATUS.get(error.code, 500))
        finally:
            self._in_flight -= 1
        if self._draining:
            response.force_close()
        return response

    async def _route(self, request: web.BaseRequest) -> web.Response:
        path = request.rel_url.raw_path
        route = _ROUTES.get(request.method)
        if route and (match := route.fullmatch(path)):
            name, api = unquote(match["name"]), match["api"] or ""
            version = int(match["version"]) if match["version"] else None
            label = unquote(match["label"]) if match["label"] else None
            with self._service.request(name, api.lower(), "REST"):
                if api == "predict":
                    async with asyncio.timeout(self._service.limits.timeout_seconds) as timeout:
                        return await self._predict(request, name, version, label, timeout)
                if request.method == "POST":
                    raise RequestError(f"This server has no :{api} API; use :predict")
                return _json(self._metadata(name, version, label) if api else self._status(name, version))
        if request.method in ("GET", "HEAD"):
            if path == self._metrics_path:
                page = generate_latest(self._service.metrics.registry)
                return web.Response(body=page, content_type="text/plain", charset="utf-8")
            if path in _PLAYGROUND_FILES:
                return self._playground(_PLAYGROUND_FILES[path])
        if path.lower().startswith("/v1/"):
            raise RequestError(f"Malformed request: {request.method} {path}")
        return _json({"error": "Not found"}, 404)

    async def _predict(
        self,
        request: web.BaseRequest,
        name: str,
        version: int | None,
        label: str | None,
        timeout: asyncio.Timeout,
    ) -> web.Response:
        service, max_nesting = self._service, self._service.limits.max_nesting
        body = await self._read_body(request)
        parsed = _parse_request(body, max_nesting)
        signature = service.repository.find(name, version, label).signature(parsed.get("signature_name", ""))
        # This comes before any loop over the rows, of which a body within the size limit can have a million.
        service.batcher.check_rows(signature, _count_rows(parsed, signature.dtypes))
        _check_nesting(body, parsed, max_nesting)
        outputs = await service.predict(signature, _read_inputs(parsed, signature.dtypes), timeout)
        answer = _write_outputs(outputs, as_rows="instances" in parsed)
        return web.Response(body=answer, content_type="application/json")

    async def _read_body(self, request: web.BaseRequest) -> bytes:
        limit = self._service.limits.max_body_bytes
        _check_size(request.content_length or 0, limit)
        if request.headers.get("Expect", "").lower() == "100-continue":  # curl waits a second for this.
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = bytearray()
        try:
            async for chunk in request.content.iter_any():
                body += chunk
                _check_size(len(body), limit)
            return _decompress(bytes(body), request.headers.get("Content-Encoding", "").lower(), limit)
        except (web.RequestPayloadError, ConnectionError, zlib.error) as error:
            raise RequestError(f"The request body cannot be read: {error}") from None

    def _status(self, name: str, version: int | None) -> dict[str, Any]:
        return {"model_version_status": list(map(_fields, self._service.repository.statuses(name, version)))}

    def _metadata(self, name: str, version: int | None, label: str | None) -> dict[str, Any]:
        servable = self._service.repository.find(name, version, label)
        signatures = {key: _fields(signature.definition) for key, signature in servable.signatures.items()}
        return {
            "model_spec": {"name": name, "signature_name": "", "version": str(servable.version)},
            "metadata": {"signature_def": {"signature_def": signatures}},
        }

    def _playground(self, file: Path) -> web.Response:
        """A file of the playground. The page is told the models' names, and asks the API for the rest."""
        names = html.escape(json.dumps(list(self._service.repository.models)))
        text = file.read_text(encoding="utf-8").replace("{{models}}", names)
        return web.Response(
            text=text, content_type=_PLAYGROUND_TYPES[file.suffix], headers=_PLAYGROUND_HEADERS
        )


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise RequestError(f"The request body is larger than the limit of {limit} bytes")


def _decompress(data: bytes, encoding: str, limit: int) -> bytes:
    if encoding in ("br", "zstd"):
        raise RequestError(f"The request body cannot be read: send it plain or as gzip, not as {encoding}")
    if "gzip" not in encoding and encoding != "deflate":
        return data
    # Some clients send `deflate` without its zlib header, whose first byte has 8 in its low bits.
    is_raw = encoding == "deflate" and not (data and data[0] & 15 == 8)
    stream = zlib.decompressobj(-zlib.MAX_WBITS if is_raw else zlib.MAX_WBITS | 32)  # 32: gzip or zlib
    body = stream.decompress(data, limit + 1)
    _check_size(len(body), limit)
    if not stream.eof:
        raise zlib.error(f"the {encoding} stream ends early")
    return body


def _fields(message: Message) -> dict[str, object]:
    return MessageToDict(message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)


def _json(value: dict[str, Any], status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(value), status=status, content_type="application/json")


def _parse_request(body: bytes, max_nesting: int) -> dict[str, Any]:
    text = body.decode("utf-8-sig", errors="surrogateescape").lstrip()
    if not text:
        raise RequestError("JSON Parse error: The document is empty")
    was_collecting = gc.isenabled()
    gc.disable()  # A million new lists would set off full collections, which take ten times the parsing.
    try:
        request, _ = _DECODER.raw_decode(text)  # TF Serving, too, ignores what follows the first value.
    except RecursionError:
        raise RequestError(_TOO_DEEP.format(max_nesting)) from None
    except ValueError as error:
        raise RequestError(f"JSON Parse error: {error}") from None
    finally:
        if was_collecting:
            gc.enable()
    if not isinstance(request, dict):
        raise RequestError(f"JSON Value: {reprlib.repr(request)} Is not object")
    if not isinstance(request.get("signature_name", ""), str):
        raise RequestError("'signature_name' key must be a string value.")
    return request


def _count_rows(request: Mapping[str, Any], names: Iterable[str]) -> int:
    """The length of the request's list of rows, or of its shortest column, without a look inside them."""
    given = request.get("instances", request.get("inputs"))
    columns = [given.get(name) for name in names] if isinstance(given, dict) else [given]
    return min(len(column) if isinstance(column, list) else 0 for column in columns)


def _check_nesting(body: bytes, request: Any, max_nesting: int) -> None:
    if body.count(b"[") + body.count(b"{") > max_nesting and nesting_depth(request) > max_nesting:
        raise RequestError(_TOO_DEEP.format(max_nesting))


def _read_inputs(request: Mapping[str, Any], dtypes: Mapping[str, tf.DType]) -> Tensors:
    if "instances" in request and "inputs" in request:
        raise RequestError(
            "Not formatted correctly expecting only one of 'inputs' or 'instances' keys to exist"
        )
    if "instances" in request:
        columns = _columns_of_rows(request["instances"], list(dtypes))
    elif "inputs" in request:
        columns = _named_columns(request["inputs"], list(dtypes))
    else:
        raise RequestError("Missing 'inputs' or 'instances' key")
    return {name: _tensor(columns[name], dtype) for name, dtype in dtypes.items()}


def _write_outputs(outputs: Tensors, as_rows: bool, finite: bool = True) -> bytes:
    columns = {name: _column(name, values, finite) for name, values in outputs.items()}
    answer: Any = columns
    if as_rows:
        size, *others = {values.shape[:1] for values in outputs.values()}
        if others or not size:
            raise RequestError(
                "The outputs have inconsistent batch size or none; send 'inputs', not 'instances'"
            )
        answer = [{name: column[row] for name, column in columns.items()} for row in range(size[0])]
    if len(columns) == 1:
        (answer,) = columns.values()
    body = orjson.dumps({"predictions" if as_rows else "outputs": answer}, option=orjson.OPT_SERIALIZE_NUMPY)
    # orjson writes NaN and Infinity as null. Only then is it worth searching the outputs for them.
    return _write_outputs(outputs, as_rows, finite=False) if finite and b"null" in body else body


def _is_named(value: Any) -> bool:
    """Whether a value maps input names to tensors, which `{"b64": "..."}` does not."""
    return isinstance(value, dict) and not (len(value) == 1 and isinstance(value.get("b64"), str))


def _columns_of_rows(rows: Any, names: list[str]) -> dict[str, Any]:
    if not isinstance(rows, list):
        raise RequestError("Expecting 'instances' to be an list/array")
    if not rows:
        raise RequestError("No values in 'instances' array")
    if not _is_named(rows[0]):
        if len(names) > 1:
            raise RequestError(
                f"instances is a plain list, but expecting objects with the keys: {','.join(names)}"
            )
        return {names[0]: rows}
    wanted = set(names)
    for index, row in enumerate(rows):
        if not _is_named(row) or row.keys() != wanted:
            raise RequestError(
                f"Failed to process element: {index} of 'instances' list. "
                f"JSON object: {reprlib.repr(row)} keys must be equal to: {','.join(names)}"
            )
    return {name: [row[name] for row in rows] for name in names}


def _named_columns(columns: Any, names: list[str]) -> dict[str, Any]:
    if not _is_named(columns):
        if len(names) > 1:
            raise RequestError(
                f"inputs is a plain value/list, but expecting an object with: {','.join(names)}"
            )
        return {names[0]: columns}
    for name in names:
        if name not in columns:
            raise RequestError(f"Missing named input: {name} in 'inputs' object.")
    return columns


def _tensor(nested: Any, dtype: tf.DType) -> np.ndarray:
    shape, leaves = [], [nested]
    while leaves and isinstance(leaves[0], list):
        shape.append(len(leaves[0]))
        for item in leaves:
            if not isinstance(item, list) or len(item) != shape[-1]:
                raise RequestError(f"Expecting a list of size {shape[-1]} but got: {reprlib.repr(item)}")
        leaves = [leaf for item in leaves for leaf in item]
    try:
        if dtype is tf.string:
            return np.array([_bytes(leaf) for leaf in leaves], dtype=object).reshape(shape)
        return _numbers(leaves, np.dtype(dtype.as_numpy_dtype)).reshape(shape)
    except (ValueError, OverflowError) as error:  # more dimensions than NumPy has, or a number beyond float64
        raise RequestError(f"JSON Value: {reprlib.repr(nested)} is no {dtype.name} tensor: {error}") from None


def _numbers(leaves: list[Any], dtype: np.dtype) -> np.ndarray:
    allowed = _JSON_TYPES.get(dtype.kind, set())
    wrong = [leaf for leaf in leaves if type(leaf) not in allowed]
    if not wrong and leaves and dtype.kind in "iu":
        bounds = np.iinfo(dtype)
        wrong = [leaf for leaf in (min(leaves), max(leaves)) if not bounds.min <= leaf <= bounds.max]
    if wrong:
        raise RequestError(f"JSON Value: {reprlib.repr(wrong[0])} is not of expected type: {dtype.name}")
    with np.errstate(over="ignore"):
        return np.array(leaves, dtype=dtype)


def _bytes(leaf: Any) -> bytes:
    """The bytes that the client sent, even if they are not UTF-8, which the model repairs."""
    if isinstance(leaf, str):
        try:
            return leaf.encode(errors="surrogateescape")
        except UnicodeEncodeError:  # half an emoji, written as a \u escape
            return leaf.encode(errors="surrogatepass")
    if not isinstance(leaf, dict) or _is_named(leaf):
        raise RequestError(f"JSON Value: {reprlib.repr(leaf)} is not of expected type: string")
    encoded = "".join(leaf["b64"].split())
    try:
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        raise RequestError("Unable to base64 decode") from None


def _column(name: str, values: np.ndarray, finite: bool) -> Any:
    """An output in a form that orjson writes. An array's floats get the fewest digits that read back."""
    kind = values.dtype.kind
    if kind == "O":
        leaves = values.ravel().tolist()
        if name.endswith("_bytes"):
            return _nest([{"b64": base64.b64encode(leaf).decode()} for leaf in leaves], values.shape)
        return _nest([leaf.decode(errors="replace") for leaf in leaves], values.shape)
    if kind not in _JSON_TYPES:
        raise RequestError(f"Failed to write JSON value for tensor type: {values.dtype}")
    if not finite and kind == "f" and not np.isfinite(values).all():
        return _nest([orjson.Fragment(json.dumps(float(str(leaf)))) for leaf in values.flat], values.shape)
    return np.ascontiguousarray(values) if values.ndim else values[()]


def _nest(leaves: list[Any], shape: tuple[int, ...]) -> Any:
    return leaves if len(shape) == 1 else np.array(leaves, dtype=object).reshape(shape).tolist()
