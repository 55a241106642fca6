"""YAML as nodes rather than values, so that `yes` and `007` stay text and each knows its line."""

import yaml

from tfdialog.data.formats.json_text import MAX_DEPTH
from tfdialog.data.sources.files import MAX_LINE, File
from tfdialog.errors import InputError

Document = dict[str, list[yaml.Node]]
"""The values of each top-level key. There are several where files were joined."""

_MAX_VALUES = 1_000_000
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def parse_yaml(file: File) -> Document:
    text = file.document(MAX_LINE)
    try:
        _check_limits(text, file.name)
        roots = list(yaml.compose_all(text, _LOADER))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{file.name}, line {mark.line + 1}" if mark else file.name
        raise InputError(
            f"{place}: not valid YAML ({getattr(error, 'problem', 'a control character')})."
        ) from None
    document: Document = {}
    for name, value in (pair for root in roots for pair in _pairs(root)):
        document.setdefault(name, []).append(value)
    return document


def list_items(document: Document, key: str) -> list[yaml.Node]:
    """The items of the list under `key`, if there is one."""
    lists = dict.fromkeys(node for node in document.get(key, ()) if isinstance(node, yaml.SequenceNode))
    return [item for node in lists for item in node.value]


def fields_of(node: yaml.Node) -> dict[str, yaml.Node]:
    return dict(_pairs(node))


def _pairs(node: yaml.Node) -> list[tuple[str, yaml.Node]]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return [(name.value, value) for name, value in pairs if isinstance(name, yaml.ScalarNode)]


def line_of(node: yaml.Node) -> int:
    return node.start_mark.line + 1


def _check_limits(text: str, name: str) -> None:
    depth = 0
    for count, event in enumerate(yaml.parse(text, _LOADER)):
        if count > _MAX_VALUES:
            raise InputError(f"{name} is over the limit of {_MAX_VALUES:,} YAML values. Use several files.")
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise InputError(f"{name} is nested deeper than the limit of {MAX_DEPTH} levels.")
