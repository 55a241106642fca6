"""The intent classifier of Guo et al. (2023), with its word policy."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import keras
import msgspec
import tensorflow as tf

from tfdialog.errors import InputError
from tfdialog.intent import adapting
from tfdialog.intent.answers import answer, explain
from tfdialog.intent.network import IntentNetwork
from tfdialog.intent.settings import Abstention, ClassifierSettings
from tfdialog.nn.encoder import PretrainedEncoder
from tfdialog.settings.parsing import from_arguments, resolve
from tfdialog.text.outputs import answer_rows, text_list
from tfdialog.text.tokenizer import Tokenizer
from tfdialog.text.word_keys import pack_hashes
from tfdialog.text.words import as_tensor

_DEFAULT = ClassifierSettings()


@keras.saving.register_keras_serializable("tfdialog")
class IntentClassifier(IntentNetwork):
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
        pair_classes: With up to this many classes, word pairs vote too. Each costs 0.5 MB.
        dropout: Dropout on n-grams, word vectors and the critic's input.
        word_dropout: Share of words skipped in training.
        l2: The paper's alpha: weight of the squared weights.
        balance: A class weighs its share to minus this power; 1 evens all out.
        svm: Start the votes from a linear SVM's weights.
        plain_spelling: Ignore accents and skin tones, and know a new number by its shape.
        distance: Measure distance from the training texts, for vacuity and to mask noise.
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
        pair_classes: int = _DEFAULT.pair_classes,
        dropout: float = _DEFAULT.dropout,
        word_dropout: float = _DEFAULT.word_dropout,
        l2: float = _DEFAULT.l2,
        balance: float = _DEFAULT.balance,
        svm: bool = _DEFAULT.svm,
        plain_spelling: bool = _DEFAULT.plain_spelling,
        distance: bool = _DEFAULT.distance,
        encoder_epochs: int = _DEFAULT.encoder_epochs,
        encoder_rate: float = _DEFAULT.encoder_rate,
        answers: Mapping[str, Any] | None = None,
        name: str | None = None,
        _saved: Mapping[str, Any] | None = None,
    ) -> None:
        settings = from_arguments(_DEFAULT, locals())
        if isinstance(encoder, str | os.PathLike):
            encoder = PretrainedEncoder.from_name(encoder)
        super().__init__(tokenizer, labels, settings, encoder, vectors, _saved or {}, name)
        self.answers = resolve(Abstention(), answers or {})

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
                texts = adapting.labelled_texts(self, dataset)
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
                "keys": pack_hashes(self.features.keys),
                "vector_keys": pack_hashes(self.features.vector_keys),
                "vector_dim": self.features.vector_dim,
                "measures_distance": self.measures_distance,
                "sees_sentences": self.sees_sentences,
                "relabelled": [[name, label] for name, label in self.label_of.items() if name != label],
            },
        }
