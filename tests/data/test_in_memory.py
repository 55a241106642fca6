"""DataFrames, records and Parquet read as the same table in CSV does."""

import numpy as np
import pandas as pd
import pytest

from tfdialog.data.corpus import open_corpus
from tfdialog.data.rows import read_rows
from tfdialog.data.sources import as_json_lines
from tfdialog.errors import InputError

ROWS = [("hi", "1"), ("007", None), ("bye", "20")]
TEXTS = ["hi", "007", None, "bye"]
FLOATS = pd.DataFrame({"text": TEXTS, "label": [1, np.nan, 3, 20]})
FORMS = {
    "floats with a gap": FLOATS,
    "nullable": FLOATS.astype({"text": "string", "label": "Int64"}),
    "categorical": FLOATS.astype("category"),
    "odd index": FLOATS.set_axis([9, 3, 3, 0]),
    "named index": FLOATS.set_index("text"),
    "records": FLOATS.to_dict("records"),
    "numpy cells": [
        {"text": text, "label": label} for text, label in zip(TEXTS, np.float32(FLOATS.label), strict=True)
    ],
    "named tuples": list(FLOATS.itertuples(index=False)),
    "columns": {"text": TEXTS, "label": FLOATS.label},
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_reads_alike(texts_of, name):
    assert texts_of(FORMS[name]) == ROWS
    assert [row.text for row in read_rows(FORMS[name])] == ["hi", "007", "", "bye"]


def test_dialogs_in_a_frame_and_in_lists(turns_of):
    times = pd.to_datetime(["2024-05-02 09:01", "2024-05-02 09:00"])
    frame = pd.DataFrame({"dialog_id": [7, 7], "sent": times, "text": ["Yes.", "Tea?"]})
    assert turns_of(frame, column=("order=sent",)) == [["Tea?", "Yes."]]
    assert turns_of([["Tea?", "Yes."]]) == turns_of(pd.DataFrame({"turns": [np.array(["Tea?", "Yes."])]}))


def test_records_have_the_fingerprint_of_their_file(save):
    path = save("kept.jsonl", as_json_lines(FLOATS))
    assert open_corpus(FLOATS).fingerprint() == open_corpus(path).fingerprint()
    assert open_corpus(FLOATS).fingerprint() != open_corpus(FLOATS[:2]).fingerprint()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (FLOATS.set_axis(["text", "text"], axis=1), "two columns named 'text'"),
        (FLOATS.set_axis([0, 1], axis=1), "The DataFrame: found no text column among '0', '1'"),
        ({"text": ["a"], "label": []}, "all of one length"),
        ([], "The list is empty"),
        (3, "not int"),
    ],
)
def test_faults_are_named(texts_of, data, message):
    with pytest.raises(InputError, match=message):
        texts_of(data)
