import random

import numpy as np
import pytest
import tensorflow as tf

from tfdialog.intent.noise import wrap
from tfdialog.intent.sentences import SentenceContext, join_words, split_sentences
from tfdialog.text.mail import Place
from tfdialog.text.words import split_words

LONG = "this line is long enough that a mail program would have wrapped"
CASES = {
    "Hi team, I lost my card. Can you help?!": ["Hi team,", "I lost my card.", "Can you help?!"],
    "when I tried to pay online, it failed": ["when I tried to pay online, it failed"],
    "Dr. Who paid 3.50 in the U.S. today": ["Dr. Who paid 3.50 in the U.S. today"],
    "Ça va 👩‍💻\r\n\r\nmerci": ["Ça va 👩‍💻", "merci"],
    f"{LONG}\nit here\nBye": [f"{LONG} it here", "Bye"],
    "你好。我要退款": ["你好。", "我要退款"],
    "": [],
    "\n \n": [],
    "ok\n> old mail\nnew\n-----Original Message-----\nolder": [
        "ok",
        "*> old mail",
        "new",
        "*-----Original Message-----",
        "*older",
    ],
    "Lost\n<div>my <b>card</b>,\nsadly</div><pre>a\nb</pre>": ["Lost", "my card,", "sadly", "a", "b"],
    "not quoted": ["not quoted"],
}


def sentences_of(texts):
    """Each text's sentences, with a star before those that are quoted or below a rule."""
    text = tf.constant(texts, tf.string)
    words = split_words(text, 64)
    sentences = split_sentences(words)
    joined = join_words(words, sentences.of_word, tf.size(sentences.row)).numpy()
    found = [[] for _ in texts]
    for row, place, sentence in zip(sentences.row.numpy(), sentences.place.numpy(), joined, strict=True):
        found[row].append("*" * int(place != Place.OWN) + sentence.decode())
    return found


def test_a_text_is_split_alike_alone_and_in_a_batch():
    assert sentences_of(list(CASES)) == list(CASES.values())
    assert [sentences_of([text])[0] for text in CASES] == list(CASES.values())
    assert sentences_of([]) == []


def test_kept_words_keep_their_spacing():
    words = split_words(tf.constant(["my  card's gone, now!", "x"]), 64)
    group = tf.constant([-1, 0, 0, 0, -1, 0, 0, -1])
    assert join_words(words, group, 2).numpy().tolist() == [b"card's gone now!", b""]


@pytest.mark.parametrize("text", ["where is {my} card #1?", "two\nlines 👍"])
def test_a_wrapped_text_stands_where_it_is_said_to(text):
    rng = random.Random(0)
    mails = [wrap(text, ["another {text}"], rng) for _ in range(300)]
    assert {mail.text[mail.begin : mail.end] for mail in mails} == {text}
    around = "".join(mail.text[: mail.begin] + mail.text[mail.end :] for mail in mails)
    assert "another {text}" in around
    assert not set("{#") & set(around.replace("another {text}", ""))


def test_an_untrained_actor_can_start_as_the_filter_and_a_trained_one_is_left_alone():
    context = SentenceContext(4, None)
    observations = np.float32([[1, 0, 0, 0, 0, 0.5], [0, 0.4, -1, 0, 0, 0.5], [0, -0.4, -1, 0, 0, 0.5]])
    context.start_as_filter()
    assert (context.keep_offsets(observations) >= 0).numpy().tolist() == [True, True, False]
    context.choice.kernel.assign(np.ones(context.choice.kernel.shape))
    context.start_as_filter()
    assert context.choice.kernel.numpy().min() == 1
