"""The commands on real models, made by the shipped recipe from small corpora."""

import csv
import io
import json
import os
import pty
import random
import re
import select
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import openpyxl
import pytest
from click.testing import CliRunner

import tfdialog
from tfdialog.cli.asking import highlighted
from tfdialog.cli.main import cli
from tfdialog.data.corpus import open_corpus
from tfdialog.data.rows import read_rows
from tfdialog.inference import batches, predictor
from tfdialog.inference.predictor import cached_predictor
from tfdialog.runs.folder import find_saved_model
from tfdialog.server import Server

RECIPE = Path(__file__).parents[2] / "pipelines" / "raw-to-chat.toml"
THINGS = ["tea", "rice", "jazz", "chess", "rain", "snow", "cats", "dogs", "films", "maps", "trains", "books"]


def invoke(*args, stdin=None, status=0):
    result = CliRunner().invoke(cli, list(map(str, args)), input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def model_of(run):
    """The copy that the commands load, since loading an export takes seconds."""
    return cached_predictor(str(find_saved_model(run).resolve()))


def write_dialogs(path, count, label=None):
    chance, rows = random.Random(0), []
    for number in range(count):
        turns = []
        for _ in range(4):
            asks, likes, thing = chance.random() < 0.5, chance.random() < 0.5, chance.choice(THINGS)
            verb = "love" if likes else "hate"
            labels = {
                "act": "question" if asks else "inform",
                "sentiment": "positive" if likes else "negative",
            }
            text = f"Do you {verb} {thing}?" if asks else f"I {verb} {thing}."
            turns.append({"text": text} | ({label: labels[label]} if label else {}))
        rows.append(
            {
                "id": f"{number:03}",
                "split": {0: "test", 1: "validation"}.get(number % 10, "train"),
                "turns": turns,
            }
        )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipe")
    changes = {
        "acts.data": write_dialogs(folder / "acts.jsonl", 100, "act"),
        "sentiment.data": write_dialogs(folder / "sentiment.jsonl", 100, "sentiment"),
        "labelled.data": write_dialogs(folder / "raw.jsonl", 120),
        **{"model.units": 24, "model.embedding_dim": 16, "model.form": "text", "model.dropout": 0},
        **{"fit.epochs": 8, "fit.batch_size": 8, "fit.learning_rate": 0.02, "rl.steps": 0},
        **{"answers.measured_replies": 8, "answers.forced_replies": 4, "answers.taggers.act": "@acts"},
    }
    arguments = ["run", RECIPE, "--out", folder / "out", *(f"--set={k}={v}" for k, v in changes.items())]
    assert "test.perplexity" in invoke(*arguments).stdout
    again = invoke(*arguments).stderr
    assert "annotations: unchanged" in again and "epoch" not in again and "exporting" not in again
    return folder / "out"


def test_the_recipes_chat_model_obeys_attributes_that_only_taggers_gave_it(made):
    forced = {
        act: lines(
            invoke("predict", made / "chat", "--attribute", f"act={act}", stdin="I love tea.\n").stdout
        )[0]
        for act in ("question", "inform")
    }
    assert forced["question"]["reply"].endswith("?") and forced["inform"]["reply"].endswith(".")
    assert json.loads((made / "chat/report.json").read_text())["labels"]["act_model_labelled"] == 96 * 4
    assert forced["question"]["attributes"]["act"] == "question"
    assert forced["question"]["attributes"]["sentiment"] in ("positive", "negative")


def test_a_server_answers_from_the_recipes_run(made):
    with Server([made / "chat"], rest_api_port=0, port=0) as server:
        address = f"{server.url}/v1/models/chat:predict"
        with urllib.request.urlopen(address, json.dumps({"instances": ["I love tea."]}).encode()) as response:
            (answer,) = json.load(response)["predictions"]
    assert answer["reply"] == model_of(made / "chat").predict(["I love tea."])[0]["reply"]


def test_evaluate_repeats_the_runs_report(made):
    measured = json.loads(invoke("evaluate", made / "acts", made.parent / "acts.jsonl", "--json").stdout)
    reported = json.loads((made / "acts/report.json").read_text())["test"]
    assert {name: measured[name] for name in reported} == pytest.approx(reported)
    assert sum(figures["examples"] for figures in measured["classes"].values()) == measured["turns"]
    assert measured["accuracy"] == 1
    assert "no labelled rows" in invoke("evaluate", made / "acts", made.parent / "raw.jsonl", status=2).stderr


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "xlsx"])
def test_annotations_keep_splits_and_own_labels_and_read_back(made, tmp_path, suffix):
    out, source = tmp_path / f"out.{suffix}", made.parent / "sentiment.jsonl"
    taggers = [f"--tagger=act={made / 'acts'}", f"--tagger=sentiment={made / 'acts'}"]
    assert "400 turns kept the sentiment" in invoke("annotate", source, *taggers, "--out", out).stderr
    before, acts, after = (open_corpus(path).splits for path in (source, made.parent / "acts.jsonl", out))
    assert list(after) == ["train", "validation", "test"]
    for name, dialogs in after.items():
        own, true = ([turn for dialog in part[name] for turn in dialog.turns] for part in (before, acts))
        expected = [(a.text, a.labels | b.labels) for a, b in zip(own, true, strict=True)]
        assert [(turn.text, turn.labels) for dialog in dialogs for turn in dialog.turns] == expected
    if suffix == "jsonl":
        marks = [turn["model_labelled"] for dialog in lines(out.read_text()) for turn in dialog["turns"]]
        assert all(list(mark) == ["act"] and 0.5 < mark["act"] <= 1 for mark in marks)


