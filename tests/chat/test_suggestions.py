import json
import math
import re
import shutil
from pathlib import Path

import msgspec
import openpyxl
import pytest
from click.testing import CliRunner

import tfdialog
from tests.events import read_events
from tests.guides import Guide
from tests.nn.test_export import ALLOWED_OPS, meta_graph
from tests.support_log import SETTINGS, support_log
from tfdialog import HRED, InputError, Run, Tokenizer
from tfdialog.chat.kind import ChatKind
from tfdialog.chat.suggestions.findings import list_verdict
from tfdialog.chat.suggestions.fitting import ListFitter
from tfdialog.chat.suggestions.reply_lists import _read_sheet
from tfdialog.cli.main import cli
from tfdialog.client import Client
from tfdialog.data.mining import CommonReply
from tfdialog.data.records import Dialog, Turn
from tfdialog.inference.answering import Request
from tfdialog.pairs import best_suggestion
from tfdialog.pipeline.training import configure
from tfdialog.runs.folder import RunFolder
from tfdialog.runs.model_files import load_model, stored_config
from tfdialog.runs.recipe import TrainStep
from tfdialog.server import Server
from tfdialog.text.turns import context_turns, exchanges
from tfdialog.text.words import as_tensor

BALANCE, HELP = "What is my balance?", "I need help."
STRANGE = "Penguins waddle across frozen lakes"
BRANDS = {"acme": "Send us your order number.", "globex": "Please call the depot."}
MINED = {
    "Have a nice day.",
    "Your balance is {amount}.",
    "Shall I send {amount} to {name}?",
    "We open at {time}.",
    "Which card is it about?",
    "Which loan is it about?",
}


@pytest.fixture(scope="module")
def run(support_run):
    return tfdialog.load(support_run)


def invoke(*arguments, **options):
    result = CliRunner().invoke(cli, list(map(str, arguments)), **options)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_written_replies_hold_placeholders_and_never_a_digit_or_a_name(run, support_run):
    assert run.predict([BALANCE], "generate")[0]["reply"] == "Your balance is {amount}."
    assert {"Ana", "7"} <= set(load_model(support_run / "model.keras", 0).tokenizer.vocabulary)
    options = [f"temperature=10;top_k=500;min_length=20;seed={seed}" for seed in range(30)]
    rows = run.predict(["Send $45 to Ana."] * 30, "generate", options=options)
    assert all(row["reply"] and not re.search(r"\d|Ana|Carl|_", row["reply"]) for row in rows)


def test_a_phone_number_made_of_allowed_numbers_does_not_pass():
    model = HRED(Tokenizer(["800"]), units=4, embedding_dim=4)
    asked = {"min_length": 3, "max_length": 3, "no_repeat": 0}
    assert model.generate([""], **asked)[0]["reply"] == "{phone}"
    model.answers = msgspec.structs.replace(model.answers, allow_private=True)
    assert model.generate([""], **asked)[0]["reply"] == "800 800 800"


def test_three_mined_replies_of_different_acts_are_suggested(run):
    (row,) = run.predict([BALANCE], suggest=True)
    assert row["suggestions"][0] == "Your balance is {amount}." and row["attributes"][0] == {"act": "inform"}
    assert len(set(row["suggestions"]) & MINED) == 3 and not row["abstain"]
    assert row["scores"] == sorted(row["scores"], reverse=True)
    assert {row["text"] for row in run.replies()} == MINED


def test_spread_trades_a_second_reply_of_one_act_for_another_act(run):
    plain, spread = run.predict([HELP] * 2, suggest=True, options=["spread=0", "spread=20"])
    assert [own["act"] for own in plain["attributes"][:2]] == ["request", "request"]
    assert spread["attributes"][1] != spread["attributes"][0]


def test_a_placeholder_is_filled_only_where_the_conversation_settles_it(run):
    contexts = ["Send $45 to Bo.", "Send $45 to Bo.\nSend $50 to Bo.", f"I spent $45. {BALANCE}"]
    rows = run.predict(contexts, suggest=True, attributes=["", "act=confirm", ""])
    assert [row["suggestions"][0] for row in rows] == [
        "Shall I send $45 to {name}?",
        "Shall I send {amount} to {name}?",
        "Your balance is {amount}.",
    ]


