"""The data of the intent benchmarks, as (texts, labels), and e-mails to wrap it in.

The corpora are read from $TFDIALOG_DATA. Its `few-shot` folder holds, for Banking77 and CLINC150, the
splits of the public repository jianguoz/Few-Shot-Intent-Detection as `ten`, `validation` and `test`, and the
rest of the training part as `backlog`, each a .csv.gz of `text` and `label`.
"""

import html
import itertools
import os
import random
from pathlib import Path

from tfdialog import demo
from tfdialog.data.corpus import open_corpus
from tfdialog.data.records import LABEL

Rows = tuple[list[str], list[str]]

SETS = ("banking77-ten", "clinc150-ten", "banking77", "clinc150", "trec", "posts")

# These phrases are model-written. Training's own noise holds none of them, and no setting was chosen on them.
GREETINGS = (
    *("Dear all,", "Hello lovely people,", "Hi support crew!", "To the customer care department,"),
    *("Afternoon,", "Dear Madam,", "Heya,", "Hello from Glasgow!", "G'day,", "Dear colleagues,"),
)
SMALL_TALK = (
    "I trust the holidays treated you kindly.",
    "We have builders in at the moment, so the house is a mess.",
    "My youngest has just learned to ride a bicycle.",
    "It has been snowing here since the early hours.",
    "Forgive me for troubling you on a bank holiday.",
    "I ran my first half marathon at the weekend and my legs still hurt.",
    "A neighbour told me that you answer quickly.",
    "I am dictating this while walking the dog.",
    "We are hosting the whole family for dinner tonight.",
    "My tomatoes have finally started to ripen.",
    "I hope that everybody in the office is keeping healthy.",
    "I have been meaning to write for ages.",
    "Our choir had its summer concert yesterday.",
    "It is my birthday tomorrow, as it happens.",
)
CLOSINGS = (
    *("With thanks,", "Gratefully,", "Thanks a million!", "With kindest regards,", "Ta,", "Yours,"),
    *("I await your response.", "Wishing you a pleasant afternoon.", "Appreciate your assistance."),
)
SIGNATURES = (
    *("Marta", "O. Lindqvist", "Deniz Aydin\nPurchasing Officer", "Wanjiru\nSent from Outlook for iOS"),
    *("Gus Petrov\nRiverside Dental Practice\n01632 960 118", "Yasmin H.\nTyped with my thumbs"),
    "L. Moreau\nThe contents of this e-mail may be legally privileged.",
)
QUOTATIONS = (
    "Am 3. Mai schrieb Kundendienst:\n> We have received your enquiry and will reply in two days.",
    "Le 12 juin, Helpdesk wrote:\n> Your ticket 48213 has been closed.\n> Rate our service.",
)

