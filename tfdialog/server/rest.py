"""TF Serving's REST API on aiohttp, with the metrics and the playground beside it.

It takes bodies in gzip or deflate, where stock TF Serving takes only gzip.
"""

import asyncio
import logging
import re
import zlib
from urllib.parse import unquote

import orjson
from aiohttp import web
from aiohttp.http import HttpProcessingError
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusResponse

from tfdialog.server import json_tensors
from tfdialog.server.errors import RequestError
from tfdialog.server.playground import playground_file
from tfdialog.server.service import Service

_MODEL = r"/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>[^/:]+))?"
_ROUTES = {
    "POST": re.compile(_MODEL + ":(?P<api>predict|classify|regress)", re.IGNORECASE),
    "GET": re.compile(_MODEL + "(?:/(?P<api>metadata))?", re.IGNORECASE),
}


def _is_servers_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for malformed HTTP, although the client is told of it with a 400."""
    _, error, _ = record.exc_info or (None, None, None)
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


http_log = logging.getLogger("tfdialog.server.http")
http_log.addFilter(_is_servers_fault)


class RestApi:
    """The handler of a low-level aiohttp server: two patterns need no router."""

    def __init__(self, service: Service, metrics_path: str | None) -> None:
        self._service, self._metrics_path = service, metrics_path
        self._in_flight = 0
        self._draining = False

    async def __call__(self, request: web.BaseRequest) -> web.Response:
        self._in_flight += 1
        try:
            response = await self._route(request)
        except RequestError as error:
            response = _json(orjson.dumps({"error": error.message}), error.http_status)
        finally:
            self._in_flight -= 1
        if self._draining:
            response.force_close()
        return response

    async def drain(self) -> None:
        """Returns once every request is answered. aiohttp's own shutdown would cut uploads short."""
        self._draining = True
        while self._in_flight:
            await asyncio.sleep(0.01)

    async def _route(self, request: web.BaseRequest) -> web.Response:
        path = request.rel_url.raw_path
        route = _ROUTES.get(request.method)
        if route and (match := route.fullmatch(path)):
            name, api = unquote(match["name"]), match["api"] or ""
            version = int(match["version"]) if match["version"] else None
            label = unquote(match["label"]) if match["label"] else None
            with self._service.request(name, api.lower(), "REST"):
                if api == "predict":
                    async with asyncio.timeout(self._service.limits.timeout_seconds):
                        return _json(await self._predict(request, name, version, label))
                if request.method == "POST":
                    raise RequestError(f"This server has no :{api} API; use :predict")
                return _json(self._metadata(name, version, label) if api else self._status(name, version))
        if request.method in ("GET", "HEAD"):
            if path == self._metrics_path:
                return web.Response(
                    body=self._service.metrics.page(), content_type="text/plain", charset="utf-8"
                )
            if response := playground_file(path, self._service.models.names):
                return response
        if path.lower().startswith("/v1/"):
            raise RequestError(f"Malformed request: {request.method} {path}")
        return _json(orjson.dumps({"error": "Not found"}), 404)

    async def _predict(
        self, request: web.BaseRequest, name: str, version: int | None, label: str | None
    ) -> bytes:
        service, max_nesting = self._service, self._service.limits.max_nesting
        body = await self._read_body(request)
        parsed = json_tensors.parse_request(body, max_nesting)
        signature = service.models.find(name, version, label).signature(parsed.get("signature_name", ""))
        # This comes before any loop over the rows, of which a body within the size limit can have a million.
        service.batcher.check_rows(signature, json_tensors.count_rows(parsed, signature.dtypes))
        json_tensors.check_nesting(body, parsed, max_nesting)
        outputs = await service.predict(signature, json_tensors.read_inputs(parsed, signature.dtypes))
        return json_tensors.write_outputs(outputs, as_rows="instances" in parsed)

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

    def _status(self, name: str, version: int | None) -> bytes:
        statuses = self._service.models.statuses(name, version)
        return orjson.dumps(_fields(GetModelStatusResponse(model_version_status=statuses)))

    def _metadata(self, name: str, version: int | None, label: str | None) -> bytes:
        servable = self._service.models.find(name, version, label)
        signatures = {key: _fields(definition) for key, definition in sorted(servable.definitions.items())}
        return orjson.dumps(
            {
                "model_spec": {"name": name, "signature_name": "", "version": str(servable.version)},
                "metadata": {"signature_def": {"signature_def": signatures}},
            }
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


def _json(body: bytes, status: int = 200) -> web.Response:
    return web.Response(body=body, status=status, content_type="application/json")
