import msgspec
import pytest
import tensorflow as tf

from tfdialog import HRED, Tokenizer, dialog_dataset
from tfdialog.chat.decoding.generator import whole_sentences
from tfdialog.chat.steps import without_cut_questions
from tfdialog.text.tokenizer import END, PAD

WORDS = ["a", ".", "?!"]
A, STOP, MARKS = 3, 4, 5


@pytest.mark.parametrize(
    ("ids", "min_length", "expected"),
    [
        ([A, STOP, A, MARKS, A], 1, [A, STOP, A, MARKS, END, PAD]),
        ([A, STOP, A, A, STOP], 1, [A, STOP, A, A, STOP, END]),
        ([A, STOP, A, A, A], 3, [A, STOP, A, A, A, PAD]),
        ([A, A, A, A, A], 1, [A, A, A, A, A, PAD]),
        ([A, STOP, A, END, PAD], 1, [A, STOP, A, END, PAD, PAD]),
    ],
)
def test_only_a_cut_reply_is_shortened_and_only_to_a_whole_sentence(ids, min_length, expected):
    assert whole_sentences(tf.constant([ids]), tf.constant([min_length]), WORDS).numpy().tolist() == [
        expected
    ]


def test_a_cut_reply_says_so_and_is_scored_as_it_is_given(chat_model):
    def reply(**options):
        return chat_model.generate(["Tell me about tea."], beam=1, **options)[0]

    whole, cut, ended = reply(), reply(max_length=2), reply(max_length=4)
    assert (whole["reply"], whole["reply_cut"]) == ("That is tea.", False)
    assert (cut["reply"], cut["reply_cut"]) == ("That is", True)
    assert (ended["reply"], ended["reply_cut"]) == ("That is tea.", True)
    assert ended["log_prob"] == pytest.approx(whole["log_prob"], abs=1e-5)
    chat_model.answers = msgspec.structs.replace(chat_model.answers, whole_sentences=False)
    assert reply(max_length=4)["candidate_scores"][0] < ended["candidate_scores"][0] - 9


def test_a_turn_that_max_tokens_cuts_teaches_no_end():
    model = HRED(Tokenizer(WORDS, max_tokens=3), units=4, embedding_dim=4)
    texts = ["a a a a", "a a .", ""]
    assert model.reply_ids(texts).to_list() == [[A, A, A], [A, A, STOP, END], [END]]
    (batch,) = dialog_dataset([texts])
    assert model.measure(batch, training=True)["loss"].count == 3 + 4 + 1


def test_a_question_mark_that_max_tokens_cuts_makes_no_question():
    tokenizer = Tokenizer(WORDS, max_tokens=3)
    turns = {"a a a?": "yes", "a? a a a": "yes", "a": "no", "a?": ""}
    dataset = dialog_dataset([[{"text": text, "question": label} for text, label in turns.items()]])
    (batch,) = dataset.map(lambda batch: without_cut_questions(tokenizer, batch))
    assert batch["labels"]["question"].numpy().tolist() == [[b"no", b"yes", b"no", b""]]
