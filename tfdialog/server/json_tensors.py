"""Tensors to and from the JSON of TF Serving's predict API.

Unlike stock TF Serving, it refuses an integer outside an 8- or 16-bit type, and texts that are nested deeper
than the signature says, or bare where it declares a list. Other shapes are left to the graph.
"""

import base64
import gc
import json
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import orjson
import tensorflow as tf

from tfdialog.data.formats.json_text import nesting_depth
from tfdialog.server.errors import RequestError
from tfdialog.server.servable import Tensors

_DECODER = json.JSONDecoder()  # unlike orjson, it reads NaN, Infinity and text that is not UTF-8
_JSON_TYPES: dict[str, set[type]] = {"f": {int, float}, "i": {int}, "u": {int}, "b": {bool}}
"""The Python types that may fill a tensor of each NumPy kind."""
_TOO_DEEP = "JSON Parse error: nested deeper than the limit of {}"


def parse_request(body: bytes, max_nesting: int) -> dict[str, Any]:
    text = body.decode("utf-8-sig", errors="surrogateescape").lstrip()
    if not text:
        raise RequestError("JSON Parse error: The document is empty")
    try:
        request = _decode(text)
    except RecursionError:
        raise RequestError(_TOO_DEEP.format(max_nesting)) from None
    except ValueError as error:
        raise RequestError(f"JSON Parse error: {error}") from None
    if not isinstance(request, dict):
        raise RequestError(f"JSON Value: {_show(request)} Is not object")
    if not isinstance(request.get("signature_name", ""), str):
        raise RequestError("'signature_name' key must be a string value.")
    return request


def count_rows(request: Mapping[str, Any], names: Iterable[str]) -> int:
    """The length of the request's list of rows, or of its shortest column, without a look inside them."""
    given = request.get("instances", request.get("inputs"))
    columns = [given.get(name) for name in names] if isinstance(given, dict) else [given]
    return min(len(column) if isinstance(column, list) else 0 for column in columns)


def check_nesting(body: bytes, request: Any, max_nesting: int) -> None:
    if body.count(b"[") + body.count(b"{") > max_nesting and nesting_depth(request) > max_nesting:
        raise RequestError(_TOO_DEEP.format(max_nesting))


def read_inputs(request: Mapping[str, Any], dtypes: Mapping[str, tf.DType]) -> Tensors:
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


def write_outputs(outputs: Tensors, as_rows: bool) -> bytes:
    body = _dump(outputs, as_rows, finite=True)
    # orjson writes NaN and Infinity as null. Only then is it worth searching the outputs for them.
    return _dump(outputs, as_rows, finite=False) if b"null" in body else body


def _decode(text: str) -> Any:
    """The first JSON value in `text`. TF Serving, too, ignores what follows it."""
    if not gc.isenabled():
        return _DECODER.raw_decode(text)[0]
    gc.disable()  # A million new lists would set off full collections, which take ten times the parsing.
    try:
        return _DECODER.raw_decode(text)[0]
    finally:
        gc.enable()


def _dump(outputs: Tensors, as_rows: bool, finite: bool) -> bytes:
    columns = {name: _column(name, values, finite) for name, values in outputs.items()}
    if as_rows:
        size, *others = {values.shape[:1] for values in outputs.values()}
        if others or not size:
            raise RequestError(
                "The outputs have inconsistent batch size or none; send 'inputs', not 'instances'"
            )
        answer: Any = [{name: column[row] for name, column in columns.items()} for row in range(size[0])]
    else:
        answer = columns
    if len(columns) == 1:
        (answer,) = columns.values()
    return orjson.dumps({"predictions" if as_rows else "outputs": answer}, option=orjson.OPT_SERIALIZE_NUMPY)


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
                f"JSON object: {_show(row)} keys must be equal to: {','.join(names)}"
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
                raise RequestError(f"Expecting a list of size {shape[-1]} but got: {_show(item)}")
        leaves = [leaf for item in leaves for leaf in item]
    try:
        if dtype is tf.string:
            return np.array([_bytes(leaf) for leaf in leaves], dtype=object).reshape(shape)
        return _numbers(leaves, np.dtype(dtype.as_numpy_dtype)).reshape(shape)
    except (ValueError, OverflowError) as error:  # more dimensions than NumPy has, or a number beyond float64
        raise RequestError(f"JSON Value: {_show(nested)} is no {dtype.name} tensor: {error}") from None


def _numbers(leaves: list[Any], dtype: np.dtype) -> np.ndarray:
    allowed = _JSON_TYPES.get(dtype.kind, set())
    wrong = [leaf for leaf in leaves if type(leaf) not in allowed]
    if not wrong and leaves and dtype.kind in "iu":
        bounds = np.iinfo(dtype)
        wrong = [leaf for leaf in (min(leaves), max(leaves)) if not bounds.min <= leaf <= bounds.max]
    if wrong:
        raise RequestError(f"JSON Value: {_show(wrong[0])} is not of expected type: {dtype.name}")
    with np.errstate(over="ignore"):
        return np.array(leaves, dtype=dtype)


def _bytes(leaf: Any) -> bytes:
    """The bytes that the client sent. Repairing text is the model's business."""
    if isinstance(leaf, str):
        try:
            return leaf.encode(errors="surrogateescape")
        except UnicodeEncodeError:  # half an emoji, written as a \u escape
            return leaf.encode(errors="surrogatepass")
    if not isinstance(leaf, dict) or _is_named(leaf):
        raise RequestError(f"JSON Value: {_show(leaf)} is not of expected type: string")
    encoded = "".join(leaf["b64"].split())
    try:
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        raise RequestError("Unable to base64 decode") from None


def _column(name: str, values: np.ndarray, finite: bool) -> Any:
    """What orjson should be given. It writes a float32 array with the fewest digits that read back."""
    kind = values.dtype.kind
    if kind == "O":
        leaves = [
            {"b64": base64.b64encode(leaf).decode()}
            if name.endswith("_bytes")
            else leaf.decode(errors="replace")
            for leaf in values.ravel().tolist()
        ]
        return _nest(leaves, values.shape)
    if kind not in _JSON_TYPES:
        raise RequestError(f"Failed to write JSON value for tensor type: {values.dtype}")
    if not finite and kind == "f" and not np.isfinite(values).all():
        return _nest([orjson.Fragment(json.dumps(float(str(leaf)))) for leaf in values.flat], values.shape)
    return np.ascontiguousarray(values) if values.ndim else values[()]


def _nest(leaves: list[Any], shape: tuple[int, ...]) -> Any:
    return leaves if len(shape) == 1 else np.array(leaves, dtype=object).reshape(shape).tolist()


def _show(value: Any) -> str:
    return reprlib.repr(value)
