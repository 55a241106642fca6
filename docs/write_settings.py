"""Writes settings.md from the types in `tfdialog.settings`: `python docs/write_settings.py`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfdialog.kinds import KINDS, part_of
from tfdialog.settings.parsing import Field, describe_type, fields, flatten

PAGE = Path(__file__).with_name("settings.md")

INTRODUCTION = """\
# Settings

<!-- Written by docs/write_settings.py from the types in tfdialog/settings/. Edit those, and run it. -->

Change a setting with `--set KEY=VALUE`, or in a [recipe](pipelines.md#recipes). An unknown key or a value
that does not fit is refused before any work. Each run's `recipe.toml` lists the values that it used.

| Kind of value | Example |
| --- | --- |
| Number, text, true or false | `--set fit.epochs=3 --set data.merge_speakers=true` |
| List | `--set data.attributes=act,emotion`; `none` is the empty list |
| List whose items hold commas | `--set 'rl.dull=["Oh, I see.", "OK."]'` |
| One entry of a table | `--set bless.at_least.accuracy=0.9` |
| A whole table | `--set 'rl.rewards={specificity=1, coherence=0.5}'` |
| A preset, which yields to all other choices | `--set preset=paper` |

## All kinds

A dash marks a setting that a kind does not have.
"""


def page() -> str:
    kinds = {kind: {field.key: field for field in fields(part_of(kind, "settings")())} for kind in KINDS}
    shared = {key: field for own in kinds.values() for key, field in own.items() if _is_shared(key)}
    sections = ["seed", "deterministic", "data", "fit", "bless"]
    lines = [INTRODUCTION, _row("Setting", *KINDS, "Meaning"), _row(*["---"] * (len(KINDS) + 2))]
    for key in sorted(shared, key=lambda key: sections.index(key.partition(".")[0])):
        defaults = (_shown(own[key].default) if key in own else "–" for own in kinds.values())
        lines.append(_row(f"`{key}`", *defaults, _meaning(shared[key])))
    for kind, own in kinds.items():
        lines += ["", f"## {kind}", "", _row("Setting", "Default", "Meaning"), _row("---", "---", "---")]
        lines += [_row(f"`{k}`", _shown(f.default), _meaning(f)) for k, f in own.items() if k not in shared]
        lines += _presets(kind)
    return "\n".join(lines) + "\n"


def _is_shared(key: str) -> bool:
    return key.partition(".")[0] not in ("text", "model", "rl", "answers")


def _presets(kind: str) -> Iterator[str]:
    for name, table in part_of(kind, "settings").presets.items():
        values = ", ".join(f"`{key}` {_shown(value)}" for key, value in flatten(table).items())
        yield f"\nThe preset `{name}` sets {values}."


def _meaning(field: Field) -> str:
    return f"{field.description} *({describe_type(field.type)})*"


def _shown(value: Any) -> str:
    if value in (None, (), {}, ""):
        return "blank" if value == "" else "none"
    if isinstance(value, dict):
        return "`{" + ", ".join(f"{key}={json.dumps(entry)}" for key, entry in value.items()) + "}`"
    if isinstance(value, tuple):
        return f"`{','.join(map(str, value))}`"
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
