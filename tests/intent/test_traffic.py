import json
import shutil

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_allclose

from tests.guides import Guide
from tests.intent.test_runs import SIZES, invoke, read, write
from tfdialog import InputError, Run, RunFailure, train
from tfdialog.intent.answers import Scores, decide
from tfdialog.intent.calibration import HeldOut, fit_chance, fit_threshold
from tfdialog.intent.linear import Neighbours
from tfdialog.intent.settings import Abstention, Calibration
from tfdialog.nn.abstention import Thresholds, least_precision
from tfdialog.server.metrics import _validation_abstention_rate

SUBJECTS = {"rain": "weather", "jazz": "music", "refund": "money", "pizza": "food"}
FILLERS = ["please", "today", "soon", "again", "now", "there", "maybe", "thanks"]
SMALL = {**SIZES, "fit.epochs": 1, "rl.steps": 0, "data.validation_fraction": 0.3, "data.test_fraction": 0}


def rows(count, seed, outside=0.0, fillers=3):
    """A text that is out of scope has the word `lawyer`, beside that of some class."""
    random, made = np.random.default_rng(seed), []
    for word in random.choice(list(SUBJECTS), count):
        is_outside = random.random() < outside
        words = [word, *random.choice(FILLERS, fillers), *["lawyer"] * is_outside]
        made.append(
            {
                "text": " ".join(random.permutation(words)),
                "label": "off_topic" if is_outside else SUBJECTS[word],
            }
        )
    return made


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")
    return train(
        "intent", rows(300, 0, 0.2), folder / "run", encoder="none", out_of_scope="off_topic", set=SMALL
    )


@pytest.fixture(scope="module")
def checked(learned, tmp_path_factory):
    """A copy of that run after the guide, and the sample, whose file is gone. One of its labels is wrong."""
    folder, traffic = tmp_path_factory.mktemp("checked"), rows(120, 1, 0.5, 4)
    traffic[0]["label"] = "weather" if traffic[0]["label"] != "weather" else "music"
    shutil.copytree(learned.folder, folder / "runs/intent")
    write(folder / "traffic.csv", [["text"], *([row["text"]] for row in traffic)])
    with Guide("check-on-traffic", folder) as guide:
        guide.do("--sample")
        book = openpyxl.load_workbook(folder / "sample.xlsx")
        for cell, label in zip(book.active["B"], ["meant", *(row["label"] for row in traffic)], strict=True):
            cell.value = label
        book.save(folder / "sample.xlsx")
        guide.do("--validation", "--column=label=meant")
        (folder / "sample.xlsx").unlink()
        guide.do("answers.precision=0.8")
    return Run(folder / "runs/intent"), traffic


def test_out_of_scope_rows_teach_the_model_to_abstain_and_are_no_class(learned):
    assert learned.description["labels"] == sorted(SUBJECTS.values())
    inside, outside = learned.predict(["rain today please soon", "rain lawyer today please soon"])
    assert (inside["label"], inside["abstain"]) == ("weather", False)
    assert (outside["abstain"], outside["abstain_reason"]) == (True, "too little evidence")


def test_to_abstain_on_such_a_row_is_right_and_any_label_is_wrong(learned):
    texts = ["rain now soon today", "jazz lawyer now soon today", "pizza now soon today", "lawyer rain now"]
    data = [
        {"text": text, "label": label}
        for text, label in zip(texts, ["weather", *["off_topic"] * 3], strict=True)
    ]
    found = learned.evaluate(data)
    assert (found["examples"], found["out_of_scope_examples"], found["accuracy"]) == (1, 3, 1)
    assert (found["accuracy_with_abstention"], found["coverage"], found["precision"]) == (3 / 4, 1 / 2, 1 / 2)
    assert found["out_of_scope_recall"] == 2 / 3 and not found["unknown_labels"]
    assert found["confusions"] == [{"label": "off_topic", "predicted": "food", "count": 1}]
    renamed = [row | {"label": "spam"} for row in data[1:]]
    assert learned.evaluate(renamed, out_of_scope="spam")["accuracy_with_abstention"] == 2 / 3
    assert learned.evaluate(data[1:2])["out_of_scope_recall"] == 1
    with pytest.raises(InputError, match="Did you mean 'spam'"):
        learned.evaluate(renamed, out_of_scope="SPAM")


def test_a_report_without_traffic_makes_no_claim_about_it(learned):
    page = (learned.folder / "report.html").read_text("utf-8")
    assert "say nothing about live traffic" in page
    assert "tfdialog export RUN --validation sample.xlsx --out-of-scope off_topic" in page


