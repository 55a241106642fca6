"""No export and no `.keras` file holds a customer's details, or a word of only one text or dialog."""

import json
import tarfile
import zipfile
from unittest import mock

import keras
import pytest
from click.testing import CliRunner

import tfdialog
from tests.compatibility.store_runs import RELEASES
from tests.guides import write_csv
from tfdialog import HRED, InputError, IntentClassifier, Tagger, Tokenizer, dialog_dataset, text_dataset
from tfdialog.cli.main import cli
from tfdialog.data.computed import fit_computed
from tfdialog.data.details import Recurrence, turns_by_origin
from tfdialog.data.mining import mine_replies
from tfdialog.data.records import Dialog, Turn
from tfdialog.pipeline.kind import Data, Training
from tfdialog.pipeline.vocabulary import dialog_vocabulary
from tfdialog.runs.model_files import load_model
from tfdialog.settings.base import VocabularySettings
from tfdialog.text.word_keys import choose_keys, hashed

DETAILS = (
    "mail zuzka.vrba@postbox.example or @zuzka_v77, see https://files.example/u/qxwyvern "
    "and shop.example/kj4wq, card 4929173355208846, phone 07700 900461"
)
SURNAME = "Okonjowicz"
SECRETS = (
    *("zuzka", "postbox", "qxwyv", "files.example", "kj4wq", "4929173355208846", "900461"),
    *("okonj", "owicz"),
)
SMALL = {"model.units": 8, "model.embedding_dim": 8, "fit.epochs": 1, "rl.steps": 0, "data.test_fraction": 0}


def found_in(*paths, wanted=SECRETS):
    """Those of `wanted` that stand in any byte of the files, packed or unpacked, in any case."""
    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    contents = [file.read_bytes() for file in files]
    for file in filter(zipfile.is_zipfile, files):
        with zipfile.ZipFile(file) as archive:
            contents += map(archive.read, archive.namelist())
    everything = b"\n".join(contents).lower()
    return [secret for secret in wanted if secret.encode() in everything]


def tickets():
    """The details recur. The surname stands twice in one text, which was exported twice."""
    rows = [(f"my parcel {n} is late", "delivery") for n in range(20)]
    rows += [(f"refund order {n} please", "money") for n in range(20)]
    rows += [(f"refund {n}: {DETAILS}", "money") for n in range(6)]
    return rows + [(f"{SURNAME} here, signed {SURNAME}", "delivery")] * 2


def log():
    """The details recur on both sides. The surname stands in one long dialog, which was exported twice."""

    def dialog(*texts, customer="regular"):
        sides = [("customer", "ask"), ("agent", "inform")] * len(texts)
        return [
            {"text": text, "speaker": side, "act": act, "customer": customer}
            for text, (side, act) in zip(texts, sides, strict=False)
        ]

    dialogs = [dialog(f"Is parcel {n} late?", "The parcel left our warehouse.") for n in range(20)]
    dialogs += [
        dialog(f"Refund {n}: {DETAILS}", f"Noted: {DETAILS}", customer="@zuzka_v77") for n in range(8)
    ]
    named = dialog(*[f"I am Mr {SURNAME}.", f"Hello Mr {SURNAME}, is it late?"] * 10, customer=SURNAME)
    return [*dialogs, named, named]


