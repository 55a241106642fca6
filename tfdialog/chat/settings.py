"""The settings of a chat model."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, get_args

from msgspec import Meta

from tfdialog.settings.base import (
    DialogDataSettings,
    FitSettings,
    Labelling,
    Section,
    Settings,
    TopValues,
    VocabularySettings,
)

MAX_CANDIDATES = 8
MAX_REPLY_WORDS = 128
SUGGESTIONS = 3
_SPREAD, _COVERAGE = 2.5, 0.9
SUGGESTION_DEFAULTS = {"answers.spread": _SPREAD, "answers.coverage": _COVERAGE}
"""The settings that count only beside approved replies."""
Check = Literal["length", "fluency", "relevance", "actions"]


class ChatDataSettings(DialogDataSettings, frozen=True):
    """How a corpus of dialogs is split, and which turns and labels are learned."""

    top_values: TopValues = 50
    computed: Annotated[
        tuple[Literal["question", "length", "specificity", "cluster", "meaning"], ...],
        Meta(description="Further attributes, computed from each turn's text."),
    ] = ()  # type: ignore[assignment]
    reply_as: Annotated[str, Meta(description="Learn only this speaker's replies; blank is everyone's.")] = ""
    placeholders: Annotated[
        bool, Meta(description="Write a reply's facts as placeholders. `--reply-as` turns this on.")
    ] = False

    @property
    def labelling(self) -> Labelling:
        return Labelling(self.attributes, self.computed, self.clusters, self.merge_speakers, self.reply_as)


class HREDSettings(Section, frozen=True):
    """The network. These are also the keyword arguments of `HRED`."""

    units: Annotated[int, Meta(ge=1, description="Width of each GRU's state.")] = 256
    layers: Annotated[int, Meta(ge=1, description="Layers in each of the three GRUs.")] = 1
    embedding_dim: Annotated[int, Meta(ge=1, description="Width of a word vector.")] = 128
    attribute_dim: Annotated[int, Meta(ge=1, description="Width of an attribute value's vector.")] = 32
    mlp_units: Annotated[int, Meta(ge=1, description="Width of the attribute predictors.")] = 256
    context_turns: Annotated[
        int,
        Meta(
            ge=0,
            le=16,
            description="Earlier turns that are read; 0 is a plain language model. `--reply-as` makes it 6.",
        ),
    ] = 2
    dropout: Annotated[float, Meta(ge=0, lt=1, description="Dropout on word vectors and outputs.")] = 0.1
    weight_dropout: Annotated[
        float, Meta(ge=0, lt=1, description="Dropout on hidden-to-hidden weights, one mask a batch.")
    ] = 0.0
    condition_dropout: Annotated[
        float,
        Meta(ge=0, lt=1, description="Share of replies learned without context or attributes, for `mmi`."),
    ] = 0.05
    cutoffs: Annotated[
        tuple[Annotated[int, Meta(ge=3)], ...],
        Meta(description="Word ranks where the adaptive softmax's clusters begin; none is a plain softmax."),
    ] = (600, 3000)
    precision: Annotated[
        Literal["float32", "bfloat16"],
        Meta(description="Of training's large products. `bfloat16` needs hardware that has it to be fast."),
    ] = "float32"

    @property
    def recurrence(self) -> dict[str, Any]:
        """The arguments of `Recurrence` that the three GRUs share."""
        return {"layers": self.layers, "dropout": self.weight_dropout, "precision": self.precision}


class DecodingOptions(Section, frozen=True):
    """How a reply is searched for. A request can override each of these."""

    beam: Annotated[int, Meta(ge=1, le=MAX_CANDIDATES, description="Beam width; 1 is greedy.")] = 5
    temperature: Annotated[
        float, Meta(ge=0, le=10, description="Above 0, attributes and words are sampled, not searched for.")
    ] = 0.0
    top_k: Annotated[int, Meta(ge=1, le=500, description="Sample among this many likeliest words.")] = 40
    top_p: Annotated[
        float, Meta(ge=0, le=1, description="Of those, among the fewest that hold this much probability.")
    ] = 1.0
    samples: Annotated[
        int, Meta(ge=1, le=MAX_CANDIDATES, description="Replies sampled, of which the best is given.")
    ] = 1
    min_length: Annotated[int, Meta(ge=1, le=MAX_REPLY_WORDS, description="Fewest words in a reply.")] = 1
    max_length: Annotated[int, Meta(ge=1, le=MAX_REPLY_WORDS, description="Most words in a reply.")] = 32
    no_repeat: Annotated[
        int, Meta(ge=0, le=8, description="No run of this many words occurs twice in a reply; 0 is off.")
    ] = 3
    mmi: Annotated[
        float, Meta(ge=0, le=1, description="How far candidates lose rank for being likely in any context.")
    ] = 0.5
    steer: Annotated[
        float, Meta(ge=0, le=10, description="How far candidates gain rank for showing forced attributes.")
    ] = 0.3
    emphasis: Annotated[
        float, Meta(ge=0, le=4, description="How far forced attributes are overstated. More costs fluency.")
    ] = 1.0

    def __post_init__(self) -> None:
        if self.min_length > self.max_length:
            raise ValueError("min_length is above max_length")


class ReplySettings(DecodingOptions, frozen=True):
    """All that decides a reply besides the weights. These are the keys of `HRED`'s `answers`."""

    block: Annotated[tuple[str, ...], Meta(description="Words that no reply holds.")] = ()
    allow_private: Annotated[
        bool, Meta(description="Store and write the addresses, URLs, @names and long numbers that recur.")
    ] = False
    whole_sentences: Annotated[
        bool, Meta(description="End a reply that reaches `max_length` after its last whole sentence.")
    ] = True
    seen_combinations: Annotated[
        bool, Meta(description="Pick only combinations of attributes that occur in training.")
    ] = True
    spread: Annotated[
        float, Meta(ge=0, le=20, description="How far a suggestion loses rank for being like a better one.")
    ] = _SPREAD
    coverage: Annotated[
        float,
        Meta(
            gt=0,
            le=1,
            description="Share of validation contexts that `suggest` answers, if the list suits so many.",
        ),
    ] = _COVERAGE


