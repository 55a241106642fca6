"""From `KEY=VALUE` flags and TOML tables to checked settings, and back."""

import difflib
import math
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import inspect

from tfdialog.errors import InputError
from tfdialog.settings.base import Section, Settings

S = TypeVar("S", bound=Section)

_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Field(NamedTuple):
    """One setting, by its dotted key."""

    key: str
    type: inspect.Type
    default: Any
    description: str


def fields(section: msgspec.Struct, prefix: str = "") -> Iterator[Field]:
    """Every setting below `section`, with the value that it has there as its default."""
    info = inspect.type_info(type(section))
    assert isinstance(info, inspect.StructType)
    for field in info.fields:
        value, kind, description = getattr(section, field.name), field.type, ""
        if isinstance(value, msgspec.Struct):
            yield from fields(value, f"{prefix}{field.name}.")
            continue
        if isinstance(kind, inspect.Metadata):
            description = (kind.extra_json_schema or {}).get("description", "")
            kind = kind.type
        yield Field(prefix + field.name, kind, value, description)


def assignments(pairs: Iterable[str], flag: str = "--set") -> dict[str, str]:
    """Splits `KEY=VALUE` arguments. The last value of a key counts."""
    found = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{flag} takes NAME=VALUE, not {pair!r}.")
        found[key.strip()] = value.strip()
    return found


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as one table with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def resolve(base: S, changes: Mapping[str, Any]) -> S:
    """`base` with `changes` applied. Keys are dotted or nested; values are typed, or text as typed in a flag.

    A table such as `bless.at_least` gains an entry by `bless.at_least.NAME`, and is replaced as a whole by a
    value such as `{accuracy=0.9}`.

    Raises:
        InputError: A key is unknown or a value does not fit.
    """
    changes = flatten(changes)
    if isinstance(base, Settings) and (preset := changes.pop("preset", None)) is not None:
        if str(preset) not in base.presets:
            raise InputError(f"There is no preset {preset!r}. Presets: {', '.join(base.presets) or 'none'}.")
        changes = flatten(base.presets[preset]) | changes
    known = {field.key: field for field in fields(base)}
    values = {key: field.default for key, field in known.items()}
    for key, value in changes.items():
        table = next((name for name in known if key.startswith(f"{name}.")), "")
        if key in known:
            values[key] = _typed(key, value, known[key].type, known[key].description)
        elif table and isinstance(kind := known[table].type, inspect.DictType):
            entry = key.removeprefix(f"{table}.")
            values[table] = {**values[table], entry: _typed(key, value, kind.value_type, "")}
        elif value != {}:
            raise InputError(_unknown(key, known))
    try:
        return msgspec.convert(_nest(values), type(base), strict=False)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$.")
        key = re.sub(r"\[.*|`", "", place)
        if key in known:
            raise _misfit(
                key, changes.get(key, values[key]), known[key].type, known[key].description
            ) from None
        raise InputError(f"The {key} settings do not fit together: {cause}.".replace("  ", " ")) from None


def from_arguments(base: S, arguments: Mapping[str, Any]) -> S:
    """The settings among a constructor's arguments, checked. Give it the constructor's `locals()`."""
    return resolve(base, {name: arguments[name] for name in base.__struct_fields__})


def has_setting(base: Settings, key: str) -> bool:
    """Whether `key` names a setting, or an entry of one that is a table."""
    return key == "preset" or any(f"{key}.".startswith(f"{field.key}.") for field in fields(base))


def as_table(settings: Section) -> dict[str, Any]:
    """Every setting, as nested tables that TOML can hold and `restore` reads back."""
    return _nest(
        {field.key: "none" if field.default is None else field.default for field in fields(settings)}
    )


def restore(base: S, table: Mapping[str, Any]) -> S:
    """The settings that `as_table` wrote. Unlike in `resolve`, a stored table replaces the default one."""
    tables = [field.key for field in fields(base) if isinstance(field.type, inspect.DictType)]
    return resolve(base, {key: {} for key in tables} | flatten(table))


def describe_type(kind: inspect.Type) -> str:
    """What a setting accepts, in words."""
    match kind:
        case inspect.IntType() | inspect.FloatType():
            signs = {"≥": kind.ge, ">": kind.gt, "≤": kind.le, "<": kind.lt}
            limits = " and ".join(f"{sign} {limit}" for sign, limit in signs.items() if limit is not None)
            return f"{'a whole number' if isinstance(kind, inspect.IntType) else 'a number'} {limits}".strip()
        case inspect.BoolType():
            return "true or false"
        case inspect.LiteralType():
            return " or ".join(map(str, kind.values))
        case inspect.NoneType():
            return "none"
        case inspect.UnionType():
            return ", or ".join(map(describe_type, kind.types))
        case inspect.CollectionType():
            return f"a list, each {describe_type(kind.item_type)}"
        case inspect.TupleType():
            return f"a list of {len(kind.item_types)} texts"
        case inspect.DictType():
            return f"a table, each value {describe_type(kind.value_type)}"
        case inspect.Metadata():
            return describe_type(kind.type)
    return "text"


def _typed(key: str, value: Any, kind: inspect.Type, description: str) -> Any:
    try:
        typed = _from_text(value, kind) if isinstance(value, str) else value
    except ValueError:
        raise _misfit(key, value, kind, description) from None
    if isinstance(typed, float) and not math.isfinite(typed):
        raise _misfit(key, value, kind, description)
    return typed


def _from_text(text: str, kind: inspect.Type) -> Any:
    """Reads `text` as the setting's own type, so that `007` stays text where text is wanted."""
    options = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
    for option in options:
        if isinstance(option, inspect.NoneType) and text.lower() == "none":
            return None
        if isinstance(option, inspect.LiteralType) and text in option.values:
            return text
    for option in options:
        match option:
            case inspect.BoolType():
                return _TRUTHS.get(text.lower(), text)
            case inspect.IntType() | inspect.FloatType():
                return int(text) if re.fullmatch(r"[-+]?[\d_]+", text) else float(text)
            case inspect.DictType():
                return tomllib.loads(f"value = {text or '{}'}")["value"]
            case inspect.CollectionType() if re.match(r"""\[[\s\[]*["']""", text):
                return tomllib.loads(f"value = {text}")["value"]
            case inspect.CollectionType():
                items = [] if text.lower() == "none" else text.removeprefix("[").removesuffix("]").split(",")
                return [_from_text(item.strip(), option.item_type) for item in items if item.strip()]
    return text


def _nest(values: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in values.items():
        *sections, name = key.split(".")
        table = nested
        for section in sections:
            table = table.setdefault(section, {})
        table[name] = value
    return nested


def _misfit(key: str, value: Any, kind: inspect.Type, description: str) -> InputError:
    return InputError(f"{key} must be {describe_type(kind)}, not {value!r}. {description}".strip())


def _unknown(key: str, known: Mapping[str, Field]) -> str:
    section, _, name = key.rpartition(".")
    close = [other for other in known if other.rpartition(".")[2] == name]
    if close := close or difflib.get_close_matches(key, known, n=2, cutoff=0.75):
        return f"There is no setting {key!r}. Did you mean {' or '.join(close)}?"
    near = [other for other in known if other.startswith(f"{section or key}.")]
    return f"There is no setting {key!r}. The settings are: {', '.join(near or known)}."
