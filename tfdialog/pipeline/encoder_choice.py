"""Choosing a pretrained encoder for the language of a run's texts."""

from collections.abc import Sequence

import chardet
import msgspec

from tfdialog.data.records import Dialog
from tfdialog.errors import InputError
from tfdialog.nn.encoder.files import ALIASES, find_encoder
from tfdialog.pipeline.kind import AUTO, Kind
from tfdialog.progress import say

_SAMPLED_DIALOGS, _SAMPLED_CHARACTERS = 400, 200
_MEGABYTES = {"minilm": 90, "multilingual": 480}


def choose_encoder(kind: Kind, train: Sequence[Dialog]) -> None:
    """Puts an encoder's name in the place of `auto`, or none if the model hub cannot be reached."""
    given = kind.step.encoder
    if given not in (AUTO, "minilm", ALIASES["minilm"]):
        return
    rows = range(0, len(train), len(train) // _SAMPLED_DIALOGS + 1)
    sample = "\n".join(train[row].turns[-1].text[:_SAMPLED_CHARACTERS] for row in rows)
    is_english = chardet.detect(sample.encode(errors="replace"))["language"] in ("en", None)
    if given != AUTO:
        if not is_english:
            say("warning: minilm reads only English, unlike these texts. Try --encoder multilingual.")
        return
    name = "minilm" if is_english else "multilingual"
    say(
        f"the texts seem {'' if is_english else 'not '}to be English, so the encoder is {name} "
        f"({_MEGABYTES[name]} MB, downloaded once); `--encoder none` trains without"
    )
    try:
        find_encoder(name)
    except InputError as error:
        if kind.step.unlabelled:  # only a model with an encoder can learn from those texts
            raise
        kind.encoder_problem = (
            f"The encoder {name} could not be downloaded, so this model has none. With few examples a "
            f"class, that often costs ten points of accuracy. Train again to add it. {error}"
        )
        say(f"warning: {kind.encoder_problem}")
        name = ""
    kind.step = msgspec.structs.replace(kind.step, encoder=name)