def test_traffic_fits_the_threshold_and_opens_the_report(checked):
    run, traffic = checked
    found, answers = run.report["validation"], run.predict([row["text"] for row in traffic])
    right = [a["label"] == row["label"] for a, row in zip(answers, traffic, strict=True) if not a["abstain"]]
    assert found["examples"] + found["out_of_scope_examples"] == 120
    assert (found["coverage"], found["precision"]) == (len(right) / 120, np.mean(right))
    assert 0.8 <= found["precision_low"] < found["precision"] < 1
    assert _validation_abstention_rate(run.folder / "serving/3") == 1 - len(right) / 120
    page = (run.folder / "report.html").read_text("utf-8")
    for claim in (
        "120 rows of labelled traffic in sample.xlsx",
        "at least 80% of its answers",
        "commonest wrong",
    ):
        assert claim in page
    assert "say nothing about live traffic" not in page


def test_a_precision_that_the_traffic_does_not_earn_publishes_nothing(checked):
    with pytest.raises(
        RunFailure, match=r"precision of 99% on these 120 rows.*promise answers.precision=0\.\d"
    ):
        checked[0].export(set={"answers.precision": 0.99})
    assert Run(checked[0].folder).version == 3


def test_training_again_keeps_the_label_and_the_traffic_but_for_the_rows_that_it_learned(
    checked, tmp_path, capsys
):
    folder, more = shutil.copytree(checked[0].folder, tmp_path / "run"), rows(300, 0, 0.2) + checked[1][:20]
    run = train("intent", more, folder, encoder="none", validation=rows(60, 2, 0.2), set=SMALL)
    said, found = capsys.readouterr().err, run.report["validation"]
    assert "the 120 rows of sample.xlsx" in said and "trained on 20 of the traffic's 120 rows" in said
    assert found["examples"] + found["out_of_scope_examples"] == 100
    assert "off_topic" not in run.description["labels"]
    with pytest.raises(InputError, match="trained on most of"):
        run.export(validation=more)


def test_flags_that_could_have_no_effect_are_refused(learned, tmp_path):
    assert "give --validation FILE" in invoke("export", learned.folder, "--column", "text=said").stderr
    with pytest.raises(InputError, match="is for intent models"):
        train("tagger", rows(9, 0), tmp_path / "run", out_of_scope="off_topic")


def test_triage_marks_what_is_out_of_scope_and_draws_a_sample_that_shows_no_guess(learned, tmp_path):
    texts = ["rain now soon today"] * 150 + [f"lawyer jazz {word}" for word in FILLERS] * 6
    source = write(tmp_path / "live.csv", [["id", "text"], *enumerate(texts)])
    ranked = map(json.loads, invoke("triage", learned.folder, source).stdout.splitlines())
    assert {(row["text"][:4], row["scope"]) for row in ranked} == {("rain", "in"), ("lawy", "out")}
    invoke("triage", learned.folder, source, "--sample", 60, "--out", tmp_path / "sample.csv")
    sample = read(tmp_path / "sample.csv")
    assert list(sample[0]) == ["id", "text", "label"] and len({row["id"] for row in sample}) == 60
    assert 36 <= sum(row["text"] == texts[0] for row in sample) <= 54


def scores_of(logits, nearest):
    logits, ones = np.float32(logits), np.ones(len(logits), np.float32)
    return Scores(logits, 0 * logits, ones, ones < 0, np.float32(nearest), 0 * ones, 0 * logits)


@pytest.mark.parametrize("classes", [2, 3, 12])
def test_vacuity_and_dissonance_leave_the_chance_of_being_right(classes):
    random, truth = np.random.default_rng(0), np.arange(300) % classes
    own = np.eye(classes)[truth]
    scores = scores_of(
        3 * own + random.normal(size=own.shape), 0.3 * own + random.normal(0.4, 0.05, own.shape)
    )
    held_out, rate = HeldOut(scores, truth, truth < 0), np.full(classes, 1 / classes)
    calibration = fit_threshold(fit_chance(held_out), held_out, rate, Abstention()).calibration
    assert np.mean(decide(scores, rate, calibration)["abstain"]) == pytest.approx(0.05)

    chance = 1 - sum(decide(scores, rate, calibration)[name].numpy() for name in ("vacuity", "dissonance"))
    assert chance.mean() == pytest.approx(np.mean(scores.logits.argmax(1) == truth), abs=0.04)

    logits, nearest = np.zeros((3, classes)), np.outer([0.8, 0.8, 0.1], np.ones(classes))
    logits[:, 0], logits[1, 1] = 9, 9
    found = {key: v.numpy() for key, v in decide(scores_of(logits, nearest), rate, calibration).items()}
    assert_allclose(found["belief"].sum(1) + found["vacuity"], 1, atol=1e-5)
    assert found["dissonance"][1] > 0.3 and found["vacuity"][1] < 0.05
    assert found["vacuity"][2] > 0.95 and found["abstain"][2] and not found["abstain"][0]