def train(*arguments, settings):
    changes = (f"--set={key}={value}" for key, value in settings.items())
    result = CliRunner().invoke(cli, ["train", *map(str, arguments), *changes], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def published(model, folder):
    model.save(folder / "model.keras")
    tfdialog.export(model, folder / "serving/1")
    return folder / "model.keras", folder / "serving"


def test_an_intent_run_holds_no_word_and_still_knows_a_rare_one(tmp_path):
    write_csv(data := tmp_path / "tickets.csv", [{"text": text, "label": label} for text, label in tickets()])
    train("intent", data, "--validation", data, "--out", run := tmp_path / "run", settings=SMALL)
    assert found_in(run / "artifacts") == list(SECRETS), "the search can find them"
    assert found_in(run / "serving", run / "model.keras", wanted=(*SECRETS, "parcel")) == []
    known, unknown = tfdialog.load(run).predict([SURNAME, "Wyrzykowska"])
    assert known["label"] == "delivery" and known["vacuity"] < unknown["vacuity"]


def test_an_intent_model_from_a_script_holds_no_word_not_even_of_its_vectors(tmp_path):
    texts, labels = zip(*tickets(), strict=True)
    (tmp_path / "vectors.txt").write_text(f"{SURNAME.lower()} 1 0\nparcel 0 1\nrefund -1 0\n")
    model = IntentClassifier(Tokenizer.from_texts(texts), labels, vectors=tmp_path / "vectors.txt", units=8)
    model.compile(run_eagerly=True)
    model.fit(text_dataset(texts, labels), verbose=0)
    assert found_in(*published(model, tmp_path), wanted=(*SECRETS, "parcel")) == []
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.classify([SURNAME]) == model.classify([SURNAME])
    with pytest.raises(InputError, match="has no words"):
        IntentClassifier(loaded.tokenizer, labels)


def test_no_hash_spells_out_a_long_number_or_an_address():
    keys = set(choose_keys(["07700900461", "zuzka@mail.example", "bo@mail.example", "late"], 1000, True))
    kept = [" late ", "lat", "# 0000", " zuzka@mail.example ", "@mail"]
    assert set(hashed(kept).numpy()) <= keys
    assert not set(hashed([" 07700900461 ", "zuz", "zka@"]).numpy()) & keys


def test_a_chat_run_holds_only_plain_words_of_several_dialogs(tmp_path):
    write_csv(
        data := tmp_path / "log.csv", [{"dialog_id": n} | t for n, row in enumerate(log()) for t in row]
    )
    flags = ["--validation", data, "--reply-as=agent", "--replies=mined", "--out", run := tmp_path / "run"]
    measures = {"answers.measured_replies": 2, "answers.forced_replies": 0, "fit.ranker_steps": 2}
    train("chat", data, *flags, settings=SMALL | measures | {"data.computed": "cluster"})
    assert found_in(run / "serving", run / "model.keras") == []
    assert found_in(run / "serving", wanted=["warehouse", "{link} and {link}"]) == [
        "warehouse",
        "{link} and {link}",
    ]


@pytest.mark.parametrize("kind", ["chat", "tagger"])
def test_a_dialog_model_from_a_script_holds_only_plain_words_of_several_dialogs(kind, tmp_path):
    dialogs, sizes = log(), {"units": 8, "embedding_dim": 8}
    tokenizer = Tokenizer.from_texts(turn["text"] for dialog in dialogs for turn in dialog)
    model = (
        HRED(tokenizer, **sizes) if kind == "chat" else Tagger(tokenizer, ["ask", "inform"], attribute="act")
    )
    model.compile(run_eagerly=True)
    # A trial on other dialogs costs no word that stands elsewhere too.
    model.fit(dialog_dataset(dialogs[:1]), verbose=0)
    assert {"warehouse", SURNAME} <= set(model.tokenizer.vocabulary)
    model.fit(dialog_dataset(dialogs).repeat(), steps_per_epoch=1, verbose=0)
    assert found_in(*published(model, tmp_path), wanted=(*SECRETS, "warehouse")) == ["warehouse"]
    assert SURNAME in tokenizer.vocabulary, "the caller's tokenizer is left as it was"


def test_a_word_that_was_left_out_is_never_written():
    model = HRED(Tokenizer(["", "tea"]), units=4, embedding_dim=4)
    model.words.bias.assign([0, 0, 0, 50, 0])
    assert model.generate([""], min_length=2, max_length=2)[0]["reply"] == "Tea tea"


def test_allow_private_keeps_the_details_that_recur_but_no_rare_word():
    texts = ["See https://help.example now.", "See https://help.example", "or https://once.example"]
    model = HRED(Tokenizer.from_texts(texts), units=4, embedding_dim=4, answers={"allow_private": True})
    assert set(model.tokenizer.vocabulary) == {"see", "https://help.example"}


def dialogs_of(*rows, ids=()):
    names = [*ids, *[""] * len(rows)]
    return [Dialog(tuple(map(Turn, texts)), name) for texts, name in zip(rows, names, strict=False)]


@pytest.mark.parametrize(
    ("dialogs", "recurring"),
    [
        (dialogs_of(["a", "b"], ["a", "c"]), {"a"}),
        (dialogs_of(["a", "b"], ["a", "c"], ids=["7", "7"]), set()),  # the branches of a thread
        (dialogs_of(["a", "b"], ["b", "c"], ["c", "d"]), set()),  # pairs from one conversation
        (dialogs_of(["a", "b"], ["a", "b", "c", "d"], ["x", "d"]), {"d"}),  # contexts that grow
        (dialogs_of(*[["a", "b"]] * 4), set()),
        (dialogs_of(*[["a", "b"]] * 5), {"a", "b"}),
    ],
)
def test_what_counts_as_one_conversation(dialogs, recurring):
    found = Recurrence()
    for origin, turn in turns_by_origin(dialogs):
        found.add(origin, [turn.text])
    assert found.recurring == recurring


def test_training_further_leaves_out_the_earlier_models_rare_and_private_words(capsys):
    earlier = Tokenizer(["tea", SURNAME, "@zuzka", "rain"])
    before, now = (
        dialogs_of(["tea @zuzka", SURNAME], ["tea @zuzka"], ["rain"]),
        dialogs_of(["rain now"], ["more rain"]),
    )
    version = mock.Mock(report={"kind": "chat", "artifacts": {"trained": {"release": "0.3.0"}}})
    version.artifact().splits = {"train": before}
    training = Training(None, version, mock.Mock(tokenizer=earlier))
    words = dialog_vocabulary(Data({"train": now}, {}), VocabularySettings(), training)
    assert words == ["tea", "", "", "rain"]
    assert "2 rare or private words" in capsys.readouterr().err


def test_mined_replies_and_cluster_names_hold_no_detail():
    dialogs = dialogs_of(*([f"Hi {n}", "Ask @help_24 at shop.example/faq or help.com"] for n in range(5)))
    assert "Ask {name} at {link} or {link}" in [reply.text for reply, _ in mine_replies(dialogs, "", [])]
    names = fit_computed(dialogs_of(["@zuzka hi"], ["@zuzka hi!!", "bye"], [SURNAME]), ["cluster"]).clusters
    assert {name.split("_")[0] for name in names} == {"hi"}


def stored_run(name, folder):
    with tarfile.open(RELEASES / f"0.3.0/{name}.tar.xz") as files:
        files.extractall(folder, filter="data")
    return folder


def test_an_earlier_intent_model_loses_its_words_when_it_is_saved_again(tmp_path):
    run = stored_run("intent", tmp_path / "run")
    load_model(run / "model.keras", 0).save(tmp_path / "again.keras")
    assert found_in(run / "model.keras", wanted=["chess"]) == ["chess"]
    assert found_in(tmp_path / "again.keras", wanted=["chess"]) == []


def test_an_earlier_tagger_is_screened_when_it_is_trained_further(tmp_path):
    rows = [
        [{"text": f"Do you swim {n}?", "act": "question"}, {"text": "I do.", "act": "inform"}] for n in "abcd"
    ]
    (data := tmp_path / "new.jsonl").write_text("\n".join(json.dumps({"turns": row}) for row in rows))
    earlier = stored_run("tagger", tmp_path / "earlier")
    for path in earlier.glob("artifacts/features-*/train.jsonl"):
        path.write_text(path.read_text().replace("chess", "draughts"))
    flags = ["--validation", data, "--init-from", earlier, "--out", run := tmp_path / "run"]
    train("tagger", data, *flags, settings={"fit.epochs": 1, "data.test_fraction": 0})
    assert found_in(run / "serving", run / "model.keras", wanted=["chess", "jazz", "swim"]) == [
        "jazz",
        "swim",
    ]