class ChatAnswers(ReplySettings, frozen=True):
    """How replies are written, and how they are measured."""

    measured_replies: Annotated[
        int, Meta(ge=1, description="Contexts whose replies are written for an evaluation.")
    ] = 500
    forced_replies: Annotated[
        int, Meta(ge=0, description="Of those, the ones in which each value is forced, for control accuracy.")
    ] = 100
    summed_combinations: Annotated[
        int,
        Meta(ge=0, description="Likeliest combinations in the summed-out perplexity; 0 leaves it out."),
    ] = 4
    judge: Annotated[
        str,
        Meta(description="The sentence encoder that measures relevance; blank is the model's own, if any."),
    ] = ""
    taggers: Annotated[
        dict[str, str],
        Meta(description="Tagger runs that judge control accuracy, such as `answers.taggers.act=runs/acts`."),
    ] = {}


class AttributeTuning(Section, frozen=True):
    """REINFORCE on the attribute policy. These are also the keyword arguments of `tune_policy`."""

    steps: Annotated[int, Meta(ge=0, description="Updates; 0 leaves the policy as supervised.")] = 120
    batch_size: Annotated[int, Meta(ge=1, description="Contexts in an update.")] = 32
    episodes: Annotated[int, Meta(ge=1, description="Episodes from each context.")] = 4
    turns: Annotated[int, Meta(ge=1, le=16, description="Turns of self-chat in an episode.")] = 1
    discount: Annotated[float, Meta(ge=0, le=1, description="Weight of the next turn's return.")] = 0.9
    learning_rate: Annotated[float, Meta(gt=0, description="Adam's step size.")] = 5e-4
    baseline: Annotated[
        Literal["context", "running"],
        Meta(description="Mean reward of the context's episodes, or the paper's running average."),
    ] = "context"
    anchor: Annotated[float, Meta(ge=0, description="L2 pull toward the supervised weights.")] = 0.01
    encoders: Annotated[bool, Meta(description="Tune a copy of the encoders too, as the paper does.")] = False
    rewards: Annotated[
        dict[str, float],
        Meta(
            description="Weights by reward: `ease_of_answering`, `specificity`, `variety`, `non_repetition`, "
            "`coherence`, `relevance`, `rating`, or your own `module:function`. An empty table is ease of "
            "answering. `train` has a [default of its own](chat.md#tuning-the-policy)."
        ),
    ] = {}
    dull: Annotated[
        tuple[str, ...], Meta(description="The dull replies; with none, the corpus's commonest are used.")
    ] = ()
    ratings: Annotated[
        str, Meta(description="For the `rating` reward: data whose `rating` or `label` is a number.")
    ] = ""
    checks: Annotated[
        tuple[Check, ...], Meta(description="What a tuned policy must keep of the supervised one's replies.")
    ] = get_args(Check)
    validation_contexts: Annotated[
        int, Meta(ge=1, description="Contexts on which policies are compared.")
    ] = 300
    validate_every: Annotated[int, Meta(ge=1, description="Updates between comparisons.")] = 20
    seed: Annotated[int, Meta(ge=0, lt=2**31, description="Seed of the episodes.")] = 0

    def __post_init__(self) -> None:
        if self.baseline == "context" and self.episodes < 2:
            raise ValueError("the baseline `context` needs two episodes or more")


class ChatFit(FitSettings, frozen=True):
    """Supervised training. The epoch with the lowest validation loss is kept."""

    decoder: Annotated[
        bool, Meta(description="Train the HRED that writes replies. `train --replies` turns this off.")
    ] = True
    ranker_steps: Annotated[
        int, Meta(ge=1, description="Most steps for the ranker of suggestions. `max_steps` limits them too.")
    ] = 1000


class ChatSettings(Settings, frozen=True):
    """An attribute-conditional HRED."""

    shape: ClassVar[Literal["texts", "dialogs"] | None] = "dialogs"
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {
            "text.size": 25_000,
            "model.units": 512,
            "model.layers": 2,
            "model.embedding_dim": 300,
            "model.dropout": 0.3,
            "model.weight_dropout": 0.3,
            "model.condition_dropout": 0.0,
            "model.cutoffs": (),
            "fit.learning_rate": 1e-4,
            "fit.decay": 0.0,
            "fit.epochs": 50,
            "rl.baseline": "running",
            "rl.episodes": 1,
            "rl.batch_size": 128,
            "rl.encoders": True,
            "rl.learning_rate": 1e-4,
            "rl.checks": ("relevance",),
            "answers.mmi": 0.0,
            "answers.steer": 0.0,
            "answers.emphasis": 0.0,
        }
    }

    data: ChatDataSettings = ChatDataSettings()
    text: VocabularySettings = VocabularySettings()
    model: HREDSettings = HREDSettings()
    fit: ChatFit = ChatFit(epochs=6, batch_size=16, learning_rate=3e-3, decay=0.7)
    rl: AttributeTuning = AttributeTuning()
    answers: ChatAnswers = ChatAnswers()