# Each shape holds a {new} request, and some an {old} one of another class. Training's noise has none of these
# wordings. The shapes that open with a tag get their texts escaped.
_WORD = (
    '<html xmlns:o="urn:schemas-microsoft-com:office:office"><head><style><!--\np.MsoNormal {{margin:0cm;'
    ' font-family:"Aptos",sans-serif;}}\n--></style><!--[if gte mso 9]><xml><o:shapedefaults v:ext="edit"/>'
    "</xml><![endif]--></head>\n<body lang=EN-GB><div class=WordSection1><p class=MsoNormal>Dear all,"
    "<o:p></o:p></p>\n<p class=MsoNormal><o:p>&nbsp;</o:p></p><p class=MsoNormal><span\n"
    "style='color:#1F497D'>{new}</span><o:p></o:p></p><p class=MsoNormal>Ren&eacute;e<o:p></o:p></p>"
)
_SENDER = "Marta Lindqvist <marta@example.org>"
_HEADERS = f"From: {_SENDER}\nSent: 09 July 2024 16:41\nTo: Gus"
SHAPES = {
    "gmail_html": (
        '<div dir="ltr"><div>Heya,</div><div><br></div><div>{new}</div><br clear="all"><div '
        'class="gmail_signature"><font color="#888888">Deniz Aydin</font></div></div>',
    ),
    "outlook_html": (_WORD + "</div></body></html>",),
    "angle_quotes": ("{new}\n\n> Dear all,\n> {old}\n> Marta", "> {old}\n\n{new}"),
    "wrote": (
        f"{{new}}\n\nOn Tue, 9 Jul 2024 at 16:41, {_SENDER} wrote:\n\n{{old}}",
        f"{{new}}\n\nLe mar. 9 juil. 2024 à 16:41, {_SENDER} a écrit :\n{{old}}",
        f"On Jul 9, 2024, at 4:41 PM, {_SENDER} wrote:\n> {{old}}\n\n{{new}}",
    ),
    "header_block": (
        f"{{new}}\n\nFrom: {_SENDER}\nSent: 09 July 2024 16:41\nTo: Care desk\nSubject: A query\n\n{{old}}",
        f"{{new}}\n\nDe : {_SENDER}\nEnvoyé : mardi 9 juillet 2024 16:41\n"
        "À : Aide\nObjet : Demande\n\n{old}",
        f"{{new}}\n\nVan: {_SENDER}\nVerzonden: dinsdag 9 juli 2024 16:41\n"
        "Aan: Balie\nOnderwerp: Vraag\n\n{old}",
        f"{{new}}\n\n差出人: {_SENDER}\n送信日時: 2024年7月9日 16:41\n宛先: 窓口\n件名: 質問\n\n{{old}}",
        _WORD + "<div><p><b>Da:</b> Marta<br><b>Inviato:</b> 9 luglio 2024 16:41<br><b>A:</b> Assistenza<br>"
        "<b>Oggetto:</b> Domanda</p></div><p>{old}</p></div></body></html>",
    ),
    "blockquote": (
        '<div dir="ltr">{new}</div><br><div class="gmail_quote"><div class="gmail_attr">On Tue, 9 Jul 2024,'
        ' Marta wrote:<br></div><blockquote class="gmail_quote"><div>{old}</div></blockquote></div>',
        '<p>{new}</p><blockquote type="cite">{old}</blockquote>',
    ),
    "below_a_rule": (
        "Web enquiry received\nSender: Gus Petrov\nBranch: Riverside\n------------------------\n{new}",
        "Afternoon, here is what I wanted to raise.\n____________________\n{new}",
    ),
    "forwarded": (
        "Landed in my inbox, yours I think.\n\n---------- Forwarded message ---------\n"
        f"From: {_SENDER}\nDate: Tue, 9 Jul 2024 at 16:41\nSubject: A query\nTo: <desk@example.org>"
        "\n\n{new}",
        "Deniz, mind picking this up?\n\nAnfang der weitergeleiteten Nachricht:\n\n"
        f"> Von: {_SENDER}\n>\n> {{new}}",
        f"FW: A query\nOne of yours, Deniz?\n\n{_HEADERS}\n\n{{new}}",
    ),
    "above_a_forward": (f"{{new}}\n\n-------- Forwarded Message --------\nFrom: {_SENDER}\n\n{{old}}",),
    # Nothing but the note's meaning tells these from replies.
    "forwarded_unmarked": (
        f"Landed in my inbox, yours I think.\n\n{_HEADERS}\n\n{{new}}",
        f"Deniz, mind picking this up?\n\n{_HEADERS}\n\n{{new}}",
    ),
}


def few_shot(name: str, part: str) -> Path:
    return Path(os.environ["TFDIALOG_DATA"], "few-shot", name.removesuffix("-ten"), f"{part}.csv.gz")


def source(name: str) -> str:
    """What `tfdialog train` is given."""
    return str(demo.POSTS if name == "posts" else few_shot(name, "ten") if name.endswith("-ten") else name)


def examples(name: str, part: str) -> Rows:
    if name.endswith("-ten") and part != "train":
        return _rows(str(few_shot(name, part)), "train")
    return _rows(source(name), part)


def off_topic(part: str) -> list[str]:
    """CLINC150's out-of-scope queries, which are off topic for Banking77 too."""
    dialogs = open_corpus("clinc150", shape="texts").splits[f"out_of_scope_{part}"]
    return [dialog.turns[-1].text for dialog in dialogs]


def as_mails(texts: list[str], seed: int = 0) -> list[str]:
    """Each text between a greeting, small talk and a signature, on one line or several. Some quote mail."""
    rng, mails = random.Random(seed), []
    for text in texts:
        gap, talk = rng.choice([" ", "\n", "\n\n"]), rng.sample(SMALL_TALK, rng.choice([1, 2]))
        text += "." if gap == " " and text[-1:].isalnum() else ""
        body = [talk[0], text, *talk[1:]]
        mail = gap.join([rng.choice(GREETINGS), *body, rng.choice(CLOSINGS), rng.choice(SIGNATURES)])
        mails.append(f"{mail}\n\n{rng.choice(QUOTATIONS)}" if rng.random() < 0.25 else mail)
    return mails


def in_shape(shape: str, texts: list[str], history: list[str]) -> list[str]:
    """Each text in one of the shape's wordings, with its counterpart in `history` as the old request."""
    mails = []
    for wording, new, old in zip(itertools.cycle(SHAPES[shape]), texts, history):
        escape = html.escape if wording.startswith("<") else str
        mails.append(wording.format(new=escape(new.strip()), old=escape(old.strip())))
    return mails


def _rows(source: str, part: str) -> Rows:
    turns = [dialog.turns[-1] for dialog in open_corpus(source, shape="texts").splits[part]]
    return [turn.text for turn in turns], [turn.labels[LABEL] for turn in turns]