def test_a_second_annotation_keeps_the_marks_of_the_first(made, tmp_path):
    invoke(
        "annotate", made.parent / "raw.jsonl", f"--tagger=act={made / 'acts'}", "--out", tmp_path / "one.csv"
    )
    invoke(
        "annotate", tmp_path / "one.csv", f"--tagger=again={made / 'acts'}", "--out", tmp_path / "two.jsonl"
    )
    for dialog in lines((tmp_path / "two.jsonl").read_text()):
        assert all(list(turn["model_labelled"]) == ["act", "again"] for turn in dialog["turns"])


def test_beams_processes_give_what_one_process_gives(made, tmp_path, monkeypatch):
    pytest.importorskip("apache_beam")
    monkeypatch.setattr(batches, "_SHARD_ROWS", 256)
    corpus = write_dialogs(tmp_path / "raw.jsonl", 600)
    (tmp_path / "texts.txt").write_text("".join(f"Do you love {n} cats?\n" for n in range(600)))
    for flags, command in (
        (
            "--direct_num_workers=2 --direct_running_mode=multi_processing",
            ["annotate", corpus, f"--tagger=act={made / 'acts'}"],
        ),
        ("", ["predict", made / "acts", tmp_path / "texts.txt"]),
    ):
        invoke(*command, "--out", tmp_path / "alone.jsonl")
        invoke(*command, "--out", tmp_path / "shared.jsonl", "--beam", flags)
        assert (tmp_path / "shared.jsonl").read_bytes() == (tmp_path / "alone.jsonl").read_bytes()
    assert not list(tmp_path.glob(".*"))


SHEET = 'id;Text;label\n007;"=1+1";NA\n008;;x\n009;"Do you love\ntea?";\n'


def test_predict_answers_every_row_in_order(made, tmp_path):
    (tmp_path / "in.csv").write_text(SHEET)
    answers = lines(invoke("predict", made / "acts", tmp_path / "in.csv").stdout)
    assert [bool(answer["error"]) for answer in answers] == [False, True, False]
    assert set(answers[0]["probabilities"]) == {"inform", "question"}


def test_predict_keeps_every_column_and_overwrites_none(intent_export, tmp_path):
    (tmp_path / "in.csv").write_text(SHEET)
    invoke("predict", intent_export, tmp_path / "in.csv", "--out", tmp_path / "out.xlsx")
    header, *rows = openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_rows()
    table = [{name.value: cell for name, cell in zip(header, row, strict=True)} for row in rows]
    assert [row["id"].value for row in table] == ["007", "008", "009"]
    assert (table[0]["Text"].value, table[0]["Text"].data_type, table[0]["label"].value) == (
        "=1+1",
        "s",
        "NA",
    )
    expected = model_of(intent_export).predict(["=1+1", "", "Do you love\ntea?"])
    assert [row["predicted_label"].value for row in table] == [answer["label"] for answer in expected]
    assert table[1]["abstain"].value is True


def test_a_sheet_has_the_columns_for_people_and_the_rest_on_request(intent_export, tmp_path):
    (tmp_path / "in.csv").write_text(f"text\nhello there\n{'play a song ' * 20}\n")

    def columns(name, *flags):
        result = invoke("predict", intent_export, tmp_path / "in.csv", "--out", tmp_path / name, *flags)
        assert ("1 rows were too long" in result.stderr) == (name == "few.csv")
        return read_rows(tmp_path / name).columns

    assert columns("few.csv") == ["text", "label", "confidence", "abstain", "abstain_reason", "labels"]
    everything = columns("all.csv", "--all-columns")
    assert {"probabilities", "truncated", "kept_text"} <= set(everything) == set(columns("all.jsonl"))
    assert "weight" in columns("explained.csv", "--explain")


