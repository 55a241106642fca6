"""Blind A/B comparison of two chat models by people, as in Sankar and Ravi (2019)."""

import hashlib
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tfdialog.data.corpus import open_corpus
from tfdialog.data.options import ReadOptions
from tfdialog.data.records import Dialog
from tfdialog.data.rows import read_table
from tfdialog.data.sheets import write_sheet
from tfdialog.data.tables.table import as_json
from tfdialog.errors import InputError
from tfdialog.inference.answering import Request
from tfdialog.inference.batches import in_process
from tfdialog.inference.predictor import context_at
from tfdialog.progress import say, track
from tfdialog.runs.folder import find_saved_model, reading_for
from tfdialog.runs.storage import write_json
from tfdialog.startup import start_tensorflow

CRITERIA = ("relevance", "diversity")

_TURNS_SHOWN = 4
_OUTCOMES = ("wins", "losses", "ties")
_VERDICTS = {"a": "A", "b": "B", "tie": "tie", "t": "tie"}


class Key(msgspec.Struct, frozen=True):
    """What the judges must not see: for each item, the side on which the first run's reply stands."""

    first: str
    second: str
    first_side: dict[str, str]


def key_path(sheet: Path) -> Path:
    return sheet.with_suffix(".key.json")


def write_comparison(
    runs: tuple[Path, Path], source: str, reading: ReadOptions, out: Path, items: int, seed: int, force: bool
) -> int:
    """Writes the sheet and its key, and returns the number of items. Each run is `A` in half of them."""
    if not force and (taken := next((path for path in (out, key_path(out)) if path.exists()), None)):
        raise InputError(
            f"{taken} exists already, and judges may have worked from it. "
            "Choose another name, or add --force to replace it."
        )
    models = [find_saved_model(run) for run in runs]
    corpus = open_corpus(source, reading_for(runs[0], reading), "dialogs")
    rng = random.Random(seed)
    found = _contexts(corpus.evaluation_split())
    for note in corpus.notes:
        say(f"warning: {note}")
    if not found:
        raise InputError(f"{source} has no turns to reply to.")
    if len(found) < items:
        say(f"warning: {source} has only {len(found):,} distinct contexts")
    contexts = rng.sample(found, min(items, len(found)))
    start_tensorflow()
    first, second = (_replies(run, model, contexts) for run, model in zip(runs, models, strict=True))
    sides = ["AB"[index % 2] for index in range(len(contexts))]
    rng.shuffle(sides)

    # Item names tell this sheet from any other, and begin with a letter so that no spreadsheet retypes them.
    name = "s" + hashlib.sha256(as_json([contexts, first, second, sides])).hexdigest()[:6]
    first_side = {f"{name}-{number}": side for number, side in enumerate(sides, 1)}
    rows = []
    for item, context, *replies in zip(first_side, contexts, first, second, strict=True):
        a, b = replies if first_side[item] == "A" else reversed(replies)
        rows.append({"item": item, "context": context, "A": a, "B": b} | dict.fromkeys(CRITERIA, ""))
    if same := sum(row["A"] == row["B"] for row in rows):
        say(f"warning: both runs gave the same reply to {same} of the {len(rows)} contexts")
    count = write_sheet(out, list(rows[0]), rows)
    write_json(key_path(out), Key(str(runs[0]), str(runs[1]), first_side))
    return count


def tally(key_file: Path, sheets: Sequence[Path], reading: ReadOptions) -> dict[str, Any]:
    """The first run's wins, losses and ties, over all judges' verdicts. A blank verdict is counted apart.

    `p_value` is a two-sided sign test over items, each won by the run that more judges preferred: verdicts
    on one item are not independent.
    """
    from scipy.stats import binomtest  # slow to load

    try:
        key = msgspec.json.decode(key_file.read_bytes(), type=Key)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{key_file} is not the key of a comparison: {error}.") from None
    if len({sheet.resolve() for sheet in sheets}) < len(sheets):
        raise InputError("A sheet is given twice, which would count its judge twice.")
    judges = [_verdicts(sheet, key, reading) for sheet in sheets]
    result: dict[str, Any] = {"first": key.first, "second": key.second, "judges": len(judges)}
    for criterion in CRITERIA:
        votes = [[judge.get((item, criterion)) for judge in judges] for item in key.first_side]
        counts = Counter(vote for item in votes for vote in item)
        margins = [item.count("wins") - item.count("losses") for item in votes]
        won, decided = sum(margin > 0 for margin in margins), sum(margin != 0 for margin in margins)
        judged = counts.total() - counts[None]
        result[criterion] = {
            **{name: counts[name] for name in _OUTCOMES},
            "unjudged": counts[None],
            **{f"{name}_share": counts[name] / judged if judged else None for name in _OUTCOMES},
            "p_value": float(binomtest(won, decided).pvalue) if decided else None,
        }
    return result


def _contexts(dialogs: Iterable[Dialog]) -> list[str]:
    """Each distinct context that has a reply. A dialog of one turn is a prompt."""
    found: dict[str, None] = {}
    for dialog in dialogs:
        texts = [turn.text for turn in dialog.turns]
        for index in range(max(len(texts) - 1, 1)):
            found[context_at(texts, index, _TURNS_SHOWN)] = None
    return list(found)


def _replies(run: Path, saved_model: Path, contexts: list[str]) -> list[str]:
    request = Request.checked(saved_model, {}, {})
    if request.description["kind"] != "chat":
        raise InputError(f"{run} is not a chat model: its kind is {request.description['kind']}.")
    answers = track(in_process(request.ask, contexts), f"replies of {run}", len(contexts))
    return [answer["reply"] for answer in answers]


def _verdicts(sheet: Path, key: Key, reading: ReadOptions) -> dict[tuple[str, str], str]:
    """One judge's `wins`, `losses` or `ties`, by item and criterion."""
    verdicts, seen = {}, set()
    for row in read_table(sheet, reading):
        cells = {name.strip().lower(): str(value or "").strip() for name, value in row.cells.items()}
        if missing := [name for name in ("item", *CRITERIA) if name not in cells]:
            raise InputError(
                f"{sheet} has no column {missing[0]!r}. Its columns are: {', '.join(row.cells)}."
            )
        if not any(cells.values()):
            continue
        if (item := cells["item"].lower()) not in key.first_side:
            raise InputError(
                f"{row.place}: the item {item!r} is not in this key. Is it another comparison's?"
            )
        if item in seen:
            raise InputError(
                f"{row.place}: the item {item} stands twice. Give each judge a sheet of their own."
            )
        seen.add(item)
        for criterion in (name for name in CRITERIA if cells[name]):
            if not (side := _VERDICTS.get(cells[criterion].lower())):
                raise InputError(f"{row.place}: {criterion} must be A, B or tie, not {cells[criterion]!r}.")
            verdicts[item, criterion] = {"tie": "ties", key.first_side[item]: "wins"}.get(side, "losses")
    if not verdicts:
        raise InputError(
            f"{sheet} has no verdicts. Fill its columns {' and '.join(CRITERIA)} with A, B or tie."
        )
    return verdicts
