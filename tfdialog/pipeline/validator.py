"""Validator: describes the examples, and warns of what would make a model or its figures worse."""

from tfdialog.data.profiling import Profile, profile
from tfdialog.progress import say
from tfdialog.reports.page import Cell, Chapter, Findings, Table, Text
from tfdialog.runs.artifacts import Examples, Statistics, Store

_VALUES_SHOWN = 200
_NOT_EXAMPLES = ("unlabelled", "distilled")  # the second repeats the training texts, under drawn labels


def validator(store: Store, examples: Examples) -> Statistics:
    def write(draft: Statistics) -> None:
        stats = profile({name: part for name, part in examples.splits.items() if name not in _NOT_EXAMPLES})
        for warning in stats.warnings:
            say(f"warning: {warning}")
        draft.write_findings(_findings(stats))

    return store.make(Statistics, {"examples": examples}, write)


def _findings(stats: Profile) -> Findings:
    figures: dict[str, dict[str, float]] = {
        name: {
            "examples": part.dialogs,
            "turns": part.turns,
            "mean_words": part.words["mean"],
            "p95_words": part.words["p95"],
            "max_words": part.words["max"],
            "unknown_word_rate": part.unknown_words,
            "duplicates": part.duplicates,
            "conflicting_labels": part.conflicts,
            "overlap_with_train": part.overlap,
            "near_overlap_with_train": part.near_overlap,
        }
        for name, part in stats.splits.items()
    }
    rows: list[list[Cell]] = [[key, *(part[key] for part in figures.values())] for key in figures["train"]]
    blocks: list[Text | Table] = [Text(warning, warning=True) for warning in stats.warnings]
    blocks.append(Table(["measure", *figures], rows))
    blocks += [_label_counts(stats, label) for label in stats.splits["train"].labels]
    metrics = {f"{name}_{key}": value for name, part in figures.items() for key, value in part.items()}
    return Findings(metrics, [Chapter("Data", blocks)])


def _label_counts(stats: Profile, label: str) -> Table:
    parts = {name: part for name, part in stats.splits.items() if label in part.labels}
    trained = parts["train"].labels[label]
    values = list(dict.fromkeys(value for part in parts.values() for value in part.labels[label]))
    values.sort(key=lambda value: -trained.get(value, 0))
    rows: list[list[Cell]] = [
        [value, *(p.labels[label].get(value, 0) for p in parts.values())] for value in values[:_VALUES_SHOWN]
    ]
    rows.append(["(unlabelled)", *(part.unlabelled.get(label, 0) for part in parts.values())])
    shown = f", the commonest {_VALUES_SHOWN} of {len(values):,}" if len(values) > _VALUES_SHOWN else ""
    return Table([label, *parts], rows, f"Turns by {label}{shown}")