@pytest.mark.parametrize("moment", ["find_damage", "start_tensorflow"])
def test_predict_follows_a_rollback_while_it_starts(intent_export, tmp_path, monkeypatch, moment):
    for version in ("1", "2"):
        shutil.copytree(intent_export, tmp_path / "model" / version)
    usual = getattr(predictor, moment)

    def withdrawing(*arguments):
        shutil.rmtree(tmp_path / "model/2", ignore_errors=True)
        return usual(*arguments)

    monkeypatch.setattr(predictor, moment, withdrawing)
    result = invoke("predict", tmp_path / "model", stdin="hello there\n")
    assert lines(result.stdout)[0]["label"] == "greet" and "version 2 was withdrawn" in result.stderr


def test_explain_gives_offsets_in_the_text_as_written(intent_export):
    text = "Ça  va, 👍 friend"
    (answer,) = lines(invoke("predict", intent_export, "--explain", stdin=f"{text}\n").stdout)
    spans = [text[begin:end] for begin, end in zip(answer["begin"], answer["end"], strict=True)]
    assert spans == ["Ça", "va", ",", "👍", "friend"]
    assert len(answer["keep"]) == len(answer["vacuity"]) == 5


def test_words_are_shaded_by_weight_and_control_characters_are_not_passed_on():
    words = {"label": "x", "begin": [0, 8, 12], "end": [2, 11, 15], "keep": [True, False, True]}
    shown = highlighted("no \x1b[2J way out", words | {"weight": [2.0, 0.0, 0.5]})
    assert re.findall(r"48;5;(\d+)m\S*?m(\w+)", shown) == [("220", "no"), ("230", "out")]
    assert "\x1b[2mway" in shown and "\x1b[2J" not in shown
    assert highlighted("no \x1b[2J way out", words).count("48;5;220m") == 2, "an old export has no weights"


def test_on_a_terminal_a_line_is_explained_before_the_input_ends(intent_export):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "tfdialog", "predict", intent_export, "--explain"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=terminal, stderr=subprocess.PIPE) as process:
        os.close(terminal)
        process.stdin.write(b"hello there\n")
        process.stdin.flush()
        assert select.select([screen], [], [], 120)[0]
        shown = os.read(screen, 4096).decode()
        assert process.communicate()[1] == b""
    os.close(screen)
    assert process.returncode == 0
    assert "\x1b[" in shown and "hello" in shown and "{" not in shown


def test_chat_remembers_its_turns_and_can_be_steered(made):
    script = "I love tea.\n/set act=question\nI hate rain.\n/reset\n/set act=inform\n\n/quit\nunread\n"
    first, second, opening = invoke("chat", made / "chat", stdin=script).stdout.splitlines()
    model = model_of(made / "chat")
    expected = model.predict(
        ["I love tea.", f"I love tea.\n{first}\nI hate rain.", ""],
        "generate",
        attributes=["", "act=question", "act=inform"],
    )
    assert [first, second, opening] == [answer["reply"] for answer in expected]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["predict", "chat", "--attribute", "act=shout"],
            "no value 'shout'. The values are: inform, question",
        ),
        (["predict", "chat", "--attribute", "mood=glad"], "no attribute 'mood'"),
        (["chat", "chat", "--option", "temperature=hot"], "temperature must be a number"),
        (["predict", "chat", "--explain"], "--explain is for intent models"),
        (["predict", "acts", "--attribute", "act=inform"], "for chat models"),
        (["chat", "acts"], "cannot chat"),
    ],
)
def test_what_a_model_cannot_do_is_refused_before_any_answer(made, arguments, message):
    result = invoke(arguments[0], made / arguments[1], *arguments[2:], stdin="Hi\n", status=2)
    assert message in result.stderr and result.stdout == ""


@pytest.fixture(scope="module")
def blank(made, chat_export):
    """A sheet for the recipe's chat model against another, with its key beside it."""
    runs, sheet = [made / "chat", chat_export], made.parent / "ab.csv"
    invoke("compare", "sheet", *runs, made.parent / "raw.jsonl", "--out", sheet, "--items", 10)
    return sheet


@pytest.fixture
def comparison(blank, tmp_path):
    for path in (blank, blank.with_suffix(".key.json")):
        shutil.copy(path, tmp_path)
    return list(csv.DictReader(io.StringIO(blank.read_text("utf-8-sig"))))


def fill(path, rows, relevance, diversity):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(
            row | {"relevance": relevance(row), "diversity": diversity(row)} for row in reversed(rows)
        )
    return path