def test_a_forced_attribute_is_obeyed_and_a_bad_row_leaves_the_others(run):
    forced, unknown, bad_option = run.predict(
        [BALANCE] * 3, suggest=True, attributes=["act=goodbye", "act=thank", ""], options=["", "", "beam=2"]
    )
    assert forced["suggestions"] == ["Have a nice day."]
    assert "The values are: confirm, goodbye, inform, request." in unknown["error"]
    assert "no option 'beam'" in bad_option["error"] and bad_option["suggestions"] == []


def test_it_abstains_on_a_strange_or_empty_context_and_still_suggests(run):
    for row in run.predict([STRANGE, ""], suggest=True):
        assert (row["abstain"], row["abstain_reason"]) == (True, "too little evidence")
        assert len(row["suggestions"]) == 3 and row["vacuity"] > 0.9
    assert run.report["validation"]["coverage"] >= 0.9


def test_a_reply_that_training_held_with_its_placeholders_is_not_unseen(run):
    """The first exchanges of four dialogs in six were learned, and two of those four hold a placeholder."""
    assert run.report["validation"]["unseen_fraction"] == pytest.approx(8 / 12, abs=0.04)


def test_the_other_speakers_attribute_is_read_or_supplied_but_is_no_control(run):
    assert run.description["attributes"] == {"act": ["confirm", "goodbye", "inform", "request"]}
    assert run.description["limits"]["context_turns"] == 6
    assert list(run.description["context_attributes"]) == ["intent"]
    rows = run.predict([BALANCE] * 10, "generate", options=[f"temperature=5;seed={n}" for n in range(10)])
    assert {row["attributes"]["intent"] for row in rows} == {"balance"}
    supplied, replies = ["intent=card", "intent=loan"], ["Which card is it about?", "Which loan is it about?"]
    assert [row["reply"] for row in run.predict([HELP] * 2, "generate", attributes=supplied)] == replies
    rows = run.predict([HELP] * 2, suggest=True, attributes=supplied)
    assert [row["suggestions"][0] for row in rows] == replies


def test_the_default_signature_gives_the_best_suggestion_or_stays_silent(run):
    contexts = [BALANCE, "Send $45 to Bo.", STRANGE]
    rows, suggested = run.predict(contexts), run.predict(contexts, suggest=True)
    assert [row["reply"] for row in rows] == ["Your balance is {amount}.", "Shall I send $45 to {name}?", ""]
    assert rows == list(map(best_suggestion, suggested))
    assert (rows[2]["abstain"], rows[2]["abstain_reason"]) == (True, "too little evidence")
    assert run.predict([STRANGE], "generate")[0]["reply"]


def test_the_commands_keep_to_the_list_unless_a_decoding_option_is_given(support_run):
    def predicted(text, *flags):
        return json.loads(invoke("predict", support_run, *flags, input=f"{text}\n"))["reply"]

    assert predicted(STRANGE) == predicted(STRANGE, "--attribute=act=inform") == ""
    assert predicted("Send $45 to Bo.", "--attribute=act=confirm") == "Shall I send $45 to {name}?"
    assert predicted(STRANGE, "--option=beam=1")
    typed = [
        STRANGE,
        "/reset",
        "Send $45 to Bo.",
        "/reset",
        "/set beam=1",
        STRANGE,
        "/reset",
        "/set beam=",
        STRANGE,
    ]
    silent, approved, written, again = invoke("chat", support_run, input="\n".join(typed)).splitlines()
    assert (silent, approved, again) == ("", "Shall I send $45 to {name}?", "") and written


def test_the_client_keeps_to_the_list_unless_a_decoding_option_is_given(support_run):
    with Server([support_run], rest_api_port=0, port=0) as server, Client(server.url) as client:
        assert client.reply("support", ["Send $45 to Bo."]).reply == "Shall I send $45 to {name}?"
        assert client.reply("support", [STRANGE], beam=1).reply
        conversation = client.conversation("support")
        assert (conversation.say(STRANGE).reply, conversation.history) == ("", [STRANGE])


