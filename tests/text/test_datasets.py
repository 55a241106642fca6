import pandas as pd
import pytest

from tfdialog import InputError, dialog_dataset, text_dataset


def learned(dataset):
    return [text.decode() for batch in dataset for text in batch["text"][batch["target"]].numpy()]


def test_a_long_dialog_is_learned_once_in_pieces_led_by_their_context():
    dialog = [str(number) for number in range(40)]
    dataset = dialog_dataset([dialog], shuffle=False)
    assert learned(dataset) == dialog
    assert next(iter(dataset))["text"][1, :3].numpy().tolist() == [b"14", b"15", b"16"]


def test_reply_as_learns_one_side():
    dialog = [
        {"text": text, "speaker": who} for text, who in zip("abc", ["user", "bot", "user"], strict=True)
    ]
    assert learned(dialog_dataset([dialog], reply_as="bot")) == ["b"]
    with pytest.raises(InputError, match="No turn is spoken by 'Bot'"):
        dialog_dataset([dialog], reply_as="Bot")


def test_each_epoch_has_a_new_order_that_the_seed_fixes():
    def epochs(seed):
        dataset = text_dataset(list("abcdefghij"), range(10), seed=seed)
        return [next(iter(dataset))[0].numpy().tolist() for _ in range(2)]

    assert epochs(1) == epochs(1) != epochs(2)
    assert epochs(1)[0] != epochs(1)[1]


def test_missing_labels_are_blank_and_miscounted_ones_are_refused():
    ((_, labels),) = text_dataset(["a", "b", "c"], [None, float("nan"), 0], shuffle=False)
    assert labels.numpy().tolist() == [b"", b"", b"0"]
    with pytest.raises(InputError, match="2 texts but 1 labels"):
        text_dataset(["a", "b"], ["x"])
    with pytest.raises(InputError, match="A dialog is a list of turns"):
        dialog_dataset(["hello", "there"])


def test_a_table_gives_its_rows_and_never_its_column_names():
    frame = pd.DataFrame({"label": ["greet", pd.NA], "text": ["hi", "bye"]}, index=[7, 3]).astype("string")
    for arguments in ([frame], [frame.to_dict("records")], [frame["text"], frame["label"]]):
        (batch,) = text_dataset(*arguments, shuffle=False)
        assert [part.numpy().tolist() for part in batch] == [[b"hi", b"bye"], [b"greet", b""]]
    with pytest.raises(InputError, match="no column 'text', only 'label', 'message'"):
        text_dataset(frame.rename(columns={"text": "message"}))
