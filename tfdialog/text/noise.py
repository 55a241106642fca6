"""Synthetic noise: a text wrapped in the greetings, small talk, signatures and quotations of an e-mail."""

import functools
import random
import re
import tomllib
from collections.abc import Sequence
from importlib import resources
from typing import NamedTuple


class Wrapped(NamedTuple):
    """An e-mail, of which `text[begin:end]` is the original text."""

    text: str
    begin: int
    end: int


def wrap(text: str, corpus: Sequence[str], rng: random.Random) -> Wrapped:
    """`text` as an e-mail, which may quote other texts of the `corpus`."""
    phrases = _phrases()

    def phrase(kind: str) -> str:
        if kind == "text":
            return " ".join(rng.choice(corpus).split()[:40])
        pattern = re.sub("#", lambda _: str(rng.randrange(10)), rng.choice(phrases[kind]))
        return re.sub(r"\{(\w+)\}", lambda found: phrase(found[1]), pattern)

    def some(kind: str, counts: Sequence[int]) -> list[str]:
        return [phrase(kind) for _ in range(rng.choice(counts))]

    before = some("greeting", (0, 1, 1, 1)) + some("small_talk", (0, 1, 1, 2))
    after = some("small_talk", (0, 0, 1)) + some("closing", (0, 1, 1, 2)) + some("name", (0, 1, 1))
    after += some("signature", (0, 0, 1, 2)) + some("quotation", (0, 0, 0, 1))
    opening = "".join(f"{line}\n" for line in before)
    return Wrapped("\n".join([opening + text, *after]), len(opening), len(opening) + len(text))


@functools.cache
def _phrases() -> dict[str, list[str]]:
    return tomllib.loads(resources.files(__package__).joinpath("noise.toml").read_text("utf-8"))