def test_the_export_has_only_portable_ops(support_run):
    functions = meta_graph(support_run / "serving" / "1").graph_def.library.function
    assert {node.op for function in functions for node in function.node_def} - ALLOWED_OPS == set()


def test_the_guides_commands_run_after_its_training(support_run, tmp_path, monkeypatch):
    guide = Guide("suggest-replies", tmp_path, done=1)
    shutil.copytree(support_run, tmp_path / "runs/support")
    monkeypatch.chdir(tmp_path)
    guide.do("tfdialog replies")
    book = openpyxl.load_workbook("replies.xlsx")
    assert list(book.active.values)[:2] == [("text", "count", "act"), ("Have a nice day.", 72, "goodbye")]

    # The edited sheet is published as it is worded, and outlives its file.
    own = ["Your balance is  {amount}, dear {name} 🙂", "Goodbye,\nand have a nice day!"]
    book.active.delete_rows(2, len(MINED))
    for row in ([own[0]], [own[1], None, "Goodbye"], [own[0]]):
        book.active.append(row)
    book.save("replies.xlsx")
    guide.do("export")
    Path("replies.xlsx").unlink()
    assert not Run("runs/support").export().is_new

    answer = json.loads(guide.do("--suggest"))
    assert (answer["suggestions"], answer["attributes"][1]) == (own, {"act": "goodbye"})
    with pytest.raises(InputError, match="No approved reply has these attributes"):
        Request.checked(Path("runs/support/serving/2"), {"act": "request"}, {}, suggest=True)

    # The model never learned these wordings, so only the list can have given them.
    assert Run("runs/support").predict([BALANCE])[0]["reply"] == own[0]
    assert json.loads(invoke("predict", "runs/support", input=f"{BALANCE}\n"))["reply"] == own[0]

    printed = []
    with guide:
        guide.serve(lambda: printed.append(guide.do("Client")))
    assert printed == [f"{own}\n"]


@pytest.fixture(scope="module")
def quick_run(tmp_path_factory):
    """A run with a list from the start. The list has nothing for a question about the balance."""
    folder = tmp_path_factory.mktemp("quick")
    (folder / "list.txt").write_text("\n".join(sorted(MINED - {"Your balance is {amount}."})))
    log = support_log(150)
    for row in log[3::6]:
        row["turns"][1]["text"] += " See https://bank.example/hours for more."
    asked = {"reply_as": "agent", "replies": folder / "list.txt", "validation": support_log(60, 1)}
    settings = {"data.test_fraction": 0, "answers.coverage": 0.99}
    return tfdialog.train("chat", log, folder / "run", set=settings, **asked)


def test_with_a_list_no_decoder_is_trained_and_generate_says_how_to_get_one(quick_run, run):
    assert not isinstance(load_model(quick_run.folder / "model.keras", 0), HRED)
    assert (quick_run.description["decoder"], run.description["decoder"]) == (False, True)
    (row,) = quick_run.predict([HELP], "generate")
    assert "again without --replies" in row["error"] and row["reply"] == ""
    assert row.keys() == run.predict([HELP], "generate")[0].keys()
    (row,) = quick_run.predict(["Send $45 to Bo."])
    assert (row["reply"], row["attributes"]) == ("Shall I send $45 to {name}?", {"act": "confirm"})
    for asked, message in (
        ({"replies": "none"}, "needs --replies"),
        ({"set": {"answers.beam": 2}}, "no effect"),
    ):
        with pytest.raises(InputError, match=message):
            Run(quick_run.folder).export(**asked)


def test_it_is_silent_on_a_familiar_conversation_for_which_the_list_has_nothing(quick_run):
    rows = quick_run.predict([BALANCE, f"I spent $45. {BALANCE}", "When do you open?"], suggest=True)
    assert [row["abstain"] for row in rows] == [True, True, False]


