"""The intent classifier of Guo et al. (2023), with its word policy."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras
import msgspec
import tensorflow as tf

from tfdialog.errors import InputError
from tfdialog.layers import sketch
from tfdialog.layers.class_means import ClassMeans
from tfdialog.layers.critic import Critic
from tfdialog.layers.encoder import PretrainedEncoder
from tfdialog.layers.keep_mask import KeepMaskCell
from tfdialog.layers.pair_votes import PairVotes
from tfdialog.layers.sentence_context import SentenceContext
from tfdialog.layers.word_features import WordFeatures
from tfdialog.models.base import NamedAxis, TextModel
from tfdialog.models.intent import adapting, encoder_head, losses, rollouts
from tfdialog.models.intent.answers import answer, explain
from tfdialog.models.intent.inference import infer
from tfdialog.models.intent.labels import checked_labels, count_labels, label_shares
from tfdialog.models.metrics import Tally
from tfdialog.settings.intent import Abstention, Calibration, ClassifierSettings
from tfdialog.settings.parsing import resolve
from tfdialog.text.outputs import answer_rows, text_list
from tfdialog.text.tokenizer import Tokenizer
from tfdialog.text.vectors import read_vectors
from tfdialog.text.words import as_tensor

MOST_VOTING_CLASSES = 500
"""With more classes, a vote for each key and class takes too much memory, and the class means stand in."""


@keras.saving.register_keras_serializable("tfdialog")
class IntentClassifier(TextModel):
    """Labels a text from the words that its policy keeps.

    It trains on `text_dataset` batches. `fit` teaches the classifier, and `tune_policy` then teaches it which
    words to mask. Calling it on strings [B] gives probabilities [B, K], in the order of `labels`.

    Args:
        tokenizer: Saved with the model.
        labels: The training labels, repeats and all, or a count for each. Their shares are the base rate.
        encoder: A pretrained sentence encoder: `minilm`, `multilingual`, a name on the Hugging Face hub or a
            folder. It is saved with the model.
        vectors: A file of pretrained word vectors. They are saved with the model, and stay as they are.
        answers: What `tune_policy` fits abstention to, such as `{"precision": 0.95}`.
        name: As in Keras.
        **settings: An intent run's `model` settings, such as `units` and `encoder_epochs`.

    Example:
        >>> import tfdialog
        >>> texts, labels = ["i lost my card", "where is my parcel"], ["card", "parcel"]
        >>> model = tfdialog.IntentClassifier(tfdialog.Tokenizer.from_texts(texts), labels, units=8)
        >>> model.compile()
        >>> history = model.fit(tfdialog.text_dataset(texts, labels), epochs=5, verbose=0)
        >>> model.classify(["my card is lost"])[0]["label"]
        'card'
        >>> model.explain(["Lost card!"])[0]["words"]
        ['Lost', 'card', '!']
    """

    kind = "intent"
    warm_start_parts = (
        *("features.table", "pairs", "sketch", "critic"),
        *("cell.kernel", "cell.recurrent_kernel", "cell.bias"),  # not the actor, which starts by keeping all
    )
    shape_settings = ("units", "embedding_dim", "critic_units", "votes", "svm", "plain_spelling", "distance")

    def __init__(
        self,
        tokenizer: Tokenizer,
        labels: Iterable[Any] | Mapping[Any, int],
        *,
        encoder: str | os.PathLike[str] | PretrainedEncoder | None = None,
        vectors: str | os.PathLike[str] | None = None,
        answers: Mapping[str, Any] | None = None,
        name: str | None = None,
        _saved: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(tokenizer, ("loss", "accuracy"), name=name)
        self.classes, self.counts = count_labels(labels)
        self.settings = sizes = resolve(ClassifierSettings(), settings)
        self.answers = resolve(Abstention(), answers or {})
        if encoder is not None and not sizes.distance:
            raise InputError("An encoder needs model.distance=true.")
        saved = _saved or {}
        self.calibration = Calibration(**saved.get("calibration", {}))
        self.measures_distance: bool = saved.get("measures_distance", False)
        self.sees_sentences: bool = saved.get("sees_sentences", False)
        self.relabel(saved.get("relabelled", ()))
        words, pretrained = read_vectors(vectors, sizes.max_vectors) if vectors else ([], None)
        # One string, since Keras would walk a list of this size each time that it looks for sublayers.
        self.vector_words: str = saved.get("vector_words", "\n".join(words))
        vector_dim = saved.get("vector_dim", 0 if pretrained is None else pretrained.shape[1])

        classes = len(self.classes)
        votes = sizes.votes and (classes <= MOST_VOTING_CLASSES or not sizes.distance)
        self.seeds = keras.random.SeedGenerator()
        self.features = WordFeatures(
            tokenizer.vocabulary,
            sizes.subwords,
            sizes.embedding_dim,
            classes * votes,
            self.vector_words.split("\n"),
            vector_dim,
            sizes.learned_scale,
            sizes.plain_spelling,
        )
        if pretrained is not None:
            self.features.set_pretrained(pretrained)
        self.pairs = PairVotes(classes) if votes and classes <= sizes.pair_classes else None
        self.cell = KeepMaskCell(sizes.units, sizes.actor_units, sizes.sees_word)
        self.cell.build((None, self.features.width))
        # The network has more say beside pretrained vectors. Files of 0.1.0 record no share, and had 0.6.
        share = saved.get("network_share", 0.6 if vector_dim or not sizes.svm else 0.3)
        self.critic = Critic(
            sizes.units, sizes.critic_units, classes, sizes.pooling, sizes.dropout, share, votes and sizes.svm
        )
        named = isinstance(encoder, str | os.PathLike)
        self.encoder: Any = PretrainedEncoder.from_name(encoder) if named else encoder  # type: ignore[arg-type]
        width = sketch.WIDTH if self.encoder is None else self.encoder.width
        if self.encoder is not None:
            self.head = keras.layers.Dense(classes, trainable=False)
            self.head.build((None, width))
        if sizes.distance:
            self.sketch = sketch.Sketch(self.features.keys)
            self.class_means, self.context = ClassMeans(classes, width), SentenceContext(width)
        self.mark_built()

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in Keras. It first fits the SVM, the encoder and the class means to the whole dataset.

        A tuned policy and the calibration are given up, since what they read will change. A dataset that
        repeats forever is used for that first part only once.
        """
        self.reset_policy()
        self.relabel(())
        dataset = tf.data.Dataset.from_tensors((as_tensor(x), as_tensor(y))) if y is not None else x
        if isinstance(dataset, tf.data.Dataset):
            endless = dataset.cardinality() == tf.data.INFINITE_CARDINALITY
            if not (endless and self.measures_distance) and (self.settings.svm or self.settings.distance):
                self.set_class_weights(kwargs.get("class_weight"))
                self.adapt(adapting.labelled_texts(self, dataset))
        elif self.encoder is not None and not self.measures_distance:
            raise InputError(
                "A model with an encoder is fitted to a tf.data.Dataset, such as text_dataset's."
            )
        return super().fit(x, y, *args, **kwargs)

    def call(self, text: tf.Tensor | Sequence[str]) -> tf.Tensor:
        return tf.nn.softmax(infer(self, as_tensor(text))[2].logits / self.calibration.temperature)

    def classify(self, texts: Iterable[str]) -> list[dict[str, Any]]:
        """Labels texts in memory.

        Args:
            texts: A list, an array or a pandas column.

        Returns:
            A dict for each text with the outputs of an export's `serving_default`, such as `label`,
            `confidence`, `abstain` and `kept_text`. See the class for an example.
        """
        return answer_rows(lambda text: answer(self, text), {"text": text_list(texts)}, self.labels)

    def explain(self, texts: Iterable[str]) -> list[dict[str, Any]]:
        """Shows which words of each text the policy keeps.

        Args:
            texts: A list, an array or a pandas column.

        Returns:
            A dict for each text with the outputs of an export's `explain`, such as `label`, `words` and
            `keep`. See the class for an example.
        """
        return answer_rows(lambda text: explain(self, text), {"text": text_list(texts)}, self.labels)

    # What follows is the interface for training, policy tuning, evaluation and export. It is not public.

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
            *((weight, 0, features.keys.tolist()) for weight in by_key),
            *((weight, -1, labels) for weight in by_label),
        ]

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **msgspec.to_builtins(self.settings),
            "labels": dict(zip(self.classes, self.counts, strict=True)),
            "encoder": self.encoder and keras.saving.serialize_keras_object(self.encoder),
            "answers": msgspec.to_builtins(self.answers),
            "_saved": {
                "calibration": msgspec.to_builtins(self.calibration),
                "network_share": self.critic.share,
                "vector_words": self.vector_words,
                "vector_dim": self.features.vector_dim,
                "measures_distance": self.measures_distance,
                "sees_sentences": self.sees_sentences,
                "relabelled": [[name, label] for name, label in self.label_of.items() if name != label],
            },
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "IntentClassifier":
        encoder = keras.saving.deserialize_keras_object(config.get("encoder"))
        return super().from_config({**config, "encoder": encoder})
