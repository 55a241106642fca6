import pytest
import tensorflow as tf

from tfdialog.intent.sentences import split_sentences
from tfdialog.text.mail import Place
from tfdialog.text.words import split_words

HEADERS = "From: Ann\nSent: 5 May 2023 10:15\nTo: Desk\nSubject: Hi"
# The word NEW stands in the writer's own part, and each other word in capitals names its place.
MAILS = [
    "NEW",
    "NEW\n> QUOTED\nNEW",
    "NEW\n-----\nRULED\n> QUOTED",
    "NEW\r\n\r\nOn 5 May 2023, Ann wrote:\r\n\r\nQUOTED",
    "NEW\nOn Fri, 5 May 2023 at 10:15, Ann <\nann@example.org> wrote:\nQUOTED",
    "On 5 May 2023, Ann wrote:\n\n> QUOTED\n\nNEW",
    "NEW\nAm 05.05.2023 um 10:15 schrieb Ann:\nQUOTED",
    "NEW\nпт, 5 мая 2023 г. в 10:15, Ann <ann@example.org>:\nQUOTED",
    "On 5 May 2023 at 10:15 the app said:\nNEW",
    "I paid 20 euros and wrote to you about this:\nNEW",
    f"NEW\n\n{HEADERS}\n\nQUOTED\n> QUOTED\nQUOTED\n\n{HEADERS}\nQUOTED",
    f"NEW\n-----Original Message-----\n{HEADERS}\nQUOTED",
    "NEW\n*Von:* Ann\n*Gesendet:* 5. Mai 2023\n*An:* Desk\n\nQUOTED",
    "NEW\nKutoka: Ann <a@example.org>\nImetumwa: 5 Mei 2023 10:15\nKwa: Desk\nMada: Hi\n\nQUOTED",
    f"{HEADERS}\n\nNEW",
    "Form\nName: Ann\nEmail: a@example.org\nDate: 5 May 2023 10:15\nMessage: NEW",
    "A trip\nFrom: Leeds\nTo: York\nDate: 5 May 2023\nNEW",
    f"NEW\n--- Forwarded message ---\n{HEADERS}\nFORWARDED\n> QUOTED\nOn 4 May 2023, Bo wrote:\nQUOTED",
    "NEW\nBegin forwarded message:\n\n> From: Ann\n> FORWARDED",
    f"FW: hello\nNEW\n{HEADERS}\nFORWARDED",
    "<p>NEW</p><blockquote>QUOTED<blockquote>QUOTED</blockquote><p>QUOTED</p></blockquote>NEW",
    "<p>NEW</p><div>From: Ann</div><div>Sent:\n5 May 2023</div><div>To: Desk</div><p>QUOTED</p>",
    f"NEW, see below\n{HEADERS}\nFORWARDED\n{HEADERS}\nQUOTED",
    f"NEW {'and so on ' * 6}\nle 5 mai 2023, Ann {'Lee ' * 12}a écrit :\nit is QUOTED",
    "\x02NEW\n\x03\x04NEW\n> QUOTED",
    "<blockquote>QUOTED<br>",
    "NEW\nNEW",
]


def places(texts):
    words = split_words(tf.constant(texts), 128)
    sentences = split_sentences(words)
    found = zip(
        words.written.values.numpy(), tf.gather(sentences.place, sentences.of_word).numpy(), strict=True
    )
    named = {"NEW": Place.OWN, **Place.__members__}
    return [(named[word.decode()], place) for word, place in found if word.decode() in named]


@pytest.mark.parametrize("texts", [*([mail] for mail in MAILS), MAILS], ids=lambda texts: texts[-1][:40])
def test_each_line_has_its_place(texts):
    expected, found = zip(*places(texts), strict=True)
    assert found == expected