def test_the_report_judges_the_list_by_what_is_shown(quick_run):
    """Of twelve turns, two state a balance, and six say goodbye. The three commonest match eight."""
    figures = quick_run.report["validation"]
    assert figures["list_coverage"] == pytest.approx(10 / 12) and figures["coverage"] <= 10 / 12
    assert figures["match_rate"] == figures["suggested_act"] == figures["coverage"] > 0.7
    assert figures["match_rate_commonest"] == pytest.approx(9 / 12, abs=0.09)
    page = (quick_run.folder / "report.html").read_text()
    assert "the approved list covers 83%" in page and "agent: have a nice day." in page.lower()
    assert "(silent: too little evidence)" in page


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "So the model beats"),
        ({"beats_commonest": False}, "not clearly"),
        ({"list_coverage": 0.05}, "unlike"),
    ],
)
def test_the_verdict_warns_unless_the_model_beats_the_commonest(quick_run, changes, words):
    verdict = list_verdict(quick_run.report["validation"] | {"beats_commonest": True} | changes, "test")
    assert words in verdict.text and verdict.warning == bool(changes)


def test_the_sheet_has_a_shared_link_which_the_model_never_stores(quick_run, tmp_path):
    row = next(row for row in quick_run.replies() if row["link"])
    assert (row["text"], row["link"]) == (
        "We open at {time}. See {link} for more.",
        "https://bank.example/hours",
    )
    run = Run(shutil.copytree(quick_run.folder, tmp_path / "run")).export(replies="mined")
    assert run.predict(["When do you open?"])[0]["reply"] == row["text"]
    assert "bank.example" not in json.dumps(stored_config(run.folder / "model.keras"))


def test_the_ranker_is_logged_on_training_and_validation_data(quick_run):
    for part in ("train", "validation"):
        events = read_events(quick_run.folder, f"logs/trained-*/{part}")
        assert len(losses := events.series["ranker/loss"].values()) == 8 and 0 < min(losses) < math.log(100)


@pytest.fixture(scope="module")
def brands(quick_run):
    """A fitter for a log in which only the handle of the first turn, far back, decides the last reply."""
    model = load_model(quick_run.folder / "model.keras", 0)
    log = []
    for n in range(40):
        brand = ("acme", "globex")[n % 2]
        texts = [
            f"@{brand} @user{n} parcel",
            "Hello.",
            "It is late.",
            "Since when?",
            "Monday.",
            BRANDS[brand],
        ]
        log.append(Dialog(tuple(Turn(text, {}, "agent" * (k % 2)) for k, text in enumerate(texts))))
    return ListFitter(model.ranker, model.space, log, list(exchanges(log, 6, "agent")), "agent")


def test_a_common_handle_decides_from_any_turn_and_a_customers_handle_is_not_kept(brands):
    approved = brands.fit([CommonReply(text) for text in BRANDS.values()])
    common = brands.ranker.text_features(["@acme @globex"]).words.values.numpy()
    assert sorted(approved.handles) == sorted(common)
    contexts = [f"@{brand} parcel\nHello.\nIt is late.\nSince when?\nMonday." for brand in BRANDS]
    turns, _ = context_turns(as_tensor(contexts), 12)
    features = brands.ranker.features(turns.text)
    ranked = brands.ranker.context_vectors(features, turns.windows)
    _, chances, _ = approved.scores(ranked, features, turns.windows)
    assert chances[0, 0] > 2 * chances[0, 1] and chances[1, 1] > 2 * chances[1, 0]


def test_neither_a_rare_word_nor_the_handle_of_one_threads_branches_counts(brands):
    turns = [
        (f"@ana parcel {'zebra' * (n == 0)}" if n % 2 == 0 else "hello", f"Sorry {n}.") for n in range(12)
    ]
    log = [Dialog((Turn(asked), Turn(said, {}, "agent")), "thread") for asked, said in turns]
    fitter = ListFitter(brands.ranker, brands.space, log, list(exchanges(log, 2, "agent")), "agent")
    word, rare = fitter.idf[brands.ranker.text_features(["parcel zebra"]).words.values % len(fitter.idf)]
    assert rare == 0 and word > 0
    assert fitter.handles == []


def test_the_fit_counts_less_for_a_list_of_the_logs_own_sentences(brands):
    own, macros = (list(map(CommonReply, texts)) for texts in (BRANDS.values(), ["Bear with us.", "Sorry!"]))
    assert (brands.fit(own).fit_weight, brands.fit(macros).fit_weight) == (pytest.approx(0.3), 1.0)


