"""Describes all that tfdialog promises to keep: public names and their arguments, flags, and settings.

Each entry says what it `offers` and what it `requires`. A later release may offer more and require less.
`store_runs.py` records it for each release.
"""

import importlib
import inspect
import json
import typing

import click
import msgspec

from tfdialog.cli.main import cli
from tfdialog.kinds import KINDS, part_of
from tfdialog.server import Batching
from tfdialog.settings.parsing import fields

MODULES = (
    "tfdialog",
    *(f"tfdialog.{name}" for name in ("client", "models", "opinions", "rewards", "server")),
)
MODELS = {"HRED": "chat", "IntentClassifier": "intent", "Tagger": "tagger"}
_MODEL_MEMBERS = {"attributes", "context_turns", "classify", "explain", "generate", "tag"}
SHOWN_MEMBERS = {
    **dict.fromkeys(MODELS, _MODEL_MEMBERS),
    "KeepMaskCell": set(),
    "Tokenizer": {"call", "detokenize", "from_texts", "ids", "size", "split", "vocabulary"},
    "Batching": set(Batching.__annotations__),
}
"""The other members of these classes are Keras's, or serve tfdialog's own training and serving."""
MACHINE_DEFAULTS = {"num_batch_threads"}


def public_objects():
    """Every public object by its dotted name, with the public members of classes."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            found[f"{module.__name__}.{name}"] = value = getattr(module, name)
            if inspect.isclass(value):
                found |= _members(f"{module.__name__}.{name}", value)
    return found


def surface():
    objects = public_objects()
    objects |= _members("tfdialog.load()", typing.get_type_hints(objects["tfdialog.load"])["return"])
    entries = {name: _python_entry(value) for name, value in objects.items()}
    entries |= _command_entries(cli, "tfdialog")
    for kind in KINDS:
        entries[f"settings of {kind}"] = _entry(_settings(kind))
    return entries


def write_surface(path):
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in surface().items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def _entry(offers, requires=()):
    return {"offers": list(offers), "requires": list(requires)}


def _members(prefix, cls):
    names = {name for base in cls.__mro__ if base.__module__.startswith("tfdialog") for name in vars(base)}
    names = {name for name in names if not name.startswith("_") or name in ("__enter__", "__exit__")}
    names &= SHOWN_MEMBERS.get(cls.__name__, names)
    return {f"{prefix}.{name}": getattr(cls, name) for name in sorted(names)}


def _python_entry(value):
    if inspect.isclass(value) and issubclass(value, Exception):
        return _entry(f"is a {base.__name__}" for base in value.__mro__[1:-3])
    if not (inspect.isclass(value) or inspect.isroutine(value)) or inspect.ismemberdescriptor(value):
        return _entry([])
    offers, requires = [], []
    parameters = inspect.signature(value.__init__ if inspect.isclass(value) else value).parameters.values()
    for position, parameter in enumerate(p for p in parameters if p.name != "self"):
        name = parameter.name
        if parameter.kind is parameter.VAR_KEYWORD and value.__name__ in MODELS:
            offers += [field.key for field in fields(part_of(MODELS[value.__name__], "settings")().model)]
        elif parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            offers.append("**" if parameter.kind is parameter.VAR_KEYWORD else "*")
        elif not name.startswith("_"):
            # A model's arguments are settings, whose defaults may improve.
            offers += [name] if value.__name__ in MODELS else [name, *_default(name, parameter.default)]
            if parameter.kind is not parameter.KEYWORD_ONLY:
                offers.append(f"{name} at {position}")
            if parameter.default is parameter.empty:
                requires.append(name)
    return _entry(offers, requires)


def _default(name, value):
    """Blank defaults are left out, since None, "" and () all mean that nothing was given."""
    is_plain = isinstance(value, str | int | float) and value != "" and name not in MACHINE_DEFAULTS
    return [f"{name} = {value!r}"] if is_plain else []


def _command_entries(command, name):
    offers, requires = [], []
    for position, parameter in enumerate(command.params):
        is_option = isinstance(parameter, click.Option)
        for flag in (
            [*parameter.opts, *parameter.secondary_opts] if is_option else [f"argument {position + 1}"]
        ):
            form = "switch" if is_option and parameter.is_flag else "value"
            offers += [f"{flag} {form}", *_default(flag, parameter.default)]
            offers += [f"{flag} {choice}" for choice in getattr(parameter.type, "choices", ())]
            offers += [f"{flag} repeats"] * (parameter.multiple or parameter.nargs < 0)
            requires += [flag] * parameter.required
    entries = {name: _entry(offers, requires)}
    for inner in command.list_commands(None) if isinstance(command, click.Group) else ():
        entries |= _command_entries(command.get_command(None, inner), f"{name} {inner}")
    return entries


def _settings(kind):
    """Defaults are left out: they may improve, and each run stores the values that it used."""
    yield from (f"preset={name}" for name in part_of(kind, "settings").presets)
    for field in fields(part_of(kind, "settings")()):
        for option in getattr(field.type, "types", [field.type]):
            if isinstance(option, msgspec.inspect.LiteralType):
                yield from (f"{field.key}={value}" for value in option.values)
            else:
                yield f"{field.key}: {type(option).__name__.removesuffix('Type')}"
