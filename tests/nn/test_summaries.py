"""What is written for TensorBoard. Each kind's own phases are read back beside the tests that train it."""

import html
import re

import keras
import pytest
import tensorflow as tf
from tensorboard.plugin_util import markdown_to_safe_html

from tests.events import read_events, side_by_side
from tests.tagger.test_model import planted, tagger
from tfdialog import dialog_dataset
from tfdialog.data.records import join_labels
from tfdialog.nn import summaries
from tfdialog.reports.label_sets import confusions


def shown(tmp_path, cell, vocabulary, label="x"):
    """A table's two cells, as the HTML that TensorBoard makes of them."""
    with summaries.logging_to(tmp_path):
        summaries.log_texts("table", 0, {"text": [cell]}, vocabulary, {"label": [label]})
    page = markdown_to_safe_html(read_events(tmp_path / "validation").last("table"))
    return re.findall(r"<td>(.*?)</td>", page, re.DOTALL)


def test_scalars_go_to_the_innermost_folder_or_nowhere(tmp_path):
    summaries.log_scalars("ranker", 0, {"loss": 9})
    with summaries.logging_to(tmp_path):
        with summaries.logging_to(None):
            summaries.log_scalars("ranker", 1, {"loss": 9})
        summaries.log_scalars("ranker", 2, {"loss": 0.5}, {"loss": 0.75})
        train, validation = side_by_side(tmp_path)  # They can be read while training goes on.
    assert (train.series, validation.series) == ({"ranker/loss": {2: 0.5}}, {"ranker/loss": {2: 0.75}})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ask ana@example.org now", "ask •••@•••.••• now"),
        ("call 555 123 4567", "call ••• ••• •••"),
        ("ask Ana now", "ask ••• now"),
        ("Zbigniew asks", "••• •••"),
        (
            [("ask ana", True), ("@example", False), (" now", True)],
            "<strong>ask •••</strong>@•••<strong> now</strong>",
        ),
        ("你好吗", "你好•••"),
    ],
)
def test_details_names_and_rare_words_are_hidden_even_in_a_vocabulary(tmp_path, text, expected):
    vocabulary = ["ana", "example", "org", "555", "123", "4567", "call", "ask", "now", "你", "好"]
    assert shown(tmp_path, text, vocabulary)[0] == expected


def test_text_stays_text(tmp_path):
    text = "<i>a</i> | *a* `a` &amp;\n# ![a](a)"
    for cell in shown(tmp_path, text, ["a", "i", "amp"], label=text):
        lines = cell.split("<br>")
        assert "<" not in "".join(lines) and "\n".join(map(html.unescape, lines)) == text


def test_a_missed_label_is_confused_with_the_wrong_ones_of_its_text():
    truth, guess = (["ab", "a", "", "c"], ["ac", "", "b", "c"])
    assert confusions(map(join_labels, truth), map(join_labels, guess)) == [
        ("(none)", "b", 1),
        ("a", "(none)", 1),
        ("a", "a", 1),
        ("b", "c", 1),
        ("c", "c", 1),
    ]


def test_a_result_takes_whatever_figures_it_has(tmp_path):
    figures = {"validation": {"ranking_accuracy": 0.5, "precision": None}, "training": {"stopped_by": "x"}}
    cells = [(f"$\\{number}$", "好", number + 1) for number in range(40)]
    settings = {"answers": {"block": ["a"]}, "seed": 1}
    summaries.log_result(tmp_path, settings, figures, ["perplexity", "ranking_accuracy"], cells)
    result = read_events(tmp_path)
    assert tf.io.decode_png(result.series.pop("validation/confusion_matrix")[0][2]).shape[0] > 400
    assert result.series == {"headline/ranking_accuracy": {0: 0.5}, "validation/ranking_accuracy": {0: 0.5}}
    assert result.settings == {"answers.block": '["a"]', "seed": 1}


def test_each_fit_of_a_script_gets_a_row_with_the_figures_of_the_weights_that_it_kept(tmp_path):
    model, batches = tagger("text"), dialog_dataset(planted(8), shuffle=False)
    model.compile(keras.optimizers.Adam(0.03))
    first_is_best = keras.callbacks.EarlyStopping(
        "val_loss", mode="max", patience=9, restore_best_weights=True
    )
    callbacks = [keras.callbacks.TensorBoard(tmp_path, write_graph=False), first_is_best]
    (tmp_path / "result-1").mkdir()
    losses = model.fit(batches, validation_data=batches, epochs=3, callbacks=callbacks, verbose=0).history
    result, kept = read_events(tmp_path / "result-2"), model.evaluate(batches, verbose=0, return_dict=True)
    assert result.last("validation/loss") == pytest.approx(kept["loss"]) != losses["val_loss"][-1]
    assert result.last("headline/accuracy") == pytest.approx(kept["accuracy"])
    assert (result.settings["model.form"], result.settings["fit.epochs"]) == ("text", 3)
    assert "validation/confusion_matrix" in result.series
