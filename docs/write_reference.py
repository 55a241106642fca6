"""Writes the reference pages from the code: `python -m docs.write_reference`."""

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from tests.compatibility.surface import MACHINE_DEFAULTS, MODULES, public_objects
from tfdialog.cli.main import COMMANDS, cli
from tfdialog.data.options import ReadOptions
from tfdialog.data.sources import catalog
from tfdialog.nn.model import TextModel

READING = ReadOptions.__struct_fields__


def commands_page() -> str:
    index = _table(["Command", "Job"], ([f"[`{name}`](#{name})", job] for name, job in COMMANDS.items()))
    root = click.Context(cli, info_name="tfdialog")
    parts = [_help(cli), index]
    for name in COMMANDS:
        parts += _command(root, name, "##")
    reading = [flag for flag in cli.get_command(root, "train").params if flag.name in READING]
    parts += ["## Reading flags", _flags(reading, root)]
    return _page("Commands", "the commands' help", parts)


def _command(parent: click.Context, name: str, level: str) -> Iterator[str]:
    command = parent.command.get_command(parent, name)
    context = click.Context(command, parent, name, **command.context_settings)
    yield f"{level} {context.command_path.removeprefix('tfdialog ')}"
    if isinstance(command, click.Group):
        yield _help(command)
        for inner in command.commands:
            yield from _command(context, inner, f"{level}#")
        return
    yield _fenced(" ".join([context.command_path, *command.collect_usage_pieces(context)]))
    yield _help(command)
    flags = [flag for flag in command.params if isinstance(flag, click.Option)]
    reads = {flag.name for flag in flags} >= set(READING)
    if own := [flag for flag in flags if not (reads and flag.name in READING)]:
        yield _flags(own, context)
    if reads:
        yield "It also takes the [reading flags](#reading-flags)."


def _help(command: click.Command) -> str:
    """A paragraph that starts with a backspace keeps its layout, as in click."""
    paragraphs = inspect.cleandoc(command.help).split("\n\n")
    return "\n\n".join(_fenced(text[2:]) if text.startswith("\b\n") else text for text in paragraphs)


def _flags(flags: Iterable[click.Option], context: click.Context) -> str:
    records = (flag.get_help_record(context) for flag in flags)
    return _table(["Flag", "Meaning"], ([f"`{usage}`", meaning] for usage, meaning in records))


def api_page() -> str:
    modules = ", ".join(f"[`{name}`](#{name.replace('.', '')})" for name in MODULES)
    parts = [f"[Python](python.md) is the introduction. The public modules are {modules}."]
    objects, shown = public_objects(), set()
    for module in map(importlib.import_module, MODULES):
        parts += [f"## {module.__name__}", _docstring(module)]
        for name in (f"{module.__name__}.{name}" for name in module.__all__):
            value = objects[name]
            if value in shown or not (inspect.isclass(value) or inspect.isfunction(value)):
                continue
            shown.add(value)
            parts += _entry(name, value, "###")
            for member in (other for other in objects if other.rpartition(".")[0] == name):
                if _is_documented_member(objects[member]):
                    parts += _entry(member.removeprefix(f"{module.__name__}."), objects[member], "####")
    parts += ["## Keras calls", "These hold for `HRED`, `IntentClassifier` and `Tagger`."]
    for name in ("compile", "fit", "predict"):
        parts += _entry(f"model.{name}", getattr(TextModel, name), "###")
    return _page("API reference", "the docstrings", parts)


def _is_documented_member(value: Any) -> bool:
    is_code = inspect.isfunction(value) or inspect.ismethod(value) or isinstance(value, property)
    return is_code and bool(value.__doc__)


def _entry(name: str, value: Any, level: str) -> Iterator[str]:
    yield f"{level} {name}"
    short = name.rpartition(".")[2]
    if inspect.isclass(value) and issubclass(value, Exception):
        yield _fenced(f"class {short}({', '.join(base.__name__ for base in value.__bases__)})")
    elif callable(value):
        call = textwrap.fill(f"{short}({', '.join(_arguments(value))})", 100, subsequent_indent="    ")
        yield _fenced(call)
    yield _docstring(value)


def _arguments(value: Any) -> Iterator[str]:
    """Without annotations, whose spelling depends on the version of Python."""
    own_init = inspect.isclass(value) and value.__init__ is not object.__init__
    starred = False
    for name, parameter in inspect.signature(value.__init__ if own_init else value).parameters.items():
        if name == "self" or name.startswith("_"):
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and not starred:
            yield "*"
        starred |= parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_POSITIONAL)
        default = parameter.default
        if default is parameter.empty:
            yield str(parameter.replace(annotation=parameter.empty))
        elif isinstance(default, str | int | float | tuple | None) and name not in MACHINE_DEFAULTS:
            yield f"{name}={default!r}"
        else:
            yield f"{name}=..."


def _docstring(value: Any) -> str:
    """A Google-style docstring as Markdown."""

    def section(match: re.Match[str]) -> str:
        title, body = match[1], textwrap.dedent(match[2]).strip()
        if title == "Example":
            return _fenced(body, "pycon") + "\n\n"
        if title == "Returns":
            return f"**Returns:** {body}\n\n"
        items = re.sub(r"(?m)^(\S[^:\n]*):", r"- `\1`:", body)
        return f"**{title}:**\n\n{items}\n\n"

    sections = r"(?m)^(Args|Attributes|Raises|Returns|Example):\n((?:    .*\n|\n)+)"
    return re.sub(sections, section, inspect.cleandoc(value.__doc__) + "\n").strip()


def named_sets_page() -> str:
    introduction = (
        "These sets are the work of the people credited. They keep their own terms, which may also bind a\n"
        "model trained on them, and none is distributed with tfdialog. Sizes are train / validation / test.\n"
        "[Data](data.md#named-sets) says where the files go."
    )
    rows = []
    for name, entry in catalog().items():
        folder = entry.folder and f"Its folder is `{entry.folder}`."
        about = " ".join(filter(None, [entry.about, entry.obtain, folder]))
        rows.append([f"`{name}`", about, entry.credit, entry.terms])
    table = _table(["Name", "Content", "Credit", "Terms"], rows)
    return _page("Named data sets", "tfdialog/data/catalog.toml", [introduction, table])


def _page(title: str, source: str, parts: Iterable[str]) -> str:
    note = f"<!-- Written by docs/write_reference.py from {source}. Edit there, and run `make docs`. -->"
    return "\n\n".join([f"# {title}", note, *parts]) + "\n"


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def _fenced(code: str, language: str = "") -> str:
    """Signatures get no language, since ruff would reformat a block of Python."""
    return f"```{language}\n{code}\n```"


PAGES = {"commands.md": commands_page, "api.md": api_page, "named-sets.md": named_sets_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        Path(__file__).with_name(name).write_text(page(), "utf-8")
