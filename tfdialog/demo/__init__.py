"""The demo: two small models, and requests that show what they do.

posts.csv is model-written and model-labelled. The conversations are the BYU Chit-Chat corpus.
"""

from importlib import resources
from pathlib import Path
from typing import Any

from tfdialog.api.training import train
from tfdialog.demo.small_talk import SPEAKER, small_talk, with_typical_wordings
from tfdialog.errors import InputError
from tfdialog.nn.encoder.files import find_encoder
from tfdialog.progress import say
from tfdialog.startup import start_tensorflow

POSTS = resources.files(__name__) / "posts.csv"

CHAT: dict[str, Any] = {
    "data.computed": ["meaning", "question"],
    "data.clusters": 768,
    "data.placeholders": False,
    "data.max_held_out": 300,
    "data.validation_fraction": 0.02,
    "data.test_fraction": 0.02,
    "text.size": 2700,
    "text.max_tokens": 20,
    "model.context_turns": 1,
    "model.units": 128,
    "model.embedding_dim": 128,
    "model.attribute_dim": 64,
    "model.mlp_units": 128,
    "model.cutoffs": [],
    "fit.epochs": 4,
    "fit.batch_size": 128,
    "fit.learning_rate": 6e-3,
    "fit.ranker_steps": 10,
    "rl.steps": 10,
    "rl.batch_size": 16,
    "rl.validation_contexts": 100,
    "answers.max_length": 12,
    "answers.beam": 8,
    "answers.mmi": 0.0,
    "answers.no_repeat": 2,
    "answers.emphasis": 0.0,
    "answers.measured_replies": 50,
    "answers.forced_replies": 20,
    "answers.summed_combinations": 0,
}
QUICK_CHAT = CHAT | {"data.max_held_out": 20, "data.clusters": 16, "fit.epochs": 1, "rl.steps": 2}
_QUICK_STRIDE = 50
QUICK_INTENT = {"fit.epochs": 2, "rl.steps": 5}

_CONTEXT = "I am learning to play the guitar."
_MAIL = (
    "Dear all,\nThird time this week that my parcel is late. Awful service\nYours,\nMarta\nSent from Outlook"
)

REQUESTS: list[tuple[str, str, dict[str, str]]] = [
    ("chat", "serving_default", {"context": "Hi! How are you doing today?"}),
    ("chat", "generate", {"context": _CONTEXT, "attributes": "question=yes", "options": ""}),
    ("chat", "generate", {"context": _CONTEXT, "attributes": "question=no", "options": ""}),
    ("intent", "serving_default", {"text": _MAIL}),
    ("intent", "serving_default", {"text": "does anyone know where I can get a bike fixed?"}),
    ("intent", "serving_default", {"text": "qwvzx plomtr"}),
]
"""Each is a model, a signature and one row of inputs."""


def train_models(out: Path, quick: bool) -> None:
    """Trains the runs `chat` and `intent` in `out`. They replace an earlier demo's, better or not."""
    encoder, replace = reachable_encoder(), {"bless.compare": False}
    say(f"Training {out / 'chat'}")
    settings = (QUICK_CHAT if quick else CHAT) | replace
    dialogs = small_talk()[:: _QUICK_STRIDE if quick else 1]
    if encoder:
        start_tensorflow()
        from tfdialog.nn.encoder.layer import PretrainedEncoder
        from tfdialog.nn.encoder.turn_vectors import TurnVectors

        dialogs = with_typical_wordings(dialogs, TurnVectors(PretrainedEncoder.from_name(encoder)).array)
    else:  # clusters of words stand in for meanings
        settings |= {"data.computed": ["cluster", "question"], "data.clusters": 16}
    train("chat", dialogs, out / "chat", reply_as=SPEAKER, encoder=encoder, set=settings)

    say(f"Training {out / 'intent'}")
    settings = QUICK_INTENT | ({"model.encoder_epochs": 0} if encoder else {}) if quick else {}
    with resources.as_file(POSTS) as posts:
        train("intent", posts, out / "intent", encoder=encoder or "none", set=settings | replace)


def reachable_encoder() -> str | None:
    try:
        find_encoder("minilm")
    except InputError:
        say("The model hub cannot be reached, so the models go without an encoder.")
        return None
    return "minilm"