def test_a_sheets_row_of_totals_is_no_reply(tmp_path, capsys):
    (tmp_path / "replies.csv").write_text("text,count\nYour total is {amount}.,7\nBye.,5\nTotal,12\n")
    assert [reply.text for reply in _read_sheet(str(tmp_path / "replies.csv"), {})] == [
        "Your total is {amount}.",
        "Bye.",
    ]
    assert "'Total' is taken for the sum" in capsys.readouterr().err


def test_the_stored_recipe_of_a_run_with_no_decoder_gives_the_same_settings(quick_run):
    version = RunFolder.open(quick_run.folder).published()
    assert configure(version.step)[0].settings == version.settings


@pytest.mark.parametrize(
    ("replies", "settings", "decoder"),
    [
        ("mined", {"answers.coverage": 0.5, "seed": 3}, False),
        ("mined", {"fit.epochs": 2}, True),
        ("mined", {"preset": "paper"}, True),
        ("mined", {"fit.decoder": True}, True),
        ("none", {}, True),
        ("", {}, True),
    ],
)
def test_a_setting_of_the_decoder_brings_it_back(replies, settings, decoder):
    assert (
        configure(TrainStep("chat", "", replies=replies, settings=settings))[0].settings.fit.decoder
        == decoder
    )


def test_the_default_encoder_comes_only_with_reply_as(monkeypatch, tmp_path):
    def stop(step, *_, **__):
        raise LookupError(configure(step)[0].step.encoder)

    monkeypatch.setattr(ChatKind, "default_encoder", "auto")
    monkeypatch.setattr("tfdialog.api.training.run_pipeline", stop)
    for asked, encoder in (
        ({"reply_as": "agent"}, "auto"),
        ({}, ""),
        ({"reply_as": "a", "encoder": "none"}, ""),
    ):
        with pytest.raises(LookupError, match=f"^{encoder}$"):
            tfdialog.train("chat", "log.csv", tmp_path, **asked)


def test_training_again_without_the_flag_keeps_the_list_and_adds_a_decoder(quick_run, tmp_path):
    folder = shutil.copytree(quick_run.folder, tmp_path / "run")
    settings = SETTINGS | {
        "fit.epochs": 1,
        "rl.steps": 0,
        "answers.forced_replies": 0,
        "bless.tolerance": 0.2,
    }
    asked = {"reply_as": "agent", "validation": support_log(30, 1)}
    run = tfdialog.train("chat", support_log(72), folder, set=settings, **asked)
    assert (run.description["decoder"], run.description["approved_replies"]) == (True, len(MINED) - 1)
    assert run.report["checks"][0]["text"].startswith("ranking_auc is")


@pytest.mark.parametrize(
    ("content", "changes", "message"),
    [
        ("text,act\nHello.,greet\n", {}, "row 2: act has no value 'greet'"),
        ("text,act\n,inform\n", {}, "holds no reply"),
        ("text\nDarn it.\n", {"answers.block": "darn"}, "answers.block has 'darn'"),
        (None, {}, "no sheet of replies"),
    ],
)
def test_a_bad_sheet_is_refused(support_run, tmp_path, content, changes, message):
    if content:
        (tmp_path / "replies.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        Run(support_run).export(replies=tmp_path / "replies.csv", set=changes)


def test_without_approved_replies_it_says_how_to_get_them(chat_export):
    with pytest.raises(InputError, match="--replies"):
        tfdialog.load(chat_export).predict([HELP], suggest=True)


@pytest.mark.parametrize(
    ("kind", "asked", "message"),
    [
        ("tagger", {"placeholders": True}, "--placeholders is for chat"),
        ("tagger", {"no_placeholders": True}, "--no-placeholders is for chat"),
        ("chat", {"placeholders": True, "no_placeholders": True}, "not both"),
        ("tagger", {"replies": "mined", "set": {"data.attributes": "act"}}, "--replies is for chat"),
        ("tagger", {"encoder": "minilm", "set": {"model.form": "history"}}, "--encoder has no effect"),
        ("chat", {"set": {"answers.coverage": 0.5}}, "no effect on a chat model without --replies"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(tmp_path, kind, asked, message):
    with pytest.raises(InputError, match=message):
        tfdialog.train(kind, support_log(30), tmp_path / "run", **asked)
