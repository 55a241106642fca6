"""Stores tiny runs of each kind, their answers, and the public surface, for this release.

Run `python -m tests.compatibility.store_runs` once for each release. A stored release is never written again.
"""

import importlib.metadata
import itertools
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import tfdialog
from tests.compatibility.surface import write_surface
from tests.tiny_encoder import write_transformer
from tfdialog import train
from tfdialog.chat.suggestions.ranker import train_ranker
from tfdialog.runs.folder import RunFolder
from tfdialog.runs.storage import write_checksums

RELEASES = Path(__file__).with_name("releases")

THINGS = ("tea", "rice", "jazz", "chess", "rain", "snow", "cats", "maps")
SMALL = {"model.units": 16, "model.embedding_dim": 8, "fit.epochs": 12, "fit.learning_rate": 0.03}
SETTINGS = {
    "chat": {
        **{
            "model.mlp_units": 8,
            "model.attribute_dim": 4,
            "model.cutoffs": [12],
            "data.computed": ["length"],
        },
        **{"rl.steps": 4, "rl.validate_every": 2, "rl.validation_contexts": 8, "fit.batch_size": 8},
        **{"answers.measured_replies": 8, "answers.forced_replies": 2},
    },
    "intent": {
        **{"model.critic_units": 8, "model.actor_units": 4, "model.subwords": 64},
        **{"text.max_tokens": 16, "rl.steps": 40, "fit.epochs": 2},
    },
    "tagger": {"model.history_units": 4, "fit.batch_size": 8},
}
TEXTS = ["Do you like tea?", "I like rain.\nWhy rain?", "Try the jazz, ça va 👍", "qwvzx", ""]
REQUESTS = {
    "chat": [
        ("serving_default", {}),
        ("generate", {"attributes": "act=question", "options": "beam=2"}),
        ("generate", {"options": "temperature=0.8;seed=1;samples=2"}),
    ],
    "replies": [("serving_default", {}), ("suggest", {}), ("suggest", {"attributes": "act=question"})],
    "intent": [("serving_default", {}), ("explain", {})],
    "tagger": [("serving_default", {})],
}


def write_corpus(path):
    with path.open("w") as file:
        for one, other in itertools.permutations(THINGS, 2):
            turns = [
                {"text": f"Do you like {one} or {other}?", "act": "question"},
                {"text": f"I like {one} much more than {other}.", "act": "inform"},
                {"text": f"Try {other} before {one}!", "act": "directive"},
            ]
            print(json.dumps({"turns": turns}), file=file)


def coarse_ranker(*arguments):
    """A ranker has half a million weights whatever its data. Rounded, they pack into a tenth of the room."""
    ranker = train_ranker(*arguments)
    for weight in ranker.weights:
        weight.assign(np.round(weight.numpy() * 8) / 8 + 0.0)
    return ranker


def store(name, target, encoder=None):
    """`name` is a kind of model, or `replies` for a chat model that only suggests."""
    folder, kind = f"{name}-encoder" if encoder else name, name.replace("replies", "chat")
    asked = {"set": SMALL | SETTINGS[name]} if name == kind else {"replies": "replies.txt"}
    Path("replies.txt").write_text(
        "Do you like tea or rice?\nI like jazz much more than rain.\nTry {name}!\n"
    )
    column = {"label": "act"} if kind == "intent" else {}
    with mock.patch("tfdialog.chat.steps.train_ranker", coarse_ranker):
        train(kind, "dialogs.jsonl", folder, column=column, encoder=encoder or "none", **asked)
    model = tfdialog.load(folder)
    answers = {
        "description": model.description,
        "texts": TEXTS,
        "requests": [
            {"signature": signature, "inputs": inputs, "answers": model.predict(TEXTS, signature, **inputs)}
            for signature, inputs in REQUESTS[name]
        ],
    }
    (target / f"{folder}.json").write_text(json.dumps(answers, indent=1, ensure_ascii=False) + "\n", "utf-8")
    shutil.rmtree(RunFolder.open(folder).logs)  # their names hold the machine's
    for recipe in Path(folder).rglob("recipe.toml"):
        recipe.write_text(recipe.read_text("utf-8").replace(str(Path.cwd()), "/data"), "utf-8")
    write_checksums(RunFolder.open(folder).published().path)
    shutil.make_archive(str(target / folder), "xztar", folder, owner="root", group="root")


if __name__ == "__main__":
    target = RELEASES.resolve() / importlib.metadata.version("tfdialog")
    if target.exists():
        sys.exit(f"{target} exists. Raise the version first.")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        made = Path("made")
        made.mkdir()
        write_corpus(Path("dialogs.jsonl"))
        (tiny := Path("tiny")).mkdir()
        write_transformer(tiny)
        for name, encoder in (("chat", None), ("replies", tiny), ("intent", tiny), ("tagger", None)):
            store(name, made, encoder)
        write_surface(made / "surface.json")
        shutil.copytree(made, target)
