"""The settings of a tagger."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from tfdialog.settings.base import DialogDataSettings, FitSettings, Section, Settings, VocabularySettings


class TaggerModelSettings(Section, frozen=True):
    """The network. These are also the keyword arguments of `Tagger`."""

    form: Annotated[
        Literal["text", "history", "both"],
        Meta(description="What a label is predicted from: the turn's text, the labels before it, or both."),
    ] = "both"
    units: Annotated[int, Meta(ge=1, description="Width of the GRU over words, and of the MLP.")] = 128
    layers: Annotated[int, Meta(ge=1, description="Layers in the GRU over words.")] = 1
    embedding_dim: Annotated[
        int, Meta(ge=1, description="Width of a word vector. Wider pretrained ones are reduced to it.")
    ] = 64
    history_turns: Annotated[int, Meta(ge=1, le=8, description="Earlier turns whose labels are read.")] = 2
    history_units: Annotated[int, Meta(ge=1, description="Width of the GRU over those labels.")] = 32
    dropout: Annotated[float, Meta(ge=0, lt=1, description="Dropout on word vectors and turn vectors.")] = 0.2
    word_dropout: Annotated[
        float, Meta(ge=0, lt=1, description="Share of training words that are read as unknown.")
    ] = 0.03
    punctuation_dropout: Annotated[
        float,
        Meta(ge=0, le=1, description="Share of training turns read without punctuation, as chat is typed."),
    ] = 0.15


class TaggerSettings(Settings, frozen=True):
    """A tagger of turns."""

    classifies: ClassVar[bool] = True

    data: DialogDataSettings = DialogDataSettings()
    text: VocabularySettings = VocabularySettings(min_count=2, max_tokens=64)
    model: TaggerModelSettings = TaggerModelSettings()
    fit: FitSettings = FitSettings(epochs=6, batch_size=16, learning_rate=5e-3, decay=0.6, patience=3)
