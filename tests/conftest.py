import gc
import itertools
import os
from pathlib import Path

import pytest
from filelock import FileLock

from tfdialog.chat.kind import ChatKind
from tfdialog.intent.kind import IntentKind

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# The tests run in two processes on tiny models, where more threads only wait for each other.
for threads in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(threads, "1")
# Tracing graphs makes many long-lived objects, so full garbage collections are slow. This makes them rarer.
gc.set_threshold(700, 10, 200)

# An encoder would make each run take minutes. The tests of the default itself put it back.
IntentKind.default_encoder = ChatKind.default_encoder = ""

THINGS = ("tea", "coffee", "rain", "music")
INTENTS = {
    "greet": ("hello there", "hi", "good morning", "hey hello"),
    "weather": ("will it rain", "what is the weather", "is it sunny", "weather forecast"),
    "music": ("play some jazz", "play a song", "put on music", "next song"),
}


@pytest.fixture(scope="session")
def build_once(tmp_path_factory, worker_id):
    """Calls `build(folder)` in the first test process that needs it. The others get the same path."""
    own = tmp_path_factory.getbasetemp()
    shared = own if worker_id == "master" else own.parent

    def built(name, build):
        record = shared / f"{name}.path"
        with FileLock(shared / f"{name}.lock"):
            if not record.exists():
                record.write_text(str(build(tmp_path_factory.mktemp(name))))
        return Path(record.read_text())

    return built


@pytest.fixture(scope="session")
def corpora():
    """The folder of real corpora."""
    folder = Path(os.environ.get("TFDIALOG_DATA") or "no corpora")
    if not (folder / "dailydialog").is_dir():
        pytest.skip("TFDIALOG_DATA does not name a folder of the real corpora")
    return folder.resolve()


@pytest.fixture(scope="session")
def dialogs():
    """Dialogs in which the attributes and the context together decide the reply."""
    replies = {
        ("question", "joy"): "Shall we enjoy some {} together?",
        ("question", "none"): "Why {}?",
        ("inform", "joy"): "I love {} so much!",
        ("inform", "none"): "That is {}.",
    }
    return [
        [
            {"text": f"Tell me about {thing}.", "act": "directive", "emotion": "none"},
            {"text": reply.format(thing), "act": act, "emotion": emotion},
            {"text": "I see.", "act": "inform", "emotion": "none"},
        ]
        for thing, ((act, emotion), reply) in itertools.product(THINGS, replies.items())
        for _ in range(3 if (act, emotion) == ("inform", "none") else 1)
    ]


@pytest.fixture(scope="session")
def chat_file(dialogs, build_once):
    """A `.keras` file of an HRED that has learned `dialogs`."""
    import keras

    from tfdialog import HRED, Tokenizer, dialog_dataset

    def build(folder):
        keras.utils.set_random_seed(0)
        tokenizer = Tokenizer.from_texts(turn["text"] for dialog in dialogs for turn in dialog)
        attributes = {"act": ["directive", "inform", "question"], "emotion": ["joy", "none"]}
        sizes = {"units": 32, "embedding_dim": 24, "mlp_units": 32, "attribute_dim": 8, "cutoffs": (12, 20)}
        model = HRED(tokenizer, attributes, dropout=0.0, **sizes)
        model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.02, 250), clipnorm=1.0))
        model.fit(dialog_dataset(dialogs * 250, batch_size=len(dialogs)), verbose=0)
        path = folder / "chat.keras"
        model.save(path)
        return path

    return build_once("chat_file", build)


@pytest.fixture
def chat_model(chat_file):
    """A copy of that model, which a test may change."""
    import keras

    return keras.saving.load_model(chat_file, compile=False)


@pytest.fixture(scope="session")
def chat_export(chat_file, build_once):
    import keras

    from tfdialog import export

    def build(folder):
        path = folder / "chat" / "1"
        export(keras.saving.load_model(chat_file, compile=False), path)
        return path

    return build_once("chat_export", build)


@pytest.fixture(scope="session")
def intent_export(build_once):
    import keras

    from tfdialog import IntentClassifier, Tokenizer, export, text_dataset

    def build(folder):
        keras.utils.set_random_seed(0)
        rows = [
            (f"{text}{ending}", label)
            for label, texts in INTENTS.items()
            for text in texts
            for ending in ("", " please", " now", " today")
        ]
        texts, labels = zip(*rows * 8, strict=True)
        tokenizer = Tokenizer.from_texts(texts, max_tokens=32)
        model = IntentClassifier(tokenizer, labels, units=16, embedding_dim=16, critic_units=16)
        model.compile(keras.optimizers.Adam(0.02))
        model.fit(text_dataset(texts, labels, batch_size=32), epochs=4, verbose=0)
        path = folder / "intent" / "1"
        export(model, path)
        return path

    return build_once("intent_export", build)


@pytest.fixture(scope="session")
def support_run(build_once):
    """A chat run with placeholders and mined replies, on `tests.support_log`. Copy it before changing it."""
    from tests.guides import Guide, write_csv
    from tests.support_log import SETTINGS, support_log

    def build(folder):
        for name, log in (("log.csv", support_log(72)), ("held-out.csv", support_log(30, 1))):
            write_csv(
                folder / name, [{"dialog_id": n} | t for n, row in enumerate(log) for t in row["turns"]]
            )
        guide = Guide("suggest-replies", folder)
        guide.do("train", "--validation=held-out.csv", settings=SETTINGS)
        return folder / "runs/support"

    return build_once("support_run", build)


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """The folder of a random BERT that knows the words of `INTENTS`."""
    from tests.tiny_encoder import write_tiny_encoder

    words = {word for texts in INTENTS.values() for text in texts for word in text.split()}
    return write_tiny_encoder(tmp_path_factory.mktemp("encoders") / "tiny", words)
