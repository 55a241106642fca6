"""Calls to TF Serving's REST API, and the errors that they raise. The gRPC calls raise the same."""

import base64
import json
from typing import Any
from urllib.parse import quote

import urllib3


class ServingError(Exception):
    """A call failed. The message is the server's, or says why there was none."""


class InvalidRequest(ServingError):
    """The server or the model refused the request, and would again."""


class NotFound(ServingError):
    """The server has no such model or version."""


class Unavailable(ServingError):
    """The server cannot be reached or is overloaded. A later try may work."""


class Timeout(ServingError, TimeoutError):
    """No answer came in time."""


_ERRORS: dict[int, type[ServingError]] = {
    400: InvalidRequest,
    404: NotFound,
    413: InvalidRequest,  # from a proxy, as is 502
    429: Unavailable,
    502: Unavailable,
    503: Unavailable,
    504: Timeout,
}


class RestTransport:
    """Pooled HTTP connections to one server."""

    def __init__(self, url: str, timeout: float, version: int | None, label: str | None) -> None:
        self._url, self._timeout = url.rstrip("/"), timeout
        self._version = "" if version is None else f"/versions/{version}"
        self._version_or_label = self._version if label is None else f"/labels/{quote(label, safe='')}"
        self._pool = urllib3.PoolManager(maxsize=32, retries=False, timeout=urllib3.Timeout(total=timeout))
        self._single_output_names: dict[tuple[str, str], str] = {}

    def predict(self, model: str, signature: str, inputs: dict[str, list[Any]]) -> dict[str, list[Any]]:
        request = {"signature_name": signature, "inputs": inputs}
        body = well_formed(json.dumps(request, ensure_ascii=False, default=_encode)).encode()
        outputs = self._call(model, f"{self._version_or_label}:predict", body)["outputs"]
        if isinstance(outputs, dict):
            return outputs
        if (model, signature) not in self._single_output_names:  # REST leaves out a single output's name.
            metadata = self._call(model, f"{self._version_or_label}/metadata")["metadata"]
            (name,) = metadata["signature_def"]["signature_def"][signature]["outputs"]
            self._single_output_names[model, signature] = name
        return {self._single_output_names[model, signature]: outputs}

    def status(self, model: str) -> dict[str, Any]:
        return self._call(model, self._version)

    def close(self) -> None:
        self._pool.clear()

    def _call(self, model: str, suffix: str, body: bytes | None = None) -> Any:
        method, url = "POST" if body else "GET", f"{self._url}/v1/models/{quote(model, safe='')}{suffix}"
        try:
            response = self._pool.request(method, url, body, headers={"Content-Type": "application/json"})
        except urllib3.exceptions.NewConnectionError as error:  # in urllib3, a subclass of TimeoutError
            raise Unavailable(f"cannot reach {self._url}: {error.__cause__ or error}") from None
        except urllib3.exceptions.TimeoutError:
            raise Timeout(f"no answer from {self._url} within {self._timeout:g} s") from None
        except urllib3.exceptions.HTTPError as error:
            raise Unavailable(f"no HTTP answer from {self._url}: {error}") from None
        try:
            answer = json.loads(response.data.decode(errors="replace"), object_hook=_decode)
        except ValueError:
            answer = None
        if response.status == 200 and isinstance(answer, dict):
            return answer
        message = answer.get("error") if isinstance(answer, dict) else None
        raise _ERRORS.get(response.status, ServingError)(
            message or f"{self._url} answered HTTP {response.status}, and not as TF Serving would"
        )


def well_formed(text: str) -> str:
    """Replaces lone surrogates, for one of which TF Serving would refuse the whole request."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _encode(value: Any) -> Any:
    if isinstance(value, bytes):
        return {"b64": base64.b64encode(value).decode()}
    if hasattr(value, "tolist"):
        return value.tolist()
    raise InvalidRequest(f"cannot send a {type(value).__name__}")


def _decode(value: dict[str, Any]) -> Any:
    return base64.b64decode(value["b64"]) if value.keys() == {"b64"} else value
