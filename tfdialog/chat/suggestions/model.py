"""A chat model that suggests approved replies. An `HRED` is one that can also write its own."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras
import msgspec

from tfdialog.chat.attributes import AttributeSpace, check_attributes
from tfdialog.chat.settings import HREDSettings, ReplySettings
from tfdialog.chat.suggestions.approved import ApprovedReplies
from tfdialog.chat.suggestions.ranker import ReplyRanker
from tfdialog.chat.suggestions.suggester import Suggester
from tfdialog.data.placeholders import Placeholders
from tfdialog.data.similarity import Encode
from tfdialog.nn.encoder.layer import PretrainedEncoder
from tfdialog.nn.model import DialogModel
from tfdialog.runs import migrate
from tfdialog.settings.parsing import resolve
from tfdialog.text.tokenizer import Tokenizer


class Speaker(msgspec.Struct, frozen=True):
    """What the pipeline found out about the side whose replies are learned.

    Attributes:
        placeholders: Whether its facts are written as placeholders.
        names: The words that then count as names in any case.
        terms: Those that never do.
        german: Whether it writes German, in which a capital alone marks no name.
        choices: By attribute, the values that it has. With no entry, it has all.
        context_attributes: Those that it does not choose. They are read from the context.
    """

    placeholders: bool = False
    names: tuple[str, ...] = ()
    choices: dict[str, list[str]] = {}
    context_attributes: tuple[str, ...] = ()
    german: bool = False
    terms: tuple[str, ...] = ()

    @property
    def fact_finder(self) -> Placeholders:
        return Placeholders(self.names, self.german, self.terms)


@keras.saving.register_keras_serializable("tfdialog")
class SuggestionModel(DialogModel):
    """The attributes, the ranker and the approved replies. Only the pipeline gives it the last two.

    The arguments are those of `HRED`. `settings` are its sizes, of which this class needs none.
    """

    kind = "chat"

    def __init__(
        self,
        tokenizer: Tokenizer,
        attributes: Mapping[str, Sequence[str]] | None = None,
        *,
        encoder: str | os.PathLike[str] | PretrainedEncoder | None = None,
        combinations: Sequence[Sequence[str]] = (),
        answers: Mapping[str, Any] | None = None,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        named = {key: tuple(dict.fromkeys(map(str, own))) for key, own in dict(attributes or {}).items()}
        combinations = tuple(map(tuple, combinations))
        check_attributes(named, combinations)
        replies, sizes = resolve(ReplySettings(), answers or {}), resolve(HREDSettings(), settings)
        measures = ("loss", "perplexity", *(["attribute_accuracy"] if named else []))
        super().__init__(tokenizer.screened(replies.allow_private), measures, sizes, encoder, name)
        self.attribute_names, self.attribute_values = tuple(named), tuple(named.values())
        self.answers, self.combinations, self.speaker = replies, combinations, Speaker()
        self.ranker: ReplyRanker | None = None
        self.approved: ApprovedReplies | None = None
        self._make_layers(sizes)
        self.mark_built()

    def _make_layers(self, sizes: HREDSettings) -> None:
        """A subclass makes its own layers here."""

    @property
    def attributes(self) -> dict[str, list[str]]:
        """The values of each attribute, by its name."""
        return {n: list(v) for n, v in zip(self.attribute_names, self.attribute_values, strict=True)}

    @property
    def space(self) -> AttributeSpace:
        """What the policy may pick, given the `speaker` and the `answers`."""
        controls = {
            name: self.speaker.choices.get(name, values)
            for name, values in self.attributes.items()
            if name not in self.speaker.context_attributes
        }
        only_seen = self.answers.seen_combinations and len(self.attribute_names) > 1
        return AttributeSpace(self.attributes, controls, self.combinations if only_seen else ())

    @property
    def placeholders(self) -> Placeholders | None:
        return self.speaker.fact_finder if self.speaker.placeholders else None

    @property
    def judge(self) -> Encode | None:
        """What compares its replies with the true ones by default. Training never changes that encoder."""
        return self.turn_vectors.array if self.turn_vectors.width else None

    def suggester(self) -> Suggester | None:
        """What picks among the approved replies, if there are any."""
        if not (self.ranker and self.approved):
            return None
        return Suggester(self.space, self.ranker, self.approved, self.answers)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "attributes": [list(pair) for pair in self.attributes.items()],  # JSON objects have no order
            "combinations": [list(combination) for combination in self.combinations],
            "answers": msgspec.to_builtins(self.answers),
            "speaker": msgspec.to_builtins(self.speaker),
            "ranker": self.ranker and self.ranker.get_config(),
            "approved": self.approved and self.approved.get_config(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        speaker, ranker, approved = (config.pop(name, None) for name in ("speaker", "ranker", "approved"))
        model = super().from_config(config)
        model.speaker = msgspec.convert(speaker or {}, Speaker)
        if ranker:
            model.ranker = ReplyRanker(
                ranker["buckets"], ranker["turns"], ranker["centres"], model.turn_vectors
            )
            model.ranker.trainable = False  # as `train_ranker` left it
        if approved:
            model.approved = ApprovedReplies(encoded=model.turn_vectors.width, **approved)
            migrate.approved_weights(model.approved, approved)
        return model
