"""The intent classifier of Guo et al. (2023): its policy chooses words, and only those are classified."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import keras
import msgspec
import numpy as np
import tensorflow as tf

from tfdialog.data.records import join_labels, split_labels
from tfdialog.errors import InputError
from tfdialog.intent import critic
from tfdialog.intent.answers import Scores
from tfdialog.intent.encoder_training import EncoderTrainer, tuned_weights
from tfdialog.intent.gains import Gains
from tfdialog.intent.head import Head
from tfdialog.intent.inference import Inference
from tfdialog.intent.keep_mask import KeepMaskCell, Rollout
from tfdialog.intent.labels import (
    MOST_TEXTS,
    Labelled,
    ReadBatches,
    as_words,
    by_label,
    checked_labels,
    count_labels,
    label_shares,
    labelled_texts,
    named_examples,
)
from tfdialog.intent.linear import MOST_CLASSES, ClassMeans, LabelNames, Neighbours
from tfdialog.intent.reading import Reader
from tfdialog.intent.requests import find_requests
from tfdialog.intent.sentences import (
    SentenceContext,
    Sentences,
    kept_texts,
    split_sentences,
)
from tfdialog.intent.settings import Abstention, Calibration, ClassifierSettings
from tfdialog.intent.targets import present_classes, probabilities, truth_in_graph
from tfdialog.intent.word_features import TF_IDF_WIDTH, HashedTfIdf, TextBatch, WordFeatures
from tfdialog.nn.encoder.layer import PretrainedEncoder
from tfdialog.nn.encoder.turn_vectors import TurnVectors, uncached
from tfdialog.nn.model import NamedAxis, Tally, TextModel, built_dense, callback_in
from tfdialog.nn.recurrence import pack
from tfdialog.nn.summaries import logging_to
from tfdialog.progress import say
from tfdialog.runs import migrate
from tfdialog.settings.parsing import from_arguments, resolve
from tfdialog.text.outputs import answer_rows, text_list
from tfdialog.text.tokenizer import Tokenizer
from tfdialog.text.word_keys import choose_keys, pack_hashes, unpack_hashes, word_hashes
from tfdialog.text.word_vectors import read_vectors
from tfdialog.text.words import as_tensor

_DEFAULT = ClassifierSettings()
_EXPLAINED_WORDS = 1024  # every output of `explain` is padded to this width
_MOST_NEIGHBOURS = 2048
_TRAINING_WINDOW = 128  # a gradient step reads this many consecutive words of a longer text


@keras.saving.register_keras_serializable("tfdialog")
class IntentClassifier(TextModel):
    """Labels a text from the words that its policy keeps.

    It trains on `text_dataset` batches. `fit` teaches the classifier, and `tune_policy` then teaches it which
    words to mask. Calling it on strings [B] gives probabilities [B, K], in the order of `labels`.

    Args:
        tokenizer: Its words are learned. They are saved as hashes, and never as text.
        labels: The training labels, repeats and all, or a count for each. Their shares are the base rate.
            If some text has a list of several labels, or an empty one, the model gives any number of them.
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
        votes: Give the head a linear classifier on the kept words' n-grams, beside the LSTM.
        dropout: Dropout on n-grams, word vectors and the critic's input.
        word_dropout: Share of words skipped in training.
        l2: The paper's alpha: weight of the squared weights.
        balance: A class weighs its share to minus this power; 1 evens all out.
        plain_spelling: Ignore accents and skin tones, and know a new number by its shape.
        encoder_epochs: Passes in which a pretrained encoder is tuned, if that pays; 0 leaves it frozen.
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
        names, counts, multi_label = count_labels(labels)
        multi_label = saved.get("multi_label", multi_label)
        super().__init__(tokenizer, ("loss", "accuracy", *["micro_f1"] * multi_label), name=name)
        self.classes, self.counts, self.multi_label = names, counts, multi_label
        self.settings, self.answers = settings, resolve(Abstention(), answers or {})
        self.calibration = Calibration(**saved.get("calibration", {}))
        self.sees_sentences: bool = saved.get("sees_sentences", False)  # the actor was tuned with them
        self._trains_ngrams = True
        self.relabel(saved.get("relabelled", ()), saved.get("out_of_scope", ""))

        words, pretrained = read_vectors(vectors, settings.max_vectors) if vectors else ([], None)
        vector_keys = unpack_hashes(saved["vector_keys"]) if "vector_keys" in saved else word_hashes(words)
        vector_dim = saved.get("vector_dim", 0 if pretrained is None else pretrained.shape[1])
        if "keys" in saved:
            keys = unpack_hashes(saved["keys"])
        elif tokenizer.vocabulary or vector_dim or encoder:
            named = " ".join(map(as_words, names)).split() * multi_label
            keys = choose_keys([*tokenizer.vocabulary, *named], settings.subwords, settings.plain_spelling)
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
        self.critic = critic.Critic(classes, has_linear, settings)
        self.encoder: Any = encoder
        width = TF_IDF_WIDTH if encoder is None else encoder.width
        if encoder is not None:
            self.head = built_dense(width, classes, trainable=False)
        texts = saved.get("neighbours", min(sum(self.counts), max(_MOST_NEIGHBOURS, classes)))
        self.neighbours = Neighbours(texts, classes, width) if texts and encoder is not None else None
        self.label_names = LabelNames(classes, width) if multi_label and encoder is not None else None
        self.tf_idf = HashedTfIdf(keys)
        self.class_means = ClassMeans(classes, width)
        self.context = SentenceContext(width, saved.get("place_weights"))
        self.classifier = Head(
            *(self.features, self.pairs, self.critic, self.tf_idf, self.class_means, TurnVectors(encoder)),
            neighbours=self.neighbours,
            names=self.label_names,
            dense=None if encoder is None else self.head,
            is_adapted=saved.get("measures_distance", False),
            long_texts=saved.get("long_texts", False),
            gains={},
        )
        self.reader = Reader(
            tokenizer, self.cell, self.context, self.classifier, settings.dropout, self.seeds
        )
        self.set_gains(saved.get("gains"))
        self.mark_built()

    def call(self, text: tf.Tensor | Sequence[str]) -> tf.Tensor:
        with uncached():
            logits = self.infer(as_tensor(text), weighs_sentences=False).scores.logits
        return probabilities(logits / self.calibration.temperature, self.multi_label)

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in Keras. It first fits the SVM, the encoder and the class means to the whole dataset.

        A tuned policy, the gains and the calibration are given up, since what they read will change. A
        dataset that repeats forever is used for that first part only once.
        """
        self.reset_policy()
        self.relabel(())
        dataset = tf.data.Dataset.from_tensors((as_tensor(x), as_tensor(y))) if y is not None else x
        if isinstance(dataset, tf.data.Dataset):
            endless = dataset.cardinality() == tf.data.INFINITE_CARDINALITY
            if not (endless and self.classifier.is_adapted):
                self.set_class_weights(kwargs.get("class_weight"))
                texts = self.labelled(dataset)
                board = callback_in(kwargs, keras.callbacks.TensorBoard)
                with logging_to(board and board.log_dir):
                    self.adapt(texts if dataset.cardinality() >= 0 else texts.distinct())
        elif self.encoder is not None and not self.classifier.is_adapted:
            raise InputError(
                "A model with an encoder is fitted to a tf.data.Dataset, such as text_dataset's."
            )
        self.set_gains(None)
        return super().fit(x, y, *args, **kwargs)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        self.classifier.encoded.forget()  # the encoder's weights may have been replaced
        return super().evaluate(*args, **kwargs)

    def classify(self, texts: Iterable[str]) -> list[dict[str, Any]]:
        """Labels texts in memory.

        Args:
            texts: A list, an array or a pandas column.

        Returns:
            A dict for each text with the outputs of an export's `serving_default`, such as `label`, `labels`,
            `confidence`, `abstain` and `kept_text`. See the class for an example.
        """
        return answer_rows(self.answer, {"text": text_list(texts)}, self.labels)

    def explain(self, texts: Iterable[str]) -> list[dict[str, Any]]:
        """Shows which words of each text the policy keeps, and how much each adds to the label.

        Args:
            texts: A list, an array or a pandas column.

        Returns:
            A dict for each text with the outputs of an export's `explain`, such as `label`, `words`,
            `keep` and `weight`. See the class for an example.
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
                "gains": dict(self.classifier.gains),
                "multi_label": self.multi_label,
                "has_linear": self.features.classes > 0,
                "has_pairs": self.pairs is not None,
                "keys": pack_hashes(self.features.keys),
                "vector_keys": pack_hashes(self.features.vector_keys),
                "vector_dim": self.features.vector_dim,
                "measures_distance": self.classifier.is_adapted,
                "sees_sentences": self.sees_sentences,
                "place_weights": list(self.context.place_weights),
                "long_texts": self.classifier.long_texts,
                "neighbours": self.neighbours.truth.shape[0] if self.neighbours else 0,
                "relabelled": [[name, label] for name, label in self._changes],
                "out_of_scope": self.out_of_scope,
            },
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        model = super().from_config(config)
        migrate.intent_weights(model, config)
        return model

    # What follows is not public. First comes the way from texts [N], with W words in all, to answers.

    @uncached()
    def answer(self, text: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.infer(text).answer()

    @uncached()
    def explanation(self, text: tf.Tensor) -> dict[str, tf.Tensor]:
        batch, rollout, sentences = self.choose_words(text)
        head = self.classifier
        readout = head.read_out(batch, rollout)
        steps = self.calibrated(head.after_each_word(rollout, head.exact_shares(batch, rollout, readout)))
        start = self.calibrated(head.before_any_word())
        found = self._inference(batch, rollout, readout.scores, sentences)
        return found.explanation(start, steps, min(self.tokenizer.max_tokens, _EXPLAINED_WORDS))

    def embedding(self, text: tf.Tensor) -> dict[str, tf.Tensor]:
        """The outputs of `embed`: the encoder's vector of the kept words."""
        batch, rollout, _ = self.choose_words(text)
        keep = rollout.in_text_order(rollout.keep).values
        vectors, cut, _ = self.encoder.encode(kept_texts(batch.words, keep))
        return {
            "vector": vectors,
            "error": tf.fill(tf.shape(text), ""),
            "truncated": batch.words.truncated | cut,
        }

    def infer(self, text: tf.Tensor, weighs_sentences: bool = True) -> Inference:
        batch, rollout, sentences = self.choose_words(text)
        scores = self.classifier.read_out(batch, rollout).scores
        return self._inference(batch, rollout, scores, sentences if weighs_sentences else None)

    def _inference(
        self, batch: TextBatch, rollout: Rollout, scores: Scores, sentences: Sentences | None
    ) -> Inference:
        scores = self.relabelled(scores)
        if sentences and self.calibration.request_threshold:
            keep = rollout.in_text_order(rollout.keep).values
            scores = scores._replace(requests=self.requests(batch, keep, sentences, scores.similarities))
        return Inference(
            batch.words, rollout, scores, self.labels, self.base_rate, self.calibration, self.multi_label
        )

    def requests(
        self, batch: TextBatch, keep: tf.Tensor, sentences: Sentences, similarities: tf.Tensor
    ) -> tf.Tensor:
        """The evidence [N, labels] that each text, which has these `similarities`, holds two requests."""

        def score(each: TextBatch) -> Scores:
            return self.relabelled(
                self.classifier.read_out(each, self.reader.follow(each, each.which.values >= 0)).scores
            )

        return find_requests(batch, keep, sentences, similarities, score, self.calibration)

    def choose_words(self, text: tf.Tensor) -> tuple[TextBatch, Rollout, Sentences | None]:
        """The texts' words, the policy's likeliest decisions on them, and any sentences that are read."""
        batch, sentences, observations = self.reader.read(text), None, None
        if self.sees_sentences or self.calibration.request_threshold:
            sentences = split_sentences(batch.words)
            observations = self.reader.observe(batch, sentences) if self.sees_sentences else None
        return batch, self.reader.roll_out(batch, observations), sentences

    def relabelled(self, scores: Scores) -> Scores:
        """The head's scores by class as scores by label."""
        outside = () if self.multi_label else self.dropped_classes
        return scores.relabelled(self.label_of, [self.classes.index(name) for name in outside])

    def calibrated(self, logits: tf.Tensor) -> tf.Tensor:
        """The head's logits by class as calibrated logits by label."""
        return by_label(logits, self.label_of) / self.calibration.temperature

    # The rest serves training.

    @tf.autograph.experimental.do_not_convert  # nothing here needs it, and it costs seconds
    def measure(self, batch: tuple[tf.Tensor, tf.Tensor], training: bool) -> dict[str, Tally]:
        text, truth = self._labelled(batch)
        if not training:
            logits = self.infer(text, weighs_sentences=False).scores.logits
            return critic.validation_loss(logits, truth, self.balancing_weights())
        # Where the SVM has the last word on the n-grams, a step can spare the LSTM most of a long text.
        words = self.reader.read(text, True, 0 if self._trains_ngrams else _TRAINING_WINDOW)
        draws = keras.random.uniform((tf.size(words.which.values),), seed=self.seeds)
        return self.training_loss(words, draws >= self.settings.word_dropout, truth)

    def training_loss(self, batch: TextBatch, keep: tf.Tensor, truth: tf.Tensor) -> dict[str, Tally]:
        """`cross-entropy + alpha * |weights|^2` on the kept words, averaged over the LSTM and the n-grams.

        Each has its own loss. With a shared one, the n-grams would leave the LSTM nothing to learn.
        """
        kept = tf.ragged.boolean_mask(batch.which, batch.which.with_values(keep))
        packing = pack(kept.row_lengths())
        which = packing.take(kept)
        states = self.cell.read_all(batch.features.vectors, which, packing)
        rollout = Rollout(packing, which, states, tf.ones_like(which, tf.bool))
        inputs = [self.critic.at_end(rollout, training=True)]
        if self.features.classes:
            logits = self.classifier.ngram_logits(batch, rollout, self.settings.dropout)
            inputs.append(logits if self._trains_ngrams else tf.stop_gradient(logits))
        count = critic.known_texts(truth)
        loss = tf.reduce_mean(
            [critic.cross_entropy(logits, truth, self._loss_weights()) for logits in inputs]
        )
        if self.settings.l2:
            loss += count * self.settings.l2 * 2 * tf.add_n([tf.nn.l2_loss(w) for w in self.critic_weights()])
        return {"loss": Tally(loss, count), **critic.guess_tallies(tf.add_n(inputs), truth)}

    def targets_and_probabilities(self, batch: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        text, truth = self._labelled(batch)
        return truth, self.call(text)

    def labelled(self, batches: Iterable[Any], most: int = MOST_TEXTS) -> Labelled:
        """The `labelled_texts` of `text_dataset` batches, with their truth in this model's form."""
        return labelled_texts(batches, self.labels, most, self.multi_label)

    def adapt(self, data: Labelled) -> None:
        """Fits all that needs the whole data at once: the IDF, the SVM, the class means and the encoder."""
        head, ngrams = self.classifier, self.features.table.numpy()[:, self.features.dim :]
        fits_svm = bool(ngrams.size) and not ngrams.any() and len(present_classes(data.truth)) > 1
        if not (head.is_adapted or ngrams.any()):
            head.long_texts = data.are_long
        # On long texts, and with several labels, gradient steps make the SVM's weights worse.
        trains_ngrams = not (fits_svm and (head.long_texts or self.multi_label))
        if not head.is_adapted or trains_ngrams != self._trains_ngrams:
            head.is_adapted, self._trains_ngrams = True, trains_ngrams
            self.train_function = self.test_function = self.predict_function = None
        texts = data.plus(named_examples(self.classes, data.truth)) if self.multi_label else data

        def read(text: np.ndarray) -> tuple[TextBatch, Rollout]:
            batch = self.reader.read(tf.constant(text, tf.string))
            return batch, self.reader.follow(batch, batch.which.values >= 0, with_states=False)

        head.adapt(ReadBatches(texts.text, read), texts.truth, self._loss_weights(), fits_svm)
        if self.encoder is not None:
            self.encoder_trainer().fit(data)

    def encoder_trainer(self, backlog: Sequence[str] = ()) -> EncoderTrainer:
        """What fits the encoder and its part of the head."""
        settings, head = self.settings, self.classifier
        tunes = None if settings.encoder_epochs else False
        asked = (
            settings.encoder_epochs != _DEFAULT.encoder_epochs
            or settings.encoder_rate != _DEFAULT.encoder_rate
        )
        if head.long_texts and not asked:
            say("the encoder stays frozen on texts this long; another model.encoder_epochs tries tuning it")
            tunes = False
        layers = (self.tokenizer, head.encoded, head.dense, head.means, head.neighbours, head.names)
        return EncoderTrainer(*layers, self.classes, self._loss_weights(), settings, backlog, tunes)

    def set_gains(self, gains: Gains | None) -> None:
        """Gives the head these gains, or with None its starting ones."""
        gains = dict(gains or self.classifier.starting_gains(self.settings.votes, self.multi_label))
        if gains != self.classifier.gains:
            self.classifier.gains, self.test_function, self.predict_function = gains, None, None

    def fitted_weights(self, with_encoder: bool = True) -> dict[str, keras.Variable]:
        """What supervised training sets, by the names under which a run stores its folds' values."""
        groups = {
            "words": [self.features.table, self.tf_idf.idf, *(self.pairs.weights if self.pairs else ())],
            "lstm": [self.cell.kernel, self.cell.recurrent_kernel, self.cell.bias, *self.critic.weights],
            "vectors": [self.class_means.means, *(self.head.weights if self.encoder is not None else ())],
            "neighbours": self.neighbours.weights if self.neighbours else [],
            "names": self.label_names.weights if self.label_names else [],
            "encoder": tuned_weights(self.encoder) if self.encoder is not None and with_encoder else [],
        }
        return {
            f"{group}_{n}": weight for group, weights in groups.items() for n, weight in enumerate(weights)
        }

    def reset_policy(self) -> None:
        """Makes the actor keep every word, and gives up the calibration."""
        self.cell.reset_actor()
        self.context.reset_actor()
        self.calibration, self.sees_sentences = Calibration(), False
        self.test_function = self.predict_function = None

    def relabel(self, changes: Iterable[Sequence[str]], out_of_scope: str = "") -> None:
        """Gives each (class, label) pair's class that label in answers. A blank label drops the class.

        `classes` stay what the model was trained to tell apart, in the order of its weights. `labels` are
        what it answers, and `base_rate` holds each label's share of the training texts. A class that has the
        name or the label `out_of_scope` is dropped too. Dropped classes speak against answering.
        """
        label_of = checked_labels(self.classes, changes)
        self._changes = tuple((name, label) for name, label in label_of.items() if name != label)
        self.out_of_scope = out_of_scope
        self.outside_classes = tuple(
            n for n in self.classes if out_of_scope and out_of_scope in (n, label_of[n])
        )
        self.label_of = label_of | dict.fromkeys(self.outside_classes, "")
        self.dropped_classes = tuple(name for name, label in self.label_of.items() if not label)
        self.labels, self.base_rate = label_shares(self.label_of.values(), self.counts)

    def answered_as(self, value: str) -> str:
        """A text's classes under their present labels. Of several, a dropped one is left out."""
        if self.multi_label and value:
            return join_labels(self.label_of.get(name, name) for name in split_labels(value))
        return self.label_of.get(value) or value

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
        """The texts of a `text_dataset` batch that have a label, and their truth."""
        text, label = (tf.boolean_mask(part, tf.strings.length(batch[1]) > 0) for part in batch)
        return text, truth_in_graph(label, self.labels, self.multi_label)

    def balancing_weights(self) -> np.ndarray:
        """`share ** -balance` for each label, scaled so that its mean over the training data is 1."""
        weights = self.base_rate**-self.settings.balance
        return weights / (weights @ self.base_rate)

    def _loss_weights(self) -> np.ndarray:
        return self.class_weights * self.balancing_weights()
