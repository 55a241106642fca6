"""TF Serving's REST API, over pooled connections."""

import base64
import json
from typing import Any
from urllib.parse import quote

import urllib3

from tfdialog.client.answers import VersionStatus
from tfdialog.client.errors import InvalidRequest, NotFound, ServingError, Timeout, Unavailable
from tfdialog.client.transport import Columns, ModelSpec, well_formed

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
    def __init__(self, url: str, timeout: float) -> None:
        self._url, self._timeout = url.rstrip("/"), timeout
        self._pool = urllib3.PoolManager(maxsize=32, retries=False, timeout=urllib3.Timeout(total=timeout))
        self._single_output_names: dict[tuple[ModelSpec, str], str] = {}

    def predict(self, model: ModelSpec, signature: str, inputs: Columns) -> Columns:
        body = json.dumps(
            {"signature_name": signature, "inputs": inputs}, ensure_ascii=False, default=_encode
        )
        outputs = self._call(model, ":predict", well_formed(body).encode())["outputs"]
        if isinstance(outputs, dict):
            return outputs
        if (model, signature) not in self._single_output_names:  # REST leaves out a single output's name
            signatures = self._call(model, "/metadata")["metadata"]["signature_def"]["signature_def"]
            self._single_output_names[model, signature] = next(iter(signatures[signature]["outputs"]))
        return {self._single_output_names[model, signature]: outputs}

    def status(self, model: ModelSpec) -> list[VersionStatus]:
        return [
            VersionStatus(int(entry["version"]), entry["state"], entry["status"]["error_message"])
            for entry in self._call(model, "")["model_version_status"]
        ]

    def close(self) -> None:
        self._pool.clear()

    def _call(self, model: ModelSpec, suffix: str, body: bytes | None = None) -> Any:
        url = f"{self._url}/v1/models/{quote(model.name, safe='')}"
        if model.version is not None:
            url += f"/versions/{model.version}"
        if model.label is not None:
            url += f"/labels/{quote(model.label, safe='')}"
        try:
            response = self._pool.request(
                "POST" if body else "GET",
                url + suffix,
                body=body,
                headers={"Content-Type": "application/json"},
            )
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


def _encode(value: Any) -> Any:
    if isinstance(value, bytes):
        return {"b64": base64.b64encode(value).decode()}
    if hasattr(value, "tolist"):
        return value.tolist()
    raise InvalidRequest(f"cannot send a {type(value).__name__}")


def _decode(value: dict[str, Any]) -> Any:
    return base64.b64decode(value["b64"]) if value.keys() == {"b64"} else value
