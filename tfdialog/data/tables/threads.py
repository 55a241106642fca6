"""Threads: turns that name the id of the turn that they answer."""

from collections.abc import Iterator, Sequence

from tfdialog.data.tables.table import Table
from tfdialog.data.tables.turns import TurnRecord
from tfdialog.errors import InputError

_ADVICE = "To ignore who answers whom, add --column parent_id="


def is_threaded(records: Sequence[TurnRecord]) -> bool:
    """Whether most turns of a dialog name a parent. In a chat, only the few that quote another do."""
    parents = [record.parent_id for record in records if record.parent_id]
    return 2 * len(parents) >= len(records) and not {record.id for record in records}.isdisjoint(parents)


def reply_paths(records: Sequence[TurnRecord], table: Table) -> Iterator[list[TurnRecord]]:
    """Each path from a turn that answers none to a turn that none answers. Blank turns can lie on it."""
    index_of: dict[str, int] = {}
    for index, record in enumerate(records):
        if record.id and index_of.setdefault(record.id, index) != index:
            raise InputError(
                f"{table.place(record.number)}: an earlier turn has the id {record.id!r}. {_ADVICE}"
            )
    parents = [
        index_of.get(record.parent_id) if record.parent_id != record.id else None for record in records
    ]
    answered: set[int] = set()
    for record, parent in zip(records, parents, strict=True):
        while record.turns and parent is not None and parent not in answered:
            answered.add(parent)
            parent = parents[parent]
    unreached = {index for index, record in enumerate(records) if record.turns}
    for leaf in sorted(unreached - answered):
        path = [leaf]
        while (parent := parents[path[-1]]) is not None and len(path) <= len(records):
            path.append(parent)
        if parent is not None:
            break
        unreached.difference_update(path)
        yield [records[index] for index in reversed(path)]
    if unreached:
        place = table.place(records[min(unreached)].number)
        raise InputError(f"{place}: the chain of replies runs in a circle. {_ADVICE}")
