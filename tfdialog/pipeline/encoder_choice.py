"""Choosing a pretrained encoder for the language of a run's texts."""

from collections.abc import Sequence
from statistics import fmean

import chardet
import msgspec

from tfdialog.data.records import Dialog
from tfdialog.data.similarity import Encode
from tfdialog.errors import InputError
from tfdialog.inference.batches import batched
from tfdialog.nn.encoder.files import ALIASES, find_encoder
from tfdialog.pipeline.kind import AUTO, Kind
from tfdialog.progress import say
from tfdialog.runs.folder import Version
from tfdialog.runs.model_files import load_model, stored_config
from tfdialog.startup import start_tensorflow

_SAMPLED_DIALOGS, _SAMPLED_CHARACTERS = 400, 200
_TEXTS_A_VOTE, _LEAST_ENGLISH = 5, 0.9
_MEGABYTES = {"minilm": 90, "multilingual": 480}


def choose_encoder(kind: Kind, train: Sequence[Dialog]) -> None:
    """Puts an encoder's name in the place of `auto`, or none if the model hub cannot be reached."""
    given = kind.step.encoder
    if given not in (AUTO, "minilm", ALIASES["minilm"]):
        return
    rows = range(0, len(train), len(train) // _SAMPLED_DIALOGS + 1)
    is_english = _is_english([train[row].turns[-1].text[:_SAMPLED_CHARACTERS] for row in rows])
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


def _is_english(texts: Sequence[str]) -> bool:
    """Whether the texts are English as a whole, or nearly all are. A few in Japanese can decide the whole."""

    def votes_english(group: Sequence[str]) -> bool:
        return chardet.detect("\n".join(group).encode(errors="replace"))["language"] in ("en", None)

    return votes_english(texts) or fmean(map(votes_english, batched(texts, _TEXTS_A_VOTE))) >= _LEAST_ENGLISH


def encoder_of(name: str, version: Version | None) -> Encode | None:
    """The encoder of `version`'s model, or else the named one. Training finds its vectors in the cache."""
    stored = version.model if version and stored_config(version.model).get("encoder") else None
    if not (name or stored):
        return None
    start_tensorflow()
    from tfdialog.nn.encoder.turn_vectors import TurnVectors
    from tfdialog.nn.warm_start import starting_encoder

    return TurnVectors(starting_encoder(name, load_model(stored, 0) if stored else None)).array