def test_a_blind_sheet_is_tallied_for_the_run_whose_replies_were_chosen(made, comparison, tmp_path):
    replies = model_of(made / "chat").predict([row["context"] for row in comparison])
    side = {
        row["item"]: "A" if row["A"] == ours["reply"] else "B"
        for row, ours in zip(comparison, replies, strict=True)
    }
    assert sorted(side.values()) == ["A"] * 5 + ["B"] * 5
    assert list(comparison[0]) == ["item", "context", "A", "B", "relevance", "diversity"]
    sheets = [
        fill(tmp_path / "one.csv", comparison, lambda row: side[row["item"]].lower(), lambda _: " Tie "),
        fill(tmp_path / "two.csv", comparison, lambda row: side[row["item"]], lambda _: "A"),
        fill(tmp_path / "three.csv", comparison, lambda row: "AB"[side[row["item"]] == "A"], lambda _: ""),
    ]
    result = json.loads(invoke("compare", "tally", tmp_path / "ab.key.json", *sheets, "--json").stdout)
    counts = {
        name: [result[name][k] for k in ("wins", "losses", "ties", "unjudged")]
        for name in ("relevance", "diversity")
    }
    assert counts == {"relevance": [20, 10, 0, 0], "diversity": [5, 5, 10, 10]}
    assert (result["relevance"]["p_value"], result["diversity"]["p_value"]) == pytest.approx((2 / 2**10, 1))


def test_sheets_that_would_miscount_are_refused(made, comparison, tmp_path):
    def refusal(*sheets):
        return invoke("compare", "tally", tmp_path / "ab.key.json", *sheets, status=2).stderr

    def sheet(rows, verdict="A"):
        return fill(tmp_path / "filled.csv", rows, lambda _: verdict, lambda _: verdict)

    assert "no verdicts" in refusal(tmp_path / "ab.csv")
    assert "relevance must be A, B or tie, not 'maybe'" in refusal(sheet(comparison, "maybe"))
    assert "stands twice" in refusal(sheet(comparison * 2))
    assert "not in this key" in refusal(sheet([comparison[0] | {"item": "s000000-1"}]))
    assert "given twice" in refusal(sheet(comparison), tmp_path / "filled.csv")
    again = [
        "compare",
        "sheet",
        made / "chat",
        made / "chat",
        made.parent / "raw.jsonl",
        "--out",
        tmp_path / "ab.csv",
    ]
    assert "exists already" in invoke(*again, status=2).stderr
    invoke(*again, "--force", "--items", 2)
    assert len(json.loads((tmp_path / "ab.key.json").read_text())["first_side"]) == 2


@pytest.mark.parametrize("command", ["predict", "triage", "annotate"])
def test_a_command_replaces_its_own_sheet_but_an_edited_one_only_by_force(
    made, intent_export, tmp_path, command
):
    source, out = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text("dialog_id,text\n1,hello there\n1,play a song\n")
    model = f"--tagger=act={made / 'acts'}" if command == "annotate" else intent_export
    arguments = [command, model, source, "--out", out]
    invoke(*arguments)
    invoke(*arguments)
    written = out.read_bytes()
    out.write_bytes(edited := written.replace(b"hello", b"hallo"))
    assert "--force" in invoke(*arguments, status=2).stderr and out.read_bytes() == edited
    invoke(*arguments, "--force")
    assert out.read_bytes() == written


def test_replies_that_a_person_added_are_replaced_only_by_force(support_run, tmp_path):
    run, out = tfdialog.Run(support_run), tmp_path / "replies.xlsx"
    run.replies(out)
    count = len(run.replies(out))
    book = openpyxl.load_workbook(out)
    book.active.append(["We are closed on Sundays."])
    book.save(out)
    with pytest.raises(tfdialog.InputError, match="--force"):
        run.replies(out)
    assert openpyxl.load_workbook(out).active.max_row == count + 2
    invoke("replies", support_run, "--out", out, "--force")
    assert openpyxl.load_workbook(out).active.max_row == count + 1


def test_a_rejected_label_is_blank_in_a_triage_sheet_and_the_new_one_counts(intent_export, tmp_path):
    source, out = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text("text,label,answer\nhello there,greet,accept\nplay a song,greet,reject\n")
    invoke("triage", intent_export, source, "--out", out)
    out.write_text(out.read_text("utf-8-sig").replace('"play a song",""', '"play a song","music"'))
    turns = [dialog.turns[0] for dialog in open_corpus(out).splits["train"]]
    assert {turn.text: turn.labels["label"] for turn in turns} == {
        "hello there": "greet",
        "play a song": "music",
    }