def test_what_the_head_learned_of_out_of_scope_rows_counts_though_none_was_held_out():
    truth, rate = np.arange(100) % 2, [0.5, 0.5]
    scores = scores_of(4 * np.eye(2)[truth], np.full((100, 2), 0.5))
    held_out = HeldOut(scores._replace(in_scope=np.linspace(3, 6, 100, dtype="f")), truth, truth < 0)
    found = decide(scores._replace(in_scope=np.float32(8 * truth - 4)), rate, fit_chance(held_out))
    assert found["vacuity"][0] > 0.9 and found["vacuity"][1] < 0.1


def test_with_out_of_scope_rows_the_default_threshold_is_the_most_accurate():
    confidence = np.linspace(6, 1, 100)
    scores, is_outside = (
        scores_of(np.stack([confidence, 0 * confidence], 1), np.zeros((100, 2))),
        confidence < 3,
    )
    held_out = HeldOut(scores, -is_outside.astype(int), is_outside)
    found = fit_threshold(Calibration(logit_weight=0, typical_chance=0.5), held_out, [0.5, 0.5], Abstention())
    assert found.threshold[1:] == (0.57, 1.0)  # 95% of the 60 that are in scope
    wrong = held_out._replace(
        is_outside=(later := np.arange(100) % 10 > 0) & (confidence < 5) & (confidence > 2)
    )
    wrong = wrong._replace(truth=np.where(wrong.is_outside | (later & (confidence <= 2)), -1, 0))
    found = fit_threshold(found.calibration, wrong, [0.5, 0.5], Abstention())
    assert found.threshold[1:] == (0.21, 1.0)


def test_the_nearest_text_of_each_class_is_found_and_a_small_class_keeps_its_own():
    vectors = np.float32([[1, 1, 1, 1]] * 9 + [[1, 1, -1, -1], [-1, 1, 1, -1]]) / 2
    neighbours = Neighbours(4, 3, 4)
    neighbours.adapt(vectors * np.float32([0.1, 2, 1, 1]), np.array([0] * 9 + [2, 2]))
    assert_allclose(neighbours.similarities(vectors[[0, 9, 10]]), [[1, 0, 0], [0, 0, 1], [0, 0, 1]])


@pytest.mark.parametrize("coverage", [0.8, 1.0])
def test_a_threshold_gives_the_coverage_that_is_wanted(coverage):
    uncertainty = np.arange(100) / 100
    threshold = Thresholds(uncertainty, np.arange(100) < 60).for_coverage(coverage)
    assert (threshold.max_uncertainty >= uncertainty).mean() == threshold.coverage == coverage
    assert threshold.precision == pytest.approx(0.6 / coverage)


def test_no_coverage_makes_a_text_without_evidence_answered():
    threshold = Thresholds(np.array([0.1, 1.0]), np.array([True, True])).for_coverage(1.0)
    assert (threshold.max_uncertainty < 1, threshold.coverage) == (True, 0.5)
    blank = Thresholds(np.ones(50), np.ones(50, bool))
    assert blank.for_coverage(0.5).coverage == 0 and blank.for_precision(0.5) is None


@pytest.mark.parametrize(("start", "slope", "least_answered"), [(1.0, 0.8, 0.15), (0.79, 0.0, 0.0)])
def test_a_precision_holds_on_new_texts_in_nineteen_draws_of_twenty(start, slope, least_answered):
    """A text is right with the chance `start - slope * uncertainty`, which gives each precision."""
    random, limits = np.random.default_rng(0), []
    for uncertainty in random.random((400, 300)):
        found = Thresholds(uncertainty, random.random(300) < start - slope * uncertainty).for_precision(0.8)
        limits.append(found.max_uncertainty if found else 0.0)
    assert np.mean([limit and start - slope * limit / 2 < 0.8 for limit in limits]) <= 0.06
    assert np.mean(limits) >= least_answered


def test_a_refusal_says_what_can_be_promised_and_whether_more_rows_would_help():
    def thresholds(count):
        return Thresholds(np.arange(count) / count / 2, np.arange(count) % 7 > 0)

    said = thresholds(100).shortfall(0.8)
    promised, more = float(said.split("precision=")[1][:4].rstrip(",")), said.split("About ")[1].split()[0]
    assert thresholds(100).for_precision(promised) and not thresholds(100).for_precision(promised + 0.01)
    assert thresholds(100 + 2 * int(more)).for_precision(0.8) and not thresholds(100).for_precision(0.8)
    assert "More rows would hardly help" in thresholds(100).shortfall(0.95)
    assert least_precision(20, 20) == pytest.approx(0.05 ** (1 / 20))
