"""The intent classifier of Guo et al. (2023): its policy chooses words, and only those are classified."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import keras
import msgspec
import numpy as np
import tensorflow as tf
from scipy import sparse

from tfdialog import opinions
from tfdialog.errors import InputError
from tfdialog.intent import critic
from tfdialog.intent.answers import Inference, Scores, familiarity_by_distance
from tfdialog.intent.encoder_training import EncoderTrainer
from tfdialog.intent.keep_mask import KeepMaskCell, Rollout
from tfdialog.intent.labels import (
    Labelled,
    by_label,
    checked_labels,
    count_labels,
    label_shares,
    labelled_texts,
)
from tfdialog.intent.linear import MOST_CLASSES, ClassMeans
from tfdialog.intent.sentences import SentenceContext, join_words, observe_sentences, split_sentences
from tfdialog.intent.settings import Abstention, Calibration, ClassifierSettings
from tfdialog.intent.word_features import TF_IDF_WIDTH, HashedTfIdf, TextBatch, WordFeatures
from tfdialog.nn.encoder.layer import PretrainedEncoder
from tfdialog.nn.model import NamedAxis, Tally, TextModel
from tfdialog.nn.recurrence import Packing, pack
from tfdialog.runs import migrate
from tfdialog.settings.parsing import from_arguments, resolve
from tfdialog.text.outputs import answer_rows, text_list
from tfdialog.text.tokenizer import Tokenizer
from tfdialog.text.word_keys import choose_keys, pack_hashes, unpack_hashes, word_hashes
from tfdialog.text.word_vectors import read_vectors
from tfdialog.text.words import as_tensor

_DEFAULT = ClassifierSettings()
_TEXTS_AT_ONCE = 2048
_CRITIC_BESIDE_ENCODER = 0.1  # the weight of the critic's logits, where an encoder's head adds its own
_COSINE_GAIN = 25.0
_GIBBERISH_PIECE_BYTES = 1.5  # an encoder splits random letters into pieces about this short


@keras.saving.register_keras_serializable("tfdialog")
class IntentClassifier(TextModel):
    """Labels a text from the words that its policy keeps.

    It trains on `text_dataset` batches. `fit` teaches the classifier, and `tune_policy` then teaches it which
    words to mask. Calling it on strings [B] gives probabilities [B, K], in the order of `labels`.

    Args:
        tokenizer: Its words are learned. They are saved as hashes, and never as text.
        labels: The training labels, repeats and all, or a count for each. Their shares are the base rate.
        encoder: A pretrained sentence encoder: `minilm`, `multilingual`, a name on the Hugging Face hub or a
            folder. It is saved with the model.
        vectors: A file of pretrained word vectors. They are saved with the model, and stay as they are.
        units: Width of the LSTM's state.
        embedding_dim: Width of a word's learned vector.
        subwords: Most character n-grams that are learned.
        max_vectors: Words taken from the top of a file of pretrained vectors.
        learned_scale: Scales the learned vectors, if there are pretrained ones beside them.
        critic_units: Width of the critic's hidden layer.
        actor_units: Width of the actor's hidden layer.
        sees_word: Show the actor the word, beside the candidate state.
        pooling: The critic reads the states' maximum, or the last state.
        votes: Average the critic with a linear classifier over the kept words.
        dropout: Dropout on n-grams, word vectors and the critic's input.
        word_dropout: Share of words skipped in training.
        l2: The paper's alpha: weight of the squared weights.
        balance: A class weighs its share to minus this power; 1 evens all out.
        plain_spelling: Ignore accents and skin tones, and know a new number by its shape.
        encoder_epochs: Passes in which a pretrained encoder is tuned; 0 leaves it frozen.
        encoder_rate: The highest step size in those.
        answers: What `tune_policy` fits abstention to, such as `{"precision": 0.95}`.
        name: As in Keras.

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
    stores_words = False
    warm_start_parts = (
        *("features.table", "pairs", "tf_idf", "critic.hidden", "critic.scores", "critic.linear_bias"),
        *("cell.kernel", "cell.recurrent_kernel", "cell.bias"),  # not the actor, which starts by keeping all
    )
    shape_settings = ("units", "embedding_dim", "critic_units", "votes", "plain_spelling")

    def __init__(
        self,
        tokenizer: Tokenizer,
        labels: Iterable[Any] | Mapping[Any, int],
        *,
        encoder: str | os.PathLike[str] | PretrainedEncoder | None = None,
        vectors: str | os.PathLike[str] | None = None,
        units: int = _DEFAULT.units,
        embedding_dim: int = _DEFAULT.embedding_dim,
        subwords: int = _DEFAULT.subwords,
        max_vectors: int = _DEFAULT.max_vectors,
        learned_scale: float = _DEFAULT.learned_scale,
        critic_units: int = _DEFAULT.critic_units,
        actor_units: int = _DEFAULT.actor_units,
        sees_word: bool = _DEFAULT.sees_word,
        pooling: Literal["max", "last"] = _DEFAULT.pooling,
        votes: bool = _DEFAULT.votes,
        dropout: float = _DEFAULT.dropout,
        word_dropout: float = _DEFAULT.word_dropout,
        l2: float = _DEFAULT.l2,
        balance: float = _DEFAULT.balance,
        plain_spelling: bool = _DEFAULT.plain_spelling,
        encoder_epochs: int = _DEFAULT.encoder_epochs,
        encoder_rate: float = _DEFAULT.encoder_rate,
        answers: Mapping[str, Any] | None = None,
        name: str | None = None,
        _saved: Mapping[str, Any] | None = None,
    ) -> None:
        settings, saved = from_arguments(_DEFAULT, locals()), _saved or {}
        if isinstance(encoder, str | os.PathLike):
            encoder = PretrainedEncoder.from_name(encoder)
        super().__init__(tokenizer, ("loss", "accuracy"), name=name)
        self.settings, self.answers = settings, resolve(Abstention(), answers or {})
        self.calibration = Calibration(**saved.get("calibration", {}))
        self.measures_distance: bool = saved.get("measures_distance", False)  # the class means are fitted
        self.sees_sentences: bool = saved.get("sees_sentences", False)  # the actor was tuned with them
        self.classes, self.counts = count_labels(labels)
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
        has_linear = saved.get("has_linear") or (settings.votes and classes <= MOST_CLASSES)
        has_pairs = saved.get("has_pairs") or (has_linear and classes <= critic.MOST_PAIR_CLASSES)

        # The names of the layers' attributes are keys in stored `.keras` files, and must not change.
        self.seeds = keras.random.SeedGenerator()
        self.features = WordFeatures(keys, vector_keys, vector_dim, classes * has_linear, settings)
        if pretrained is not None:
            self.features.set_pretrained(pretrained)
        self.pairs = critic.PairWeights(classes) if has_pairs else None
        self.cell = KeepMaskCell(settings.units, settings.actor_units, settings.sees_word)
        self.cell.build((None, self.features.width))
        share = 0.6 if vector_dim else 0.3  # the LSTM deserves more trust if it reads pretrained vectors
        self.critic = critic.Critic(classes, has_linear, share, settings)
        self.encoder: Any = encoder
        width = TF_IDF_WIDTH if encoder is None else encoder.width
        if encoder is not None:
            self.head = keras.layers.Dense(classes, trainable=False)
            self.head.build((None, width))
        self.tf_idf = HashedTfIdf(keys)
        self.class_means, self.context = ClassMeans(classes, width), SentenceContext(width)
        self.mark_built()

    def call(self, text: tf.Tensor | Sequence[str]) -> tf.Tensor:
        return tf.nn.softmax(self.infer(as_tensor(text)).scores.logits / self.calibration.temperature)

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
            if not (endless and self.measures_distance):
                self.set_class_weights(kwargs.get("class_weight"))
                texts = labelled_texts(dataset, self.labels)
                self.adapt(texts if dataset.cardinality() >= 0 else texts.distinct())
        elif self.encoder is not None and not self.measures_distance:
            raise InputError(
                "A model with an encoder is fitted to a tf.data.Dataset, such as text_dataset's."
            )
        return super().fit(x, y, *args, **kwargs)

    def classify(self, texts: Iterable[str]) -> list[dict[str, Any]]:
        """Labels texts in memory.

        Args:
            texts: A list, an array or a pandas column.

        Returns:
            A dict for each text with the outputs of an export's `serving_default`, such as `label`,
            `confidence`, `abstain` and `kept_text`. See the class for an example.
        """
        return answer_rows(self.answer, {"text": text_list(texts)}, self.labels)

    def explain(self, texts: Iterable[str]) -> list[dict[str, Any]]:
        """Shows which words of each text the policy keeps.

        Args:
            texts: A list, an array or a pandas column.

        Returns:
            A dict for each text with the outputs of an export's `explain`, such as `label`, `words` and
            `keep`. See the class for an example.
        """
        return answer_rows(self.explanation, {"text": text_list(texts)}, self.labels)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **msgspec.to_builtins(self.settings),
            "labels": dict(zip(self.classes, self.counts, strict=True)),
            "encoder": self.encoder and keras.saving.serialize_keras_object(self.encoder),
            "answers": msgspec.to_builtins(self.answers),
            "_saved": {
                "calibration": msgspec.to_builtins(self.calibration),
                "has_linear": self.features.classes > 0,
                "has_pairs": self.pairs is not None,
                "keys": pack_hashes(self.features.keys),
                "vector_keys": pack_hashes(self.features.vector_keys),
                "vector_dim": self.features.vector_dim,
                "measures_distance": self.measures_distance,
                "sees_sentences": self.sees_sentences,
                "relabelled": [[name, label] for name, label in self.label_of.items() if name != label],
            },
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        model = super().from_config(config)
        migrate.intent_weights(model, config)
        return model

    # What follows is not public. First comes the way from texts [N], with W words in all, to answers.

    def answer(self, text: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.infer(text).answer(self.labels, self.base_rate, self.calibration)

    def explanation(self, text: tf.Tensor) -> dict[str, tf.Tensor]:
        found = self.infer(text)
        return found.explanation(self.labels, self.step_opinions(found.rollout), self.tokenizer.max_tokens)

    def embedding(self, text: tf.Tensor) -> dict[str, tf.Tensor]:
        """The outputs of `embed`: the encoder's vector of the kept words."""
        batch, rollout = self.choose_words(text)
        vectors, truncated, _ = self.kept_vectors(batch, rollout.in_text_order(rollout.keep).values)
        return {"vector": vectors, "error": tf.fill(tf.shape(text), ""), "truncated": truncated}

    def infer(self, text: tf.Tensor) -> Inference:
        batch, rollout = self.choose_words(text)
        keep = rollout.in_text_order(rollout.keep).values
        return Inference(batch.words, rollout, self.scores(batch, keep, self.final_logits(rollout)))

    def read(self, text: tf.Tensor, training: bool = False) -> TextBatch:
        """Splits texts into words and looks those up, with dropout if `training`."""
        words = self.tokenizer.split(text)
        distinct, which = tf.unique(words.tokens.values)
        rate = self.settings.dropout if training else 0.0
        features = self.features.look_up(distinct, rate)
        if rate:
            features = features._replace(
                vectors=keras.random.dropout(features.vectors, rate, seed=self.seeds)
            )
        return TextBatch(words, distinct, features, words.tokens.with_values(which))

    def choose_words(self, text: tf.Tensor) -> tuple[TextBatch, Rollout]:
        """The texts' words, and the policy's likeliest decisions on them."""
        batch = self.read(text)
        thresholds = -self.context.keep_offsets(self._observe(text, batch)) if self.sees_sentences else None
        return batch, self.roll_out(batch, thresholds)

    def roll_out(self, batch: TextBatch, thresholds: tf.Tensor | None = None) -> Rollout:
        """Keeps each word whose log-odds, by the cell's actor, exceed its threshold [W] or else zero."""
        packing = pack(batch.which.row_lengths())
        which = packing.take(batch.which)
        thresholds = (
            tf.zeros(tf.shape(which)) if thresholds is None else tf.gather(thresholds, packing.places)
        )
        candidates, keep = self.cell.roll_out(batch.features.vectors, which, packing, thresholds)
        return Rollout(packing, which, candidates, self._linear_weights(batch, which, keep, packing), keep)

    def text_vectors(self, batch: TextBatch, group: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The vectors [count, D] of the words in each `group` [W], where -1 is none.

        With them come whether the encoder cut each group, and the group's familiarity to the encoder. That
        falls from 1 to 0 for gibberish, to which an encoder would still give some meaning.
        """
        if self.encoder is None:
            return self.tf_idf.vectors(batch, group, count), tf.zeros([count], tf.bool), tf.ones([count])
        vectors, cut, piece_bytes = self.encoder.encode(join_words(batch.words, group, count))
        return vectors, cut, tf.clip_by_value(2 * (piece_bytes - _GIBBERISH_PIECE_BYTES), 0.0, 1.0)

    def kept_vectors(self, batch: TextBatch, keep: Any = True) -> tuple[tf.Tensor, ...]:
        """`text_vectors` of each text's words that `keep` [W] names. A cut by the tokenizer counts too."""
        group = tf.where(keep, tf.cast(batch.which.value_rowids(), tf.int32), -1)
        vectors, cut, familiarity = self.text_vectors(batch, group, tf.size(batch.words.truncated))
        return vectors, batch.words.truncated | cut, familiarity

    def _observe(self, text: tf.Tensor, batch: TextBatch) -> tf.Tensor:
        """The actor's observations of each word's sentence. A text's only sentence is not encoded."""
        sentences = split_sentences(text, batch.words, self.tokenizer.max_tokens)
        counts = tf.math.unsorted_segment_sum(tf.ones_like(sentences.row), sentences.row, tf.size(text))
        scored = tf.cast(tf.gather(counts, sentences.row) > 1, tf.int32)
        number = tf.cumsum(scored) * scored  # from 1, and 0 for a sentence that needs no score
        vectors = self.text_vectors(batch, tf.gather(number - 1, sentences.of_word), tf.reduce_sum(scored))[0]
        scores = self.context.scores(vectors, tf.reduce_max(self.class_means.similarities(vectors), 1))
        scores = tf.gather(tf.pad(scores, [[1, 0]]), number)
        return observe_sentences(scores, sentences, self.tf_idf.word_idf(batch))

    # The kept words' logits are a blend of the critic's two heads and an encoder's head.

    def scores(self, batch: TextBatch, keep: tf.Tensor, logits: tf.Tensor) -> Scores:
        """The scores of the words that `keep` [W] names, given the critic's `logits` for them."""
        if not self.measures_distance:
            scores = Scores(logits, tf.zeros_like(logits), batch.familiarity(), batch.words.truncated)
            return scores.relabelled(self.label_of)
        vectors, truncated, encoder_familiarity = self.kept_vectors(batch, keep)
        similarities = self.class_means.similarities(vectors)
        familiarity = familiarity_by_distance(similarities)
        if self.encoder is not None:
            logits = self.head(vectors) + _CRITIC_BESIDE_ENCODER * logits
            # Codes and scripts that the encoder cannot read still count if training had their like.
            familiarity *= tf.maximum(encoder_familiarity, batch.familiarity())
        elif self.settings.votes and not self.features.classes:  # too many classes for linear weights
            logits = self.critic.share * logits + _COSINE_GAIN * similarities
        return Scores(logits, similarities, familiarity, truncated).relabelled(self.label_of)

    def final_logits(self, rollout: Rollout) -> tf.Tensor:
        """The critic's logits [N, K] after each text's last word."""
        heads = self.critic.at_end(rollout.candidates, rollout.linear, rollout.keep, rollout.packing)
        return self.critic.blend(heads)

    def step_opinions(self, rollout: Rollout) -> opinions.Opinion:
        """The most vacuous opinion that fits the critic's logits after each packed word, as in the paper."""
        heads = self.critic.at_steps(rollout.candidates, rollout.linear, rollout.keep, rollout.packing)
        logits = by_label(self.critic.blend(heads), self.label_of) / self.calibration.temperature
        return opinions.maximize_vacuity(logits, self.base_rate)

    def head_logits(self, batch: TextBatch, keep: tf.Tensor, training: bool = False) -> list[tf.Tensor]:
        """Logits [N, K] of each of the critic's heads, when `keep` [W] stands in the policy's place."""
        kept = tf.ragged.boolean_mask(batch.which, batch.which.with_values(keep))
        packing = pack(kept.row_lengths())
        which = packing.take(kept)
        states, every = (
            self.cell.read_all(batch.features.vectors, which, packing),
            tf.ones_like(which, tf.bool),
        )
        linear = self._linear_weights(batch, which, every, packing, self.settings.dropout * training)
        return self.critic.at_end(states, linear, every, packing, training)

    def _linear_weights(
        self, batch: TextBatch, which: tf.Tensor, keep: tf.Tensor, packing: Packing, dropout: float = 0.0
    ) -> tf.Tensor:
        """[P, K]: the linear weights of each packed word, plus those of the pair that it ends."""
        weights = tf.gather(batch.features.linear, which)
        if self.pairs is None:
            return weights
        return weights + self.pairs.look_up(tf.gather(batch.features.listed, which), keep, packing, dropout)

    # The rest serves training.

    @tf.autograph.experimental.do_not_convert  # nothing here needs it, and it costs seconds
    def measure(self, batch: tuple[tf.Tensor, tf.Tensor], training: bool) -> dict[str, Tally]:
        text, truth = self._labelled(batch)
        if not training:
            return critic.validation_loss(self.infer(text).scores.logits, truth, self._balancing_weights())
        words = self.read(text, training=True)
        draws = keras.random.uniform((tf.size(words.which.values),), seed=self.seeds)
        return self.training_loss(words, draws >= self.settings.word_dropout, truth)

    def training_loss(self, batch: TextBatch, keep: tf.Tensor, truth: tf.Tensor) -> dict[str, Tally]:
        """`mean over the critic's heads of the cross-entropy + alpha * |weights|^2`, on the kept words."""
        heads = self.head_logits(batch, keep, training=True)
        count = tf.math.count_nonzero(truth >= 0, dtype=tf.float32)
        loss = tf.reduce_mean([critic.cross_entropy(logits, truth, self._loss_weights()) for logits in heads])
        if self.settings.l2:
            loss += count * self.settings.l2 * 2 * tf.add_n([tf.nn.l2_loss(w) for w in self.critic_weights()])
        return {"loss": Tally(loss, count), "accuracy": critic.accuracy(self.critic.blend(heads), truth)}

    def targets_and_probabilities(self, batch: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        text, truth = self._labelled(batch)
        return truth, self.call(text)

    def adapt(self, data: Labelled, frozen: np.ndarray | None = None, unlabelled: Sequence[str] = ()) -> None:
        """Fits all that needs the whole data at once: the IDF, the SVM, the class means and the encoder.

        The last two arguments are those of `EncoderTrainer.fit`.
        """
        parts = np.array_split(data.text, len(data.text) // _TEXTS_AT_ONCE + 1)
        batches = [self.read(tf.constant(part, tf.string)) for part in parts]
        inputs = sparse.vstack([critic.linear_inputs(b, self.features, self.pairs) for b in batches], "csr")
        table, keys = self.features.table.numpy().copy(), self.features.table.shape[0]
        self.tf_idf.adapt(np.bincount(inputs.indices, minlength=keys)[:keys], len(data.text))
        linear = table[:, self.features.dim :]
        if linear.size and not linear.any() and inputs.nnz and len(set(data.truth)) > 1:
            weights, bias = critic.svm_weights(inputs, keys, data.truth, self._loss_weights())
            linear[:] = weights[:keys]
            self.features.table.assign(table)
            self.critic.linear_bias.assign(bias)
            if self.pairs is not None:
                self.pairs.table.assign(weights[keys:])
        if self.encoder is None:
            vectors = [sparse.csr_array(self.kept_vectors(batch)[0].numpy()) for batch in batches]
            self.class_means.adapt(sparse.vstack(vectors), data.truth)
        else:
            self.encoder_trainer().fit(data, frozen, unlabelled)
        if not self.measures_distance:
            self.measures_distance, self.test_function, self.predict_function = True, None, None

    def encoder_trainer(self) -> EncoderTrainer:
        layers = (self.tokenizer, self.encoder, self.head, self.class_means)
        return EncoderTrainer(*layers, self.classes, self._loss_weights(), self.settings)

    def reset_policy(self) -> None:
        """Makes the actor keep every word, and gives up the calibration."""
        self.cell.reset_actor()
        self.context.reset_actor()
        self.calibration, self.sees_sentences = Calibration(), False
        self.test_function = self.predict_function = None

    def relabel(self, changes: Iterable[Sequence[str]]) -> None:
        """Gives each (class, label) pair's class that label in answers. A blank label drops the class.

        `classes` stay what the model was trained to tell apart, in the order of its weights. `labels` are
        what it answers, and `base_rate` holds each label's share of the training texts.
        """
        self.label_of = checked_labels(self.classes, changes)
        self.labels, self.base_rate = label_shares(self.label_of.values(), self.counts)

    def actor_weights(self) -> list[keras.Variable]:
        return [*self.cell.actor_weights, *self.context.actor_weights]

    def critic_weights(self) -> list[keras.Variable]:
        actor = set(map(id, self.actor_weights()))
        return [weight for weight in self.trainable_weights if id(weight) not in actor]

    def named_axes(self) -> list[NamedAxis]:
        features, labels = self.features, list(self.label_of.values())
        by_class = [*self.critic.scores.weights, self.critic.linear_bias, self.pairs and self.pairs.table]
        return [
            (features.table, 1, [*range(features.dim), *labels[: features.classes]]),
            *((weight, 0, [None, *features.keys.tolist()]) for weight in (features.table, self.tf_idf.idf)),
            *((weight, -1, labels) for weight in by_class if weight is not None),
        ]

    def _labelled(self, batch: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """The texts of a `text_dataset` batch that have a label, and its number, or -1 if it is unknown."""
        text, label = (tf.boolean_mask(part, tf.strings.length(batch[1]) > 0) for part in batch)
        matches = tf.cast(tf.equal(label[:, None], self.labels), tf.int32)
        return text, tf.reduce_sum(matches * tf.range(1, len(self.labels) + 1), 1) - 1

    def _balancing_weights(self) -> np.ndarray:
        """`share ** -balance` for each label, scaled so that its mean over the training data is 1."""
        weights = self.base_rate**-self.settings.balance
        return weights / (weights @ self.base_rate)

    def _loss_weights(self) -> np.ndarray:
        return self.class_weights * self._balancing_weights()
