"""The settings of an intent model."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from tfdialog.settings.base import DataSettings, FitSettings, Section, Settings


class IntentDataSettings(DataSettings, frozen=True):
    """How a corpus is split, and what becomes of its rare labels."""

    cross_validate_below: Annotated[
        int, Meta(ge=0, description="With fewer labelled texts, cross-validate instead of holding any out.")
    ] = 2000


class WordSettings(Section, frozen=True):
    """The vocabulary."""

    size: Annotated[int, Meta(ge=1, description="Most words that are learned.")] = 20_000
    min_count: Annotated[int, Meta(ge=1, description="Rarer words are known by their n-grams alone.")] = 1
    max_tokens: Annotated[int, Meta(ge=1, le=8192, description="A text is cut after this many words.")] = 4096


class ClassifierSettings(Section, frozen=True):
    """The network and its loss. These are also the keyword arguments of `IntentClassifier`."""

    units: Annotated[int, Meta(ge=1, description="Width of the LSTM's state.")] = 128
    embedding_dim: Annotated[int, Meta(ge=1, description="Width of a word's learned vector.")] = 64
    subwords: Annotated[int, Meta(ge=0, description="Most character n-grams that are learned.")] = 15_000
    max_vectors: Annotated[
        int, Meta(ge=1, description="Words taken from the top of a file of pretrained vectors.")
    ] = 100_000
    learned_scale: Annotated[
        float, Meta(ge=0, description="Scales the learned vectors, if there are pretrained ones beside them.")
    ] = 0.05
    critic_units: Annotated[int, Meta(ge=1, description="Width of the critic's hidden layer.")] = 256
    actor_units: Annotated[int, Meta(ge=1, description="Width of the actor's hidden layer.")] = 32
    sees_word: Annotated[bool, Meta(description="Show the actor the word, beside the candidate state.")] = (
        True
    )
    pooling: Annotated[
        Literal["max", "last"], Meta(description="The critic reads the states' maximum, or the last state.")
    ] = "max"
    votes: Annotated[
        bool,
        Meta(description="Give the head a linear classifier on the kept words' n-grams, beside the LSTM."),
    ] = True
    dropout: Annotated[
        float, Meta(ge=0, lt=1, description="Dropout on n-grams, word vectors and the critic's input.")
    ] = 0.3
    word_dropout: Annotated[float, Meta(ge=0, lt=1, description="Share of words skipped in training.")] = 0.1
    l2: Annotated[float, Meta(ge=0, description="The paper's alpha: weight of the squared weights.")] = 0.0
    balance: Annotated[
        float, Meta(ge=0, le=1, description="A class weighs its share to minus this power; 1 evens all out.")
    ] = 0.5
    plain_spelling: Annotated[
        bool, Meta(description="Ignore accents and skin tones, and know a new number by its shape.")
    ] = True
    encoder_epochs: Annotated[
        int,
        Meta(
            ge=0,
            description="Passes in which a pretrained encoder is tuned, if that pays; 0 leaves it frozen.",
        ),
    ] = 4
    encoder_rate: Annotated[float, Meta(gt=0, description="The highest step size in those.")] = 1.5e-4


class WordTuning(Section, frozen=True):
    """REINFORCE on the word policy. These are also the keyword arguments of `tune_policy`."""

    steps: Annotated[int, Meta(ge=0, description="Updates; with 0, every word is kept.")] = 200
    batch_size: Annotated[
        int, Meta(ge=1, description="Texts in an update, and at most 40,000 divided by the classes.")
    ] = 64
    episodes: Annotated[
        int, Meta(ge=2, description="Episodes from each text. Their mean reward is the baseline.")
    ] = 5
    learning_rate: Annotated[float, Meta(gt=0, description="The actor's first step size.")] = 1e-2
    mask_weight: Annotated[
        float, Meta(ge=0, description="The paper's lambda: the reward for masking a whole text.")
    ] = 0.0
    min_kept: Annotated[
        float, Meta(ge=0, le=1, description="Masking earns nothing once a batch keeps less than this share.")
    ] = 0.8
    max_accuracy_loss: Annotated[
        float, Meta(ge=0, le=1, description="Most validation accuracy that the masks may cost; 1 is any.")
    ] = 0.005
    noise: Annotated[
        float, Meta(ge=0, le=1, description="Share of an update's texts that are wrapped as e-mails.")
    ] = 0.25
    certainty: Annotated[
        Literal["vacuity", "dissonance"], Meta(description="The uncertainty whose absence is rewarded.")
    ] = "vacuity"
    certainty_weight: Annotated[float, Meta(ge=0, description="The paper's beta: that reward's weight.")] = (
        0.0
    )
    entropy: Annotated[
        float, Meta(ge=0, description="Bonus for entropy, which keeps the actor trying masks.")
    ] = 0.1
    joint: Annotated[
        float, Meta(ge=0, le=1, description="In this last share of the updates, the classifier learns too.")
    ] = 0.0
    validate_every: Annotated[int, Meta(ge=1, description="Updates between validations and checkpoints.")] = (
        100
    )
    seed: Annotated[int, Meta(ge=0, lt=2**31, description="Seed of the episodes.")] = 0


def idle_certainty(settings: WordTuning, given: Collection[str]) -> str:
    """A warning if the `given` names of settings choose an uncertainty, but leave it without a weight."""
    is_idle = "certainty" in given and "certainty_weight" not in given and not settings.certainty_weight
    return "warning: rl.certainty has no effect while rl.certainty_weight is 0" if is_idle else ""


class Abstention(Section, frozen=True):
    """When the model declines to answer. These are also the keys of `IntentClassifier`'s `answers`."""

    coverage: Annotated[
        float,
        Meta(
            ge=0,
            le=1,
            description="Share of validation texts to answer, unless `precision` is set. 0 means 95%, or "
            "fewer where out-of-scope rows make that more accurate.",
        ),
    ] = 0.0
    precision: Annotated[
        float,
        Meta(ge=0, le=1, description="Answer only as many as guarantees that this share of them is right."),
    ] = 0.0
    max_false_alarms: Annotated[
        float,
        Meta(
            ge=0,
            le=1,
            description="Most share of texts with one request that are taken for two; 0 never looks.",
        ),
    ] = 0.03


