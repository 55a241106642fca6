"""The demo: two small models, and requests that show what they do.

posts.csv is model-written and model-labelled. The conversations are the BYU Chit-Chat corpus.
"""

from importlib import resources
from typing import Any

POSTS = resources.files(__name__) / "posts.csv"

CHAT: dict[str, Any] = {
    "data.computed": ["question", "length"],
    "data.max_held_out": 100,
    "text.size": 4000,
    "text.max_tokens": 24,
    "model.units": 128,
    "model.embedding_dim": 96,
    "model.mlp_units": 64,
    "model.cutoffs": [300, 1200],
    "fit.epochs": 2,
    "fit.learning_rate": 6e-3,
    "fit.ranker_steps": 60,
    "rl.steps": 20,
    "rl.validate_every": 10,
    "rl.batch_size": 16,
    "rl.validation_contexts": 100,
    "answers.max_length": 24,
    "answers.measured_replies": 100,
    "answers.forced_replies": 30,
    "answers.summed_combinations": 0,
}
ENCODER = "minilm"

QUICK_CHAT = CHAT | {"data.max_train": 100, "data.max_held_out": 20, "fit.epochs": 1, "rl.steps": 2}
QUICK_INTENT = {"fit.epochs": 2, "rl.steps": 5}
QUICK_ENCODER = {"model.encoder_epochs": 0}

_CONTEXT = "Hi there!\nHey! I went hiking this weekend."
_MAIL = (
    "Dear all,\nThird time this week that my parcel is late. Awful service\nYours,\nMarta\nSent from Outlook"
)

REQUESTS: list[tuple[str, str, dict[str, str]]] = [
    ("chat", "serving_default", {"context": "Hi! How are you doing today?"}),
    ("chat", "generate", {"context": _CONTEXT, "attributes": "question=yes;length=short", "options": ""}),
    ("chat", "generate", {"context": _CONTEXT, "attributes": "question=no", "options": "min_length=6"}),
    ("intent", "serving_default", {"text": _MAIL}),
    ("intent", "serving_default", {"text": "does anyone know where I can get a bike fixed?"}),
    ("intent", "serving_default", {"text": "qwvzx plomtr"}),
]
"""Each is a model, a signature and one row of inputs."""
