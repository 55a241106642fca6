"""The layers of an intent model, and its interface for training, policy tuning, evaluation and export."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfdialog.errors import InputError
from tfdialog.intent import adapting, encoder_head, losses, rollouts
from tfdialog.intent import distance as sketch
from tfdialog.intent.critic import Critic, PairVotes
from tfdialog.intent.distance import ClassMeans
from tfdialog.intent.inference import infer
from tfdialog.intent.keep_mask import KeepMaskCell
from tfdialog.intent.labels import checked_labels, count_labels, label_shares
from tfdialog.intent.sentence_context import SentenceContext
from tfdialog.intent.settings import Abstention, Calibration, ClassifierSettings
from tfdialog.intent.word_features import WordFeatures
from tfdialog.nn.encoder import PretrainedEncoder
from tfdialog.nn.metrics import Tally
from tfdialog.nn.model import NamedAxis, TextModel
from tfdialog.text.tokenizer import Tokenizer
from tfdialog.text.word_keys import choose_keys, unpack_hashes, word_hashes
from tfdialog.text.word_vectors import read_vectors
from tfdialog.text.words import as_tensor

MOST_VOTING_CLASSES = 500
"""With more classes, a vote for each key and class takes too much memory, and the class means stand in."""


class IntentNetwork(TextModel):
    """What `IntentClassifier` is made of. Nothing here is public.

    The names of the layer attributes are keys in stored `.keras` files, and must not change.

    Attributes:
        classes: What the model was trained to tell apart, in the order of its weights.
        label_of: The label under which each class is answered, or blank if it was dropped.
        labels: The distinct labels, in output order.
        base_rate: Each label's share of the training texts.
        measures_distance: Whether the class means are fitted, so that evidence follows the distance to them.
        sees_sentences: Whether the actor was tuned with its observations of sentences.
    """

    stores_words = False
    warm_start_parts = (
        *("features.table", "pairs", "sketch", "critic"),
        *("cell.kernel", "cell.recurrent_kernel", "cell.bias"),  # not the actor, which starts by keeping all
    )
    shape_settings = ("units", "embedding_dim", "critic_units", "votes", "svm", "plain_spelling", "distance")

    def __init__(
        self,
        tokenizer: Tokenizer,
        labels: Iterable[Any] | Mapping[Any, int],
        settings: ClassifierSettings,
        encoder: PretrainedEncoder | None,
        vectors: str | os.PathLike[str] | None,
        saved: Mapping[str, Any],
        name: str | None,
    ) -> None:
        super().__init__(tokenizer, ("loss", "accuracy"), name=name)
        self.classes, self.counts = count_labels(labels)
        self.settings, self.answers = settings, Abstention()
        if encoder is not None and not settings.distance:
            raise InputError("An encoder needs model.distance=true.")
        self.calibration = Calibration(**saved.get("calibration", {}))
        self.measures_distance: bool = saved.get("measures_distance", False)
        self.sees_sentences: bool = saved.get("sees_sentences", False)
        self.relabel(saved.get("relabelled", ()))
        words, pretrained = read_vectors(vectors, settings.max_vectors) if vectors else ([], None)
        vector_keys = unpack_hashes(saved["vector_keys"]) if "vector_keys" in saved else word_hashes(words)
        vector_dim = saved.get("vector_dim", 0 if pretrained is None else pretrained.shape[1])
        if "keys" in saved:
            keys = unpack_hashes(saved["keys"])
        elif tokenizer.vocabulary or vector_dim or encoder:
            keys = choose_keys(tokenizer.vocabulary, settings.subwords, settings.plain_spelling)
        else:
            raise InputError(
                "The tokenizer has no words, as that of a loaded intent model has none. "
                "Make one with Tokenizer.from_texts."
            )

        classes = len(self.classes)
        votes = settings.votes and (classes <= MOST_VOTING_CLASSES or not settings.distance)
        self.seeds = keras.random.SeedGenerator()
        self.features = WordFeatures(
            keys,
            settings.subwords > 0,
            settings.embedding_dim,
            classes * votes,
            vector_keys,
            vector_dim,
            settings.learned_scale,
            settings.plain_spelling,
        )
        if pretrained is not None:
            self.features.set_pretrained(pretrained)
        self.pairs = PairVotes(classes) if votes and classes <= settings.pair_classes else None
        self.cell = KeepMaskCell(settings.units, settings.actor_units, settings.sees_word)
        self.cell.build((None, self.features.width))
        # The network has more say beside pretrained vectors. Files of 0.1.0 record no share, and had 0.6.
        share = saved.get("network_share", 0.6 if vector_dim or not settings.svm else 0.3)
        self.critic = Critic(
            settings.units,
            settings.critic_units,
            classes,
            settings.pooling,
            settings.dropout,
            share,
            votes and settings.svm,
        )
        self.encoder: Any = encoder
        width = sketch.WIDTH if self.encoder is None else self.encoder.width
        if self.encoder is not None:
            self.head = keras.layers.Dense(classes, trainable=False)
            self.head.build((None, width))
        if settings.distance:
            self.sketch = sketch.Sketch(self.features.keys)
            self.class_means, self.context = ClassMeans(classes, width), SentenceContext(width)
        self.mark_built()

    def call(self, text: tf.Tensor | Sequence[str]) -> tf.Tensor:
        return tf.nn.softmax(infer(self, as_tensor(text))[2].logits / self.calibration.temperature)

    @tf.autograph.experimental.do_not_convert  # nothing here needs it, and it costs seconds
    def measure(self, batch: tuple[tf.Tensor, tf.Tensor], training: bool) -> dict[str, Tally]:
        text, truth = losses.labelled(self, batch)
        if not training:
            return losses.validation_loss(self, infer(self, text)[2].logits, truth)
        words = rollouts.read(self, text, training=True)
        draws = keras.random.uniform((tf.size(words.which.values),), seed=self.seeds)
        return losses.training_loss(self, words, draws >= self.settings.word_dropout, truth)

    def targets_and_probabilities(self, batch: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        text, truth = losses.labelled(self, batch)
        return truth, self.call(text)

    def adapt(self, data: adapting.Labelled, **encoder_inputs: Any) -> None:
        """Fits all that needs the whole data at once. The further arguments are `adapt_encoder`'s."""
        adapting.adapt_words(self, data)
        if self.encoder is not None:
            encoder_head.adapt_encoder(self, data, **encoder_inputs)
        if self.settings.distance and not self.measures_distance:
            self.measures_distance, self.test_function, self.predict_function = True, None, None

    def reset_policy(self) -> None:
        """Makes the actor keep every word, and gives up the calibration."""
        self.cell.reset_actor()
        if self.settings.distance:
            self.context.reset_actor()
        self.calibration, self.sees_sentences = Calibration(), False
        self.test_function = self.predict_function = None

    def relabel(self, changes: Iterable[Sequence[str]]) -> None:
        """Gives each (class, label) pair's class that label in answers. A blank label drops the class."""
        self.label_of = checked_labels(self.classes, changes)
        self.labels, self.base_rate = label_shares(self.label_of.values(), self.counts)

    def actor_weights(self) -> list[keras.Variable]:
        return [*self.cell.actor_weights, *(self.context.actor_weights if self.settings.distance else ())]

    def critic_weights(self) -> list[keras.Variable]:
        actor = set(map(id, self.actor_weights()))
        return [weight for weight in self.trainable_weights if id(weight) not in actor]

    def named_axes(self) -> list[NamedAxis]:
        features, labels = self.features, list(self.label_of.values())
        by_label = [*self.critic.scores.weights, *(self.pairs.weights if self.pairs else ())]
        by_label += [] if self.critic.vote_bias is None else [self.critic.vote_bias]
        by_key = [features.table, *(self.sketch.weights if self.settings.distance else ())]
        return [
            (features.table, 1, [*range(features.dim), *labels[: features.classes]]),
            *((weight, 0, [None, *features.keys.tolist()]) for weight in by_key),
            *((weight, -1, labels) for weight in by_label),
        ]