class IntentAnswers(Abstention, frozen=True):
    """When the model declines to answer, and what its classes are called."""

    relabel: Annotated[
        tuple[tuple[str, str], ...],
        Meta(description="Pairs of a class and its label, blank to drop it. See `export --rename`."),
    ] = ()
    out_of_scope: Annotated[
        str, Meta(description="Rows with this label belong to no class. See `--out-of-scope`.")
    ] = ""


class Calibration(Section, frozen=True):
    """What is fitted to validation data after training."""

    temperature: float = 1.0
    """The logits are divided by this."""
    evidence_offset: float = 0.0
    """This is subtracted from the logarithm of the evidence."""
    max_uncertainty: float = 0.95
    """The model abstains where vacuity and dissonance add up to more."""
    similarity_weight: float = 0.0
    """The weight of the similarity to the nearest class mean, in the logarithm of the evidence."""
    logit_weight: float = 1.0
    """The weight of the log-sum-exp of the logits, in the logarithm of the evidence."""
    nearest_weight: float = 0.0
    """The weight of the similarity to the nearest training text."""
    in_scope_weight: float = 0.0
    """The weight of the head's log-odds against the out-of-scope rows that it learned from."""
    typical_chance: float = 0.0
    """A text with this chance of being in scope counts as surely so. With 0, no chance was fitted."""
    right_offset: float = 0.0
    """This is subtracted from the log-odds that the best guess for a text in scope is right."""
    confidence_weight: float = 1.0
    """The weight of the confidence's log-odds in those."""
    similarity_lead_weight: float = 0.0
    """The weight of the guess's lead in similarity to its class mean."""
    nearest_lead_weight: float = 0.0
    """The weight of its lead in similarity to the nearest training text."""
    label_threshold: float = 0.5
    """Of several labels, those are given whose probability is higher."""
    fewest_labels: int = 0
    """It is 1 if every held-out text had a label. The likeliest is then always given."""
    request_threshold: float = 0.0
    """A text holds two requests if two sentences have more evidence for their own labels. 0 never looks."""


class IntentSettings(Settings, frozen=True):
    """An LSTM classifier with a word policy."""

    shape: ClassVar[Literal["texts", "dialogs"] | None] = "texts"
    classifies: ClassVar[bool] = True
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {
            "data.cross_validate_below": 0,
            "text.max_tokens": 512,
            "model.subwords": 0,
            "model.learned_scale": 0.25,
            "model.sees_word": False,
            "model.pooling": "last",
            "model.votes": False,
            "model.l2": 1e-5,
            "model.balance": 0.0,
            "model.word_dropout": 0.0,
            "model.plain_spelling": False,
            "rl.steps": 400,
            "rl.noise": 0.0,
            "rl.max_accuracy_loss": 1.0,
            "rl.min_kept": 0.0,
            "rl.joint": 0.0,
            "rl.mask_weight": 0.1,
            "rl.entropy": 0.05,
            "rl.certainty_weight": 0.1,
        }
    }

    data: IntentDataSettings = IntentDataSettings()
    text: WordSettings = WordSettings()
    model: ClassifierSettings = ClassifierSettings()
    fit: FitSettings = FitSettings(
        epochs=10, batch_size=64, learning_rate=5e-3, decay=1.0, clip_norm=0, patience=4
    )
    rl: WordTuning = WordTuning()
    answers: IntentAnswers = IntentAnswers()
